//! Training steps whose weights and optimiser are on the host, whatever finds the gradient.

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::engine::{State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::{Corpus, Source};
use mixtrain_train::{Dropout, checks};

use crate::optimizer::Optimizer;

/// A way to find a model's gradient.
pub trait Backpropagation {
    /// Writes the gradient of the batch's summed loss at these weights, and returns that loss in nats.
    fn backward(&mut self, weights: &[f32], batch: &[Source], dropout: Dropout, gradient: &mut Buffer) -> Result<f64>;

    /// As [`Trainer::products`].
    fn products(&self) -> &'static str {
        "f32"
    }
}

/// The trainer of such a model.
pub struct HostSteps<'a, Model> {
    model: Model,
    corpus: &'a Corpus,
    shape: Shape,
    weights: Buffer,
    /// The precision to which a copy of the weights is rounded before each gradient.
    bits: Option<WeightBits>,
    gradient: Buffer,
    optimizer: Optimizer,
    loss: f64,
}

impl<'a, Model> HostSteps<'a, Model> {
    /// Goes on from `state`, with the optimiser on `isa`.
    pub fn new(model: Model, isa: Isa, shape: &Shape, corpus: &'a Corpus, state: &State) -> Self {
        Self {
            model,
            corpus,
            shape: shape.clone(),
            weights: Buffer::of(&state.weights),
            bits: None,
            gradient: Buffer::zeros(shape.flat_len()),
            optimizer: Optimizer::new(isa, shape, &state.optimizer),
            loss: 0.0,
        }
    }
}

impl<Model: Backpropagation> Trainer for HostSteps<'_, Model> {
    fn round_weights(&mut self, bits: Option<WeightBits>) -> Result<()> {
        self.bits = bits;
        Ok(())
    }

    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        checks::sequences(self.corpus, batch)?;
        self.corpus.read_ahead(batch);
        let rounded = self.bits.map(|bits| bits.rounded(&self.shape, &self.weights));
        let weights = rounded.as_deref().unwrap_or(&self.weights);
        let batch: Vec<Source> = batch.iter().map(|&id| self.corpus.source(id)).collect();
        self.loss += self.model.backward(weights, &batch, dropout, &mut self.gradient)?;
        Ok(())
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

    fn products(&self) -> &'static str {
        self.model.products()
    }
}
