//! The activations of the native layers over one tile, a file to each kind.
//!
//! Every buffer has a row for each row of the tile. `out` has the layer's `hidden` floats and then
//! the constant 1 that multiplies the next layer's bias. The forward pass leaves in `sums` what the
//! backward pass needs, and the backward pass overwrites it with the gradient.

mod dense;
mod recurrent;

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::shape::Matrix;
use mixtrain_runtime::spec::{Kind, Layer};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::LANES;
use mixtrain_train::Dropout;
use mixtrain_train::tile::TILE_ROWS;
use pulp::Simd;

use crate::wide::Wide;

/// SiLU and its derivative, given the sigmoid of `x`.
#[inline(always)]
fn silu<S: Simd>(x: Wide<S>, gate: Wide<S>) -> (Wide<S>, Wide<S>) {
    let value = x * gate;
    (value, value.mul_add(gate.splat(1.0) - gate, gate))
}

/// The dropout of one tile.
#[derive(Clone, Copy)]
pub struct Mask {
    key: u32,
    threshold: u32,
    gain: f32,
}

impl Mask {
    /// For a tile whose first unit has this number in the batch; none if nothing is dropped.
    pub fn new(dropout: Dropout, first_unit: usize) -> Option<Self> {
        let key = dropout.key.wrapping_add(first_unit as u32);
        (dropout.rate > 0.0).then(|| Self { key, threshold: dropout.threshold(), gain: dropout.gain() })
    }

    /// Masks a vector of values that starts at `unit`, and their slopes, as [`Dropout::keeps`] says.
    #[inline(always)]
    fn apply<S: Simd>(mask: Option<Self>, unit: usize, (value, slope): (Wide<S>, Wide<S>)) -> (Wide<S>, Wide<S>) {
        let Some(Self { key, threshold, gain }) = mask else { return (value, slope) };
        let [first, second] = Dropout::MIX;
        let mut steps = value;
        steps.lanes = lanes!(|i| f32::from_bits(first.wrapping_mul(i as u32)));
        let hash = steps.add_words(steps.bits(key.wrapping_add(unit as u32).wrapping_mul(first)));
        let factor = hash.xor(hash.shr(15)).mul_words(hash.bits(second)).if_at_least(threshold, gain);
        (value * factor, slope * factor)
    }
}

/// What one layer holds of one tile.
pub struct Activations {
    kind: Kind,
    pub hidden: usize,
    pub sums: Buffer,
    /// The derivative of a recurrent layer's output by its cell.
    gates: Buffer,
    pub out: Buffer,
}

impl Activations {
    pub fn new((layer, matrix): (&Layer, &Matrix)) -> Self {
        let hidden = matrix.hidden();
        let rows_of = |cols: usize| Buffer::zeros(TILE_ROWS * cols);
        let mut out = rows_of(hidden + LANES);
        out.chunks_exact_mut(hidden + LANES).for_each(|row| row[hidden] = 1.0);
        Self { kind: layer.kind.clone(), hidden, sums: rows_of(matrix.cols), gates: rows_of(hidden), out }
    }

    /// From sums to outputs. `carry` takes a layer's memory from tile to tile.
    #[inline(always)]
    pub fn forward<S: Simd, const TRAIN: bool>(&mut self, simd: S, rows: usize, mask: Option<Mask>, carry: &mut [f32]) {
        match self.kind {
            Kind::Dense => dense::forward::<S, TRAIN>(simd, self, rows, mask),
            Kind::Recurrent => recurrent::forward::<S, TRAIN>(simd, self, rows, mask, carry),
            Kind::Foreign { .. } => unreachable!("this engine offers no foreign kind"),
        }
    }

    /// From the outputs' gradient to the sums'. `carry` takes the memory's gradient from tile to earlier tile.
    #[inline(always)]
    pub fn backward<S: Simd>(&mut self, simd: S, rows: usize, back: &[f32], carry: &mut [f32]) {
        match self.kind {
            Kind::Dense => dense::backward(self, rows, back),
            Kind::Recurrent => recurrent::backward(simd, self, rows, back, carry),
            Kind::Foreign { .. } => unreachable!("this engine offers no foreign kind"),
        }
    }
}
