//! One set of weights, in the form that the products read.

use super::integer::IntegerMatrix;
use super::stage::Stage;
use crate::vector::buffer::Buffer;

/// The common weights, or those of a region.
pub struct Set {
    /// Flat. A model that learns moves them.
    pub floats: Buffer,
    /// In an integer model, each matrix.
    pub integers: Vec<IntegerMatrix>,
}

impl Set {
    /// From the inputs of a stage's row to its sums.
    #[inline(always)]
    pub fn multiply(&mut self, stage: &mut Stage, row: usize) {
        match self.integers.get_mut(stage.matrix.layer) {
            Some(matrix) => matrix.forward(&stage.inputs, &mut stage.sums),
            None => stage.multiply(&self.floats, row),
        }
    }
}
