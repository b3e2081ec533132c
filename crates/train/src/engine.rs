//! What training and scoring ask of an engine.

use std::fmt;

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_support::Result;
use serde::{Deserialize, Serialize};

use crate::dropout::Dropout;
use crate::optimizer::{OptimizerState, Update};
use crate::prepared::{Corpus, Prepared};

/// The flat weights and their optimiser.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct State {
    pub weights: Vec<f32>,
    pub optimizer: OptimizerState,
}

/// What computes a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EngineKind {
    /// mixtrain's own step, on the CPU or on an adapter.
    #[default]
    Fused,
    /// A burn `Module` under stock autodiff. It is slower, and takes new kinds of layer.
    Burn,
}

/// Which kernels the fused engine runs on an adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KernelChoice {
    /// The faster of the two, which do the same arithmetic.
    #[default]
    Auto,
    /// As few dispatches as the model allows.
    Fused,
    /// A dispatch for each stage.
    General,
}

/// Where an engine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processor.
    Cpu,
    /// A GPU, or a software adapter.
    Wgpu,
}

impl DeviceKind {
    /// Its name in JSON and in messages.
    pub fn name(self) -> &'static str {
        if self == Self::Cpu { "cpu" } else { "wgpu" }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What computes, and where.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Description {
    pub engine: EngineKind,
    pub device: DeviceKind,
    /// The adapter's name, or the CPU's instruction set and thread count.
    pub adapter: String,
}

/// How a step runs on an adapter.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// `fused` or `general`.
    pub name: &'static str,
    /// Dispatches in a step that does not refresh the optimiser's bases.
    pub dispatches_per_step: usize,
}

/// Gives the model's logit for every row of every tile of a block, padding included.
pub type Scorer<'a> = Box<dyn FnMut(&Prepared) -> Result<Vec<f32>> + 'a>;

/// Any engine's [`Trainer`].
pub type BoxedTrainer<'a> = Box<dyn Trainer + 'a>;

/// One way to compute a model, on one open device.
pub trait Engine: Send + Sync {
    /// Which engine this is, and on which device.
    fn describe(&self) -> Description;

    /// The inputs and outputs of each affine map in a layer of a kind that is not native, if this engine has that kind.
    fn foreign_maps(&self, _kind: &str, _inputs: usize, _width: usize) -> Option<Vec<[usize; 2]>> {
        None
    }

    /// Starts to train from `state`, on batches of at most `batch` sequences.
    fn trainer<'a>(&self, shape: &Shape, corpus: &'a Corpus, batch: usize, state: &State) -> Result<BoxedTrainer<'a>>;

    /// A model, ready to score blocks.
    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>>;
}

/// An engine's steps over one corpus.
pub trait Trainer {
    /// Announces the sequences of the coming steps, so that they can be fetched ahead.
    fn plan(&mut self, _order: &[u32]) {}

    /// From now on, finds each gradient at the weights as they round to `bits`, or with `None` as they are. The steps
    /// still move the unrounded weights, which is the straight-through estimator.
    fn round_weights(&mut self, bits: Option<WeightBits>) -> Result<()>;

    /// Finds the gradient of the summed loss of `batch`, which is the next sequences of the plan.
    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()>;

    /// A copy of that gradient, laid out as the weights.
    fn gradient(&mut self) -> Result<Vec<f32>>;

    /// Moves the weights against that gradient.
    fn descend(&mut self, update: &Update) -> Result<()>;

    /// Training loss in nats that has not been reported yet. Unless `all` is set, that of the
    /// latest steps may be held back, so that the device never idles.
    fn loss(&mut self, all: bool) -> Result<f64>;

    /// A copy of the state after the last step.
    fn state(&mut self) -> Result<State>;

    /// What the operands of its matrix products are: `f32`, `int16` or `f16`.
    fn products(&self) -> &'static str {
        "f32"
    }

    /// The kernels that it runs, if it has a choice of them.
    fn kernel(&self) -> Option<Kernel> {
        None
    }
}
