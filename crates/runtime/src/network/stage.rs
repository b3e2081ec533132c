//! One layer, with what it has seen of the rows since the last step of learning.

use super::product::add_product;
use super::{dense, recurrent};
use crate::spec::Kind;
use crate::spec::shape::Matrix;
use crate::vector::buffer::Buffer;
use crate::vector::lanes::LANES;

pub struct Stage {
    /// The output layer and the front have no activation.
    kind: Option<Kind>,
    pub matrix: Matrix,
    /// Each of these has a row for each row of the window.
    pub inputs: Buffer,
    pub input_stride: usize,
    pub sums: Buffer,
    gates: Buffer,
    cell: Buffer,
    /// The cell's gradient from the rows after this one.
    later: Buffer,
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
            later: Buffer::zeros(matrix.hidden()),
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
    pub fn multiply(&mut self, weights: &[f32], row: usize) {
        let Matrix { inputs, bias_row, cols, .. } = self.matrix;
        let weights = &weights[self.matrix.span()];
        let sums = &mut self.sums[row * cols..][..cols];
        sums.copy_from_slice(&weights[bias_row * cols..][..cols]);
        add_product(self.inputs[row * self.input_stride..][..inputs].iter().copied(), weights, sums);
    }

    /// Turns a row's sums into its output.
    #[inline(always)]
    pub fn activate(&mut self, row: usize, starts_sequence: bool, out: &mut [f32], learns: bool) {
        let cols = self.matrix.cols;
        let hidden = self.matrix.hidden();
        let sums = &mut self.sums[row * cols..][..cols];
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

    /// Turns a row's sums into their gradient. Rows come last first.
    #[inline(always)]
    pub fn backward(&mut self, row: usize, has_later_rows: bool, back: &[f32]) {
        let cols = self.matrix.cols;
        let hidden = self.matrix.hidden();
        let sums = &mut self.sums[row * cols..][..cols];
        let gates = &self.gates[row * hidden..][..hidden];
        if !has_later_rows {
            self.later.fill(0.0);
        }
        match self.kind {
            Some(Kind::Dense) => dense::backward(sums, back),
            Some(Kind::Recurrent) => recurrent::backward(sums, &mut self.later, gates, back),
            Some(Kind::Foreign { .. }) | None => unreachable!("a predictor has native hidden layers alone"),
        }
    }
}
