//! What the loop asks of a device.

use mixtrain_simd::{Dropout, OptimizerState, Update};

use crate::Result;

/// The weights and their optimiser.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub weights: Vec<f32>,
    pub optimizer: OptimizerState,
}

/// The fused step over one corpus.
pub trait Engine {
    /// Announces the sequences of the coming steps, so that they can be fetched ahead.
    fn plan(&mut self, order: &[u32]);

    /// Trains on the next sequences of the plan.
    fn step(&mut self, batch: &[u32], dropout: Dropout, update: &Update) -> Result<()>;

    /// Training loss in nats that has not been reported yet. Unless `all` is set, that of the
    /// latest steps may be held back, so that the device never idles.
    fn loss(&mut self, all: bool) -> Result<f64>;

    /// A copy of the state after the last step.
    fn state(&mut self) -> Result<State>;
}
