//! The fused step behind the `Engine` trait.

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_train::engine::{Description, Engine, Scorer, State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::{Dropout, Result};

use crate::int16::Pairs;
use crate::optimizer::Optimizer;
use crate::step::Fused;

/// The fused engine on one instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    pairs: Option<Pairs>,
}

impl Cpu {
    /// Trains with f32 products.
    pub fn exact(isa: Isa) -> Self {
        Self::new(isa, true)
    }

    /// Unless `exact`, trains with 16-bit products if the set is quicker at those. Scores are always in f32.
    pub fn new(isa: Isa, exact: bool) -> Self {
        Self { isa, pairs: Pairs::new(isa).filter(|_| !exact) }
    }
}

impl Engine for Cpu {
    fn describe(&self) -> Description {
        let adapter = format!("{}, {} threads", self.isa.name(), rayon::current_num_threads());
        Description { engine: "fused", device: "cpu", adapter }
    }

    fn trainer<'a>(&self, shape: &Shape, corpus: &'a Corpus, _: usize, state: &State) -> Result<Box<dyn Trainer + 'a>> {
        // Constant gates leave nothing to multiply.
        let pairs = self.pairs.filter(|_| !shape.layers.is_empty());
        let model = Fused::new(self.isa, pairs, shape, &state.weights);
        let optimizer = Optimizer::new(self.isa, shape, &state.optimizer);
        let products = if pairs.is_some() { "int16" } else { "f32" };
        Ok(Box::new(Steps { corpus, model, optimizer, products, loss: 0.0 }))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        let model = Fused::new(self.isa, None, shape, weights);
        Ok(Box::new(move |block| Ok(model.logits(block.words()))))
    }
}

struct Steps<'a> {
    corpus: &'a Corpus,
    model: Fused,
    optimizer: Optimizer,
    products: &'static str,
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
        self.optimizer.step(&mut self.model.matrices.flat, &self.model.gradient, update);
        Ok(())
    }

    fn loss(&mut self, _: bool) -> Result<f64> {
        Ok(std::mem::take(&mut self.loss))
    }

    fn state(&mut self) -> Result<State> {
        Ok(State { weights: self.model.matrices.flat.to_vec(), optimizer: self.optimizer.state() })
    }

    fn products(&self) -> &'static str {
        self.products
    }
}
