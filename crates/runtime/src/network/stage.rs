//! One layer, with its activations on each row since the last learning step.

use super::integer::IntegerMatrix;
use super::product::add_product;
use super::{dense, recurrent};
use crate::spec::Kind;
use crate::spec::shape::Matrix;
use crate::vector::buffer::Buffer;
use crate::vector::lanes::LANES;

/// The common weights, or those of a region.
pub struct WeightSet {
    /// The flat weights, which a model that learns updates in place.
    pub floats: Buffer,
    /// Each matrix of an integer model. Other models have none.
    pub integers: Vec<IntegerMatrix>,
}

pub struct Stage {
    /// The output layer and the front have no activation.
    kind: Option<Kind>,
    pub matrix: Matrix,
    /// `inputs`, `sums` and `gates` each have a row for every row of the learner's window.
    pub inputs: Buffer,
    pub input_stride: usize,
    pub sums: Buffer,
    gates: Buffer,
    cell: Buffer,
    /// The cell's gradient from the rows after this one.
    cell_gradient: Buffer,
}

impl Stage {
    /// A stage whose rows have room for `inputs` inputs, and for the vector that writing them may spill.
    pub fn new(kind: Option<Kind>, matrix: Matrix, inputs: usize, window: usize) -> Self {
        let input_stride = inputs.next_multiple_of(LANES) + LANES;
        Self {
            kind,
            matrix,
            inputs: Buffer::zeros(window * input_stride),
            input_stride,
            sums: Buffer::zeros(window * matrix.cols),
            gates: Buffer::zeros(window * matrix.hidden()),
            cell: Buffer::zeros(matrix.hidden()),
            cell_gradient: Buffer::zeros(matrix.hidden()),
        }
    }

    #[inline(always)]
    pub fn inputs_of(&mut self, row: usize) -> &mut [f32] {
        &mut self.inputs[row * self.input_stride..][..self.input_stride]
    }

    #[inline(always)]
    pub fn sums_of(&mut self, row: usize) -> &mut [f32] {
        &mut self.sums[row * self.matrix.cols..][..self.matrix.cols]
    }

    /// From a row's inputs to its sums, each of which starts from its bias.
    #[inline(always)]
    pub fn multiply(&mut self, weights: &mut WeightSet, row: usize) {
        if let Some(matrix) = weights.integers.get_mut(self.matrix.layer) {
            return matrix.forward(&self.inputs, &mut self.sums);
        }
        let Matrix { inputs, bias_row, cols, .. } = self.matrix;
        let weights = &weights.floats[self.matrix.span()];
        let sums = &mut self.sums[row * cols..][..cols];
        sums.copy_from_slice(&weights[bias_row * cols..][..cols]);
        add_product(self.inputs[row * self.input_stride..][..inputs].iter().copied(), weights, sums);
    }

    /// Turns a row's sums into its output.
    #[inline(always)]
    pub fn activate(&mut self, row: usize, starts_sequence: bool, out: &mut [f32], learns: bool) {
        let hidden = self.matrix.hidden();
        let sums = &mut self.sums[row * self.matrix.cols..][..self.matrix.cols];
        let gates = &mut self.gates[row * hidden..][..hidden];
        if starts_sequence {
            self.cell.fill(0.0);
        }
        match self.kind {
            Some(Kind::Dense) => dense::forward(sums, out, learns),
            Some(Kind::Recurrent) => recurrent::forward(sums, &mut self.cell, gates, out, learns),
            Some(Kind::Foreign { .. }) | None => unreachable!("a predictor has native hidden layers alone"),
        }
    }

    /// Turns a row's sums into their gradient. The window's rows must be given in reverse order.
    #[inline(always)]
    pub fn backward(&mut self, row: usize, has_later_rows: bool, out_gradient: &[f32]) {
        let hidden = self.matrix.hidden();
        let sums = &mut self.sums[row * self.matrix.cols..][..self.matrix.cols];
        let gates = &self.gates[row * hidden..][..hidden];
        if !has_later_rows {
            self.cell_gradient.fill(0.0);
        }
        match self.kind {
            Some(Kind::Dense) => dense::backward(sums, out_gradient),
            Some(Kind::Recurrent) => recurrent::backward(sums, &mut self.cell_gradient, gates, out_gradient),
            Some(Kind::Foreign { .. }) | None => unreachable!("a predictor has native hidden layers alone"),
        }
    }
}
