//! The fused step behind the `Engine` trait.

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_train::engine::{Description, Engine, Scorer, State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::{Dropout, Result};

use crate::optimizer::Optimizer;
use crate::step::Fused;

/// The fused engine on one instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Cpu(pub Isa);

impl Engine for Cpu {
    fn describe(&self) -> Description {
        let adapter = format!("{}, {} threads", self.0.name(), rayon::current_num_threads());
        Description { engine: "fused", device: "cpu", adapter }
    }

    fn trainer<'a>(&self, shape: &Shape, corpus: &'a Corpus, _: usize, state: &State) -> Result<Box<dyn Trainer + 'a>> {
        let (model, optimizer) =
            (Fused::new(self.0, shape, &state.weights), Optimizer::new(self.0, shape, &state.optimizer));
        Ok(Box::new(Steps { corpus, model, optimizer, loss: 0.0 }))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        let model = Fused::new(self.0, shape, weights);
        Ok(Box::new(move |block| Ok(model.probabilities(block.words()))))
    }
}

struct Steps<'a> {
    corpus: &'a Corpus,
    model: Fused,
    optimizer: Optimizer,
    loss: f64,
}

impl Trainer for Steps<'_> {
    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        let batch: Vec<&[u32]> = batch.iter().map(|&id| self.corpus.sequence(id)).collect();
        self.loss += self.model.backward(&batch, dropout);
        Ok(())
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        Ok(self.model.gradient.to_vec())
    }

    fn descend(&mut self, update: &Update) -> Result<()> {
        self.optimizer.step(&mut self.model.weights, &self.model.gradient, update);
        Ok(())
    }

    fn loss(&mut self, _: bool) -> Result<f64> {
        Ok(std::mem::take(&mut self.loss))
    }

    fn state(&mut self) -> Result<State> {
        Ok(State { weights: self.model.weights.to_vec(), optimizer: self.optimizer.state() })
    }
}
