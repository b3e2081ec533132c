//! The fused step behind the `Engine` trait.

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::engine::{BoxedTrainer, Description, DeviceKind, Engine, EngineKind, Scorer, State};
use mixtrain_train::prepared::Corpus;

use crate::fused::Fused;
use crate::int16::Int16Isa;
use crate::steps::HostSteps;

/// The fused engine on one instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    pairs: Option<Int16Isa>,
}

impl Cpu {
    /// Trains with f32 products.
    pub fn exact(isa: Isa) -> Self {
        Self::new(isa, true)
    }

    /// Unless `exact`, trains with 16-bit products if the set is quicker at those. Scores are always in f32.
    pub fn new(isa: Isa, exact: bool) -> Self {
        Self { isa, pairs: Int16Isa::new(isa).filter(|_| !exact) }
    }

    /// Whether its training steps multiply 16-bit integers.
    pub fn has_integer_products(&self) -> bool {
        self.pairs.is_some()
    }

    /// Floating-point operations a second over all threads, with every operand in a register.
    pub fn peak_flops(&self) -> f64 {
        crate::peak::peak_flops(self.isa)
    }
}

impl Engine for Cpu {
    fn describe(&self) -> Description {
        let adapter = format!("{}, {} threads", self.isa.name(), rayon::current_num_threads());
        Description { engine: EngineKind::Fused, device: DeviceKind::Cpu, adapter }
    }

    fn trainer<'a>(&self, shape: &Shape, corpus: &'a Corpus, _: usize, state: &State) -> Result<BoxedTrainer<'a>> {
        // Constant gates leave nothing to multiply.
        let pairs = self.pairs.filter(|_| !shape.layers.is_empty());
        let model = Fused::new(self.isa, pairs, shape, &state.weights);
        Ok(Box::new(HostSteps::new(model, self.isa, shape, corpus, state)))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        let model = Fused::new(self.isa, None, shape, weights);
        Ok(Box::new(move |block| Ok(model.logits(block))))
    }
}
