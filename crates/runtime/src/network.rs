//! The layers for one row.
//!
//! Each sum starts from its bias and adds its products in input order, each rounded on its own.
//! Vectors run across a layer's outputs, so the result is the same at any vector width.

use crate::buffer::Buffer;
use crate::lanes::dot;
use crate::layout::{LANES, LEAD_SCALE, Layout, Matrix, padded};
use crate::math::sigmoid;
use crate::spec::Body;

pub struct Network {
    weights: Buffer,
    matrices: [Matrix; 3],
    recurrent: bool,
    experts: usize,
    first: Buffer,
    sums: Buffer,
    cell: Buffer,
    second: Buffer,
    gates: Buffer,
}

/// `WIDTH` outputs from `col` on, kept in registers.
#[inline(always)]
fn panel<const WIDTH: usize>(weights: &[f32], matrix: Matrix, inputs: &[f32], col: usize, out: &mut [f32]) -> usize {
    let weights = &weights[matrix.span()];
    let mut sums = [0.0; WIDTH];
    sums.copy_from_slice(&weights[matrix.bias_row * matrix.cols + col..][..WIDTH]);
    for (row, input) in weights.chunks_exact(matrix.cols).zip(&inputs[..matrix.bias_row]) {
        for (sum, weight) in sums.iter_mut().zip(&row[col..col + WIDTH]) {
            *sum += input * weight;
        }
    }
    out[col..col + WIDTH].copy_from_slice(&sums);
    WIDTH
}

#[inline(always)]
fn layer(weights: &[f32], matrix: Matrix, inputs: &[f32], out: &mut [f32]) {
    let mut col = 0;
    while col < matrix.cols {
        col += match (matrix.cols - col) / LANES {
            1 => panel::<16>(weights, matrix, inputs, col, out),
            2 => panel::<32>(weights, matrix, inputs, col, out),
            3 | 6 | 9 => panel::<48>(weights, matrix, inputs, col, out),
            _ => panel::<64>(weights, matrix, inputs, col, out),
        };
    }
}

#[inline(always)]
fn silu(values: &mut [f32]) {
    for vector in values.as_chunks_mut::<LANES>().0 {
        vector.iter_mut().for_each(|value| *value *= sigmoid(*value));
    }
}

impl Network {
    pub fn new(layout: &Layout, weights: &[f32]) -> Self {
        let (matrices, hidden) = (layout.matrices(), Buffer::zeros(padded(layout.width)));
        Self {
            weights: Buffer::of(weights),
            matrices,
            recurrent: layout.body == Body::Recurrent,
            experts: layout.experts.len(),
            first: hidden.clone(),
            sums: Buffer::zeros(matrices[1].cols),
            cell: hidden.clone(),
            second: hidden,
            gates: Buffer::zeros(matrices[2].cols),
        }
    }

    /// Starts a sequence.
    pub fn forget(&mut self) {
        self.cell.fill(0.0);
    }

    /// The last row's gates, the bias last.
    pub fn gates(&self) -> &[f32] {
        &self.gates
    }

    /// What the model adds to the reference's margin. `leads` ends in zeros, up to a whole vector.
    #[inline(always)]
    pub fn correction(&mut self, inputs: &[f32], leads: &[f32]) -> f32 {
        let ([first, second, output], hidden) = (self.matrices, self.first.len());
        layer(&self.weights, first, inputs, &mut self.first);
        silu(&mut self.first);
        layer(&self.weights, second, &self.first, &mut self.sums);
        let (memory, shown) = self.sums.split_at_mut(second.cols - hidden);
        silu(shown);
        self.second.copy_from_slice(shown);
        if self.recurrent {
            let (keep, update) = memory.as_chunks::<LANES>().0.split_at(hidden / LANES);
            let cells = self.cell.as_chunks_mut::<LANES>().0.iter_mut().zip(self.second.as_chunks_mut::<LANES>().0);
            for ((cell, out), (keep, update)) in cells.zip(keep.iter().zip(update)) {
                let (mut next, mut shown) = (*cell, *out);
                for lane in 0..LANES {
                    next[lane] = update[lane] + sigmoid(keep[lane]) * (next[lane] - update[lane]);
                    shown[lane] *= next[lane];
                }
                (*cell, *out) = (next, shown);
            }
        }
        layer(&self.weights, output, &self.second, &mut self.gates);
        LEAD_SCALE * dot(&self.gates, leads) + self.gates[self.experts]
    }
}
