//! The engine on the CPU.

use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::layout::Layout;
use mixtrain_simd::{Dropout, Fused, Optimizer, Sequence, Update};

use crate::Result;
use crate::engine::{Engine, State};
use crate::prepared::{Corpus, Prepared};

pub struct CpuEngine<'a> {
    corpus: Corpus<'a>,
    model: Fused,
    optimizer: Optimizer,
    loss: f64,
}

impl<'a> CpuEngine<'a> {
    pub fn new(isa: Isa, layout: &Layout, corpus: Corpus<'a>, state: &State) -> Self {
        Self {
            corpus,
            model: Fused::new(isa, layout, &state.weights),
            optimizer: Optimizer::new(isa, layout, &state.optimizer),
            loss: 0.0,
        }
    }
}

impl Engine for CpuEngine<'_> {
    fn plan(&mut self, _: &[u32]) {}

    fn step(&mut self, batch: &[u32], dropout: Dropout, update: &Update) -> Result<()> {
        let batch: Vec<Sequence> = batch.iter().map(|&id| self.corpus.sequence(id)).collect();
        self.loss += self.model.backward(&batch, dropout);
        let (weights, gradient) = self.model.weights_and_gradient();
        self.optimizer.step(weights, gradient, update);
        Ok(())
    }

    fn loss(&mut self, _: bool) -> Result<f64> {
        Ok(std::mem::take(&mut self.loss))
    }

    fn state(&mut self) -> Result<State> {
        Ok(State { weights: self.model.weights().to_vec(), optimizer: self.optimizer.state() })
    }
}

/// The coder's probability for each row of a block.
pub fn probabilities(model: &Fused, block: &Prepared) -> Vec<u16> {
    let sequences: Vec<Sequence> = (0..block.sequences()).map(|index| block.sequence(index)).collect();
    let mut probabilities = vec![0; block.block.rows()];
    model.probabilities(&sequences, &mut probabilities);
    probabilities
}
