//! The burn engine: stock operations and autodiff, with the CPU's inputs and optimiser.

use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use mixtrain_cpu::Optimizer;
use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{Error, Result, bail};
use mixtrain_train::Dropout;
use mixtrain_train::engine::{Description, Engine, Scorer, State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::tile::{TILE_ROWS, TileShape};

use crate::adapter::{Adapter, Language};
use crate::batch::{Batch, Source};
use crate::connection::Connection;
use crate::kind::LayerKind;
use crate::module::{Architecture, Mixer};
use crate::{checks, kinds};

/// Autodiff keeps every tensor of a pass, so a larger batch is taken in pieces of about this many rows.
const PIECE_ROWS: usize = 1 << 14;

/// The CPU, or an adapter.
#[derive(Clone)]
struct Backend(Option<Arc<Connection>>);

impl Backend {
    fn run<T>(&self, work: impl FnOnce(Device) -> Result<T>) -> Result<T> {
        match &self.0 {
            Some(connection) => connection.0.guard(|| work(connection.0.device.clone())),
            None => work(Device::flex()),
        }
    }

    fn read<const D: usize>(&self, tensor: Tensor<D>) -> Result<Vec<f32>> {
        let data = match &self.0 {
            Some(connection) => connection.0.wait(tensor.into_data_async())?,
            None => tensor.try_into_data().map_err(|error| Error::Invalid(error.to_string()))?,
        };
        Ok(data.iter().collect())
    }
}

/// The engine that trains the model as a burn `Module`.
pub struct Burn {
    backend: Backend,
    isa: Isa,
    kinds: Vec<Arc<dyn LayerKind>>,
}

impl Burn {
    /// On an adapter or on the CPU, with `kinds` of layer beside the native ones. The optimiser runs on `isa`.
    pub fn new(adapter: Option<&Adapter>, isa: Isa, kinds: Vec<Arc<dyn LayerKind>>) -> Result<Self> {
        let kinds = [kinds::native(), kinds].concat();
        for (at, name) in kinds.iter().map(|kind| kind.name()).enumerate() {
            if name.is_empty() || name.contains(':') || name != name.trim().to_lowercase() {
                bail!("no config can name the kind {name:?}: use lower case, and no colon");
            }
            if kinds[..at].iter().any(|earlier| earlier.name() == name) {
                bail!("two kinds of layer have the name {name:?}");
            }
        }
        let connection = adapter.map(|adapter| Connection::new(adapter, Language::Wgsl)).transpose()?;
        Ok(Self { backend: Backend(connection.map(Arc::new)), isa, kinds })
    }

    #[cfg(test)]
    pub(crate) fn lose_device(&self) {
        self.backend.0.iter().for_each(|connection| connection.0.wgpu.destroy());
    }
}

impl Engine for Burn {
    fn describe(&self) -> Description {
        let (device, adapter) = match &self.backend.0 {
            Some(connection) => ("wgpu", connection.0.adapter.name.clone()),
            None => ("cpu", format!("{}, {} threads", self.isa.name(), rayon::current_num_threads())),
        };
        Description { engine: "burn", device, adapter }
    }

    fn foreign_maps(&self, kind: &str, inputs: usize, width: usize) -> Option<Vec<[usize; 2]>> {
        self.kinds.iter().find(|known| known.name() == kind).map(|kind| kind.maps(inputs, width))
    }

    fn trainer<'a>(
        &self,
        shape: &Shape,
        corpus: &'a Corpus,
        batch: usize,
        state: &State,
    ) -> Result<Box<dyn Trainer + 'a>> {
        checks::start(shape, corpus, batch, state)?;
        Ok(Box::new(Steps {
            backend: self.backend.clone(),
            architecture: Architecture::new(shape, &self.kinds)?,
            corpus,
            weights: Buffer::of(&state.weights),
            bits: None,
            gradient: Buffer::zeros(shape.flat_len()),
            optimizer: Optimizer::new(self.isa, shape, &state.optimizer),
            loss: 0.0,
        }))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        checks::weights(shape, weights)?;
        let backend = self.backend.clone();
        let architecture = Architecture::new(shape, &self.kinds)?;
        let tiles = TileShape::new(shape);
        let mixer = backend.run(|device| Ok(Mixer::new(&architecture, weights, &device)))?;
        Ok(Box::new(move |block| {
            checks::block(&architecture.shape, block)?;
            let source = |words| Source { words, front_columns: &block.front_columns };
            let sequences: Vec<Source> = block.words().chunks(tiles.sequence_words()).map(source).collect();
            let rows = architecture.shape.sequence_rows;
            let mut all = Vec::new();
            for piece in sequences.chunks(PIECE_ROWS.div_ceil(rows)) {
                let logits = backend.run(|device| {
                    backend.read(mixer.forward(
                        &architecture,
                        &Batch::new(&architecture.shape, piece, 0, Dropout::default(), &device),
                    )?)
                })?;
                for logits in logits.chunks(rows) {
                    all.extend(logits);
                    all.resize(all.len().next_multiple_of(TILE_ROWS), 0.0);
                }
            }
            Ok(all)
        }))
    }
}

struct Steps<'a> {
    backend: Backend,
    architecture: Architecture,
    corpus: &'a Corpus,
    weights: Buffer,
    /// What they are rounded to for each gradient.
    bits: Option<WeightBits>,
    gradient: Buffer,
    optimizer: Optimizer,
    loss: f64,
}

impl Trainer for Steps<'_> {
    fn round_weights(&mut self, bits: WeightBits) -> Result<()> {
        self.bits = Some(bits);
        Ok(())
    }

    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        let Self { backend, architecture, corpus, weights, bits, gradient, loss, .. } = self;
        checks::sequences(corpus, batch)?;
        let source = |&id: &u32| Source { words: corpus.sequence(id), front_columns: corpus.front_columns(id) };
        let sequences: Vec<Source> = batch.iter().map(source).collect();
        let mut weights = weights.to_vec();
        if let Some(bits) = *bits {
            bits.round(&architecture.shape, &mut weights);
        }
        gradient.fill(0.0);
        backend.run(|device| {
            let device = device.autodiff();
            let length = PIECE_ROWS.div_ceil(architecture.shape.sequence_rows);
            for (index, piece) in sequences.chunks(length).enumerate() {
                let mixer = Mixer::new(architecture, &weights, &device);
                let nats = mixer
                    .loss(architecture, &Batch::new(&architecture.shape, piece, index * length, dropout, &device))?;
                let found = backend.read(mixer.gradient(&nats.backward()))?;
                architecture.places().zip(found).for_each(|(index, value)| gradient[index] += value);
                *loss += f64::from(backend.read(nats)?[0]);
            }
            Ok(())
        })
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        Ok(self.gradient.to_vec())
    }

    fn descend(&mut self, update: &Update) -> Result<()> {
        self.optimizer.step(&mut self.weights, &self.gradient, update);
        Ok(())
    }

    fn loss(&mut self, _: bool) -> Result<f64> {
        Ok(std::mem::take(&mut self.loss))
    }

    fn state(&mut self) -> Result<State> {
        Ok(State { weights: self.weights.to_vec(), optimizer: self.optimizer.state() })
    }
}
