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
    int16: Option<Int16Isa>,
}

impl Cpu {
    /// Trains with f32 products.
    pub fn exact(isa: Isa) -> Self {
        Self::new(isa, true)
    }

    /// Unless `exact`, trains with 16-bit products if the instruction set is faster at them. Scores are always in f32.
    pub fn new(isa: Isa, exact: bool) -> Self {
        Self { isa, int16: Int16Isa::new(isa).filter(|_| !exact) }
    }

    /// Whether its training steps multiply 16-bit integers.
    pub fn has_integer_products(&self) -> bool {
        self.int16.is_some()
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
        // A model without a hidden layer has constant gates, and so no matrix product.
        let int16 = self.int16.filter(|_| !shape.layers.is_empty());
        let model = Fused::new(self.isa, int16, shape, &state.weights);
        Ok(Box::new(HostSteps::new(model, self.isa, shape, corpus, state)))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        let model = Fused::new(self.isa, None, shape, weights);
        Ok(Box::new(move |block| Ok(model.logits(block))))
    }
}
