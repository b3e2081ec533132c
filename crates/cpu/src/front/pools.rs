//! The pools. Each buffer has a row for each row of a tile.
//!
//! A tile's experts are many times the size of its other activations, and a sequence's would not stay in cache. So all
//! tiles share these buffers, and the backward pass reads the experts from their block again.

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::shape::{LEAD_SCALE, Matrix};
use mixtrain_runtime::spec::{self, Shape};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, stop_loop_vectoriser};
use mixtrain_train::tile::{TILE_ROWS, Tile};
use pulp::Simd;

use crate::inputs::{Inputs, floats};
use crate::int16::Pairing;
use crate::products::{Extent, Gradients, Operands, Pass};
use crate::wide::vectors_mut;

/// How far ahead a row is fetched from its block.
const PREFETCH_ROWS: usize = 4;
/// The quantised value that stands for the constant 1.
const ONE: i8 = (1.0 / spec::Pools::INPUT_SCALE) as i8;

pub struct Pools {
    matrix: Matrix,
    operands: Operands,
    /// The experts as they are stored, and then [`ONE`] times the reference's sign.
    quantised: Vec<i8>,
    /// For products in f32, those times the reference's sign.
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
            quantised: vec![0; TILE_ROWS * matrix.rows],
            experts: Buffer::zeros(TILE_ROWS * matrix.rows),
            sums: Buffer::zeros(TILE_ROWS * matrix.cols),
        }
    }

    /// Makes the matrix's inputs, for a product that needs this `pairing` if it is in integers.
    #[inline(always)]
    fn read_experts<S: Simd>(&mut self, pass: &Pass<S>, tile: &Tile, pairing: Pairing) {
        let Matrix { inputs, rows: stride, .. } = self.matrix;
        let columns = pass.source.front_columns;
        let numbers = &tile.numbers[..tile.rows];
        let signs = &tile.signs[..tile.rows];
        for (row, (&number, quantised)) in numbers.iter().zip(self.quantised.chunks_exact_mut(stride)).enumerate() {
            if let Some(&later) = numbers.get(row + PREFETCH_ROWS) {
                columns.prefetch(later);
            }
            columns.read(number, quantised);
            quantised[inputs] = ONE * signs[row];
        }
        if pass.matrices.int16.is_some() {
            return self.operands.inputs.fill_exactly(
                pass.simd,
                &self.quantised,
                signs,
                spec::Pools::INPUT_SCALE,
                pairing,
            );
        }
        let rows = self.experts.chunks_exact_mut(stride).zip(self.quantised.chunks_exact(stride));
        for ((experts, quantised), &sign) in rows.zip(signs) {
            let factor = f32::from(sign) * spec::Pools::INPUT_SCALE;
            for (own, quantised) in vectors_mut(experts).iter_mut().zip(quantised.as_chunks::<LANES>().0) {
                let quantised = floats(quantised);
                *own = lanes!(|i| quantised[i] * factor);
                stop_loop_vectoriser();
            }
        }
    }

    #[inline(always)]
    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>, extent: Extent, tile: &Tile, to: &mut Inputs) {
        let Matrix { units, rows: stride, cols, .. } = self.matrix;
        self.read_experts(pass, tile, Pairing::Across);
        pass.multiply(extent, (&self.experts, stride), &self.operands, &mut self.sums);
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
    pub fn backward<S: Simd>(&mut self, pass: &Pass<S>, extent: Extent, tile: &Tile, to: &mut Gradients) {
        let pools = &mut self.sums[..tile.rows * self.matrix.cols];
        pools.iter_mut().zip(to.inputs.iter()).for_each(|(pool, through_layers)| *pool += through_layers);
        self.read_experts(pass, tile, Pairing::Down);
        pass.backward(extent, (&self.experts, self.matrix.rows), &self.sums, &mut self.operands, to);
    }
}
