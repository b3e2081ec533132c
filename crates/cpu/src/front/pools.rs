//! The pools. Each buffer has a row for each row of the tile.

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::shape::{LEAD_SCALE, Matrix};
use mixtrain_runtime::spec::{self, Shape};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, stop_loop_vectoriser};
use mixtrain_train::tile::{TILE_ROWS, Tile};
use pulp::Simd;

use crate::inputs::{Inputs, floats};
use crate::products::{Extent, Gradients, Operands, Pass};
use crate::wide::vectors_mut;

/// How far ahead a row is fetched from its block.
const PREFETCH_ROWS: usize = 4;

pub struct Pools {
    matrix: Matrix,
    operands: Operands,
    quantised: Vec<i8>,
    /// The experts times the reference's sign, then the constant 1.
    experts: Buffer,
    /// The pools, and on the way back their gradient.
    sums: Buffer,
}

impl Pools {
    pub fn new(shape: &Shape) -> Self {
        let matrix = shape.front_matrix().expect("pools have a matrix");
        Self {
            matrix,
            operands: Operands::new(shape, matrix),
            quantised: vec![0; matrix.rows],
            experts: Buffer::zeros(TILE_ROWS * matrix.rows),
            sums: Buffer::zeros(TILE_ROWS * matrix.cols),
        }
    }

    #[inline(always)]
    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>, extent: Extent, tile: &Tile, to: &mut Inputs) {
        let Matrix { inputs, units, rows: stride, cols, .. } = self.matrix;
        let columns = pass.source.front_columns;
        let numbers = &tile.numbers[..tile.rows];
        for (row, (&number, experts)) in numbers.iter().zip(self.experts.chunks_exact_mut(stride)).enumerate() {
            if let Some(&later) = numbers.get(row + PREFETCH_ROWS) {
                columns.prefetch(later);
            }
            columns.read(number, &mut self.quantised);
            let factor = to.sign[row] * spec::Pools::INPUT_SCALE;
            for (own, quantised) in vectors_mut(experts).iter_mut().zip(self.quantised.as_chunks::<LANES>().0) {
                let quantised = floats(quantised);
                *own = lanes!(|i| quantised[i] * factor);
                stop_loop_vectoriser();
            }
            experts[inputs] = 1.0;
        }
        pass.forward(extent, (&self.experts, stride), &mut self.operands, &mut self.sums);
        for (row, pools) in self.sums.chunks_exact(cols).take(tile.rows).enumerate() {
            to.inputs[row * to.input_stride + pass.shape.front_at()..][..units].copy_from_slice(&pools[..units]);
            let leads = &mut to.leads[row * to.lead_stride + pass.shape.experts()..][..units];
            leads.iter_mut().zip(pools).for_each(|(lead, pool)| *lead = LEAD_SCALE * pool);
        }
    }

    #[inline(always)]
    pub fn backward_row(&mut self, row: usize, gates: &[f32], slope: f32) {
        let pools = &mut self.sums[row * self.matrix.cols..][..self.matrix.units];
        pools.iter_mut().zip(gates).for_each(|(pool, gate)| *pool = LEAD_SCALE * slope * gate);
    }

    #[inline(always)]
    pub fn backward<S: Simd>(&mut self, pass: &Pass<S>, to: &mut Gradients) {
        let pools = &mut self.sums[..self.operands.extent.rows * self.matrix.cols];
        pools.iter_mut().zip(to.inputs.iter()).for_each(|(pool, through_layers)| *pool += through_layers);
        pass.backward((&self.experts, self.matrix.rows), &self.sums, &mut self.operands, to);
    }
}
