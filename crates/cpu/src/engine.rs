//! The fused step behind the `Engine` trait.

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::Dropout;
use mixtrain_train::engine::{Description, Engine, Scorer, State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;

use crate::int16::Pairs;
use crate::optimizer::Optimizer;
use crate::sequence::Source;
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

    /// Whether its training steps multiply 16-bit integers.
    pub fn has_integer_products(&self) -> bool {
        self.pairs.is_some()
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
        Ok(Box::new(Steps {
            corpus,
            shape: shape.clone(),
            weights: Buffer::of(&state.weights),
            bits: None,
            model,
            optimizer,
            products,
            loss: 0.0,
        }))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        let model = Fused::new(self.isa, None, shape, weights);
        Ok(Box::new(
            move |block| Ok(model.logits(Source { words: block.words(), front_columns: &block.front_columns })),
        ))
    }
}

struct Steps<'a> {
    corpus: &'a Corpus,
    shape: Shape,
    /// The weights that the steps move. The model has a copy, which is rounded once there are `bits`.
    weights: Buffer,
    bits: Option<WeightBits>,
    model: Fused,
    optimizer: Optimizer,
    products: &'static str,
    loss: f64,
}

impl Trainer for Steps<'_> {
    fn round_weights(&mut self, bits: WeightBits) -> Result<()> {
        self.bits = Some(bits);
        Ok(())
    }

    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        self.model.matrices.flat.copy_from_slice(&self.weights);
        if let Some(bits) = self.bits {
            bits.round(&self.shape, &mut self.model.matrices.flat);
        }
        let source =
            |&id: &u32| Source { words: self.corpus.sequence(id), front_columns: self.corpus.front_columns(id) };
        let batch: Vec<Source> = batch.iter().map(source).collect();
        self.loss += self.model.backward(&batch, dropout);
        Ok(())
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        Ok(self.model.gradient.to_vec())
    }

    fn descend(&mut self, update: &Update) -> Result<()> {
        self.optimizer.step(&mut self.weights, &self.model.gradient, update);
        Ok(())
    }

    fn loss(&mut self, _: bool) -> Result<f64> {
        Ok(std::mem::take(&mut self.loss))
    }

    fn state(&mut self) -> Result<State> {
        Ok(State { weights: self.weights.to_vec(), optimizer: self.optimizer.state() })
    }

    fn products(&self) -> &'static str {
        self.products
    }
}
