//! The activations of the native layers over one tile, a file to each kind.
//!
//! Every buffer has a row for each row of the tile. `out` has the layer's `hidden` floats and then
//! the constant 1 that picks up the next layer's bias. The forward pass leaves in `sums` what the
//! backward pass needs, and that turns it into the gradient.

mod dense;
mod recurrent;

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::Kind;
use mixtrain_runtime::spec::shape::Matrix;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, Lanes};
use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_train::Dropout;
use mixtrain_train::tile::TILE_ROWS;

/// SiLU and its slope.
#[inline(always)]
fn silu(x: Lanes) -> (Lanes, Lanes) {
    let gate = lanes!(|i| sigmoid(x[i]));
    let value = lanes!(|i| x[i] * gate[i]);
    (value, lanes!(|i| gate[i] + value[i] * (1.0 - gate[i])))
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

    /// Masks a vector of values that starts at `unit`, and their slopes.
    #[inline(always)]
    fn apply(mask: Option<Self>, unit: usize, (value, slope): (Lanes, Lanes)) -> (Lanes, Lanes) {
        let Some(Self { key, threshold, gain }) = mask else { return (value, slope) };
        let factor = lanes!(|i| if Dropout::keeps(key, threshold, (unit + i) as u32) { gain } else { 0.0 });
        (lanes!(|i| value[i] * factor[i]), lanes!(|i| slope[i] * factor[i]))
    }
}

/// What one layer holds of one tile.
pub struct Activations {
    pub hidden: usize,
    pub sums: Buffer,
    /// The slope of the output in the cell.
    gates: Buffer,
    pub out: Buffer,
}

impl Activations {
    pub fn new(matrix: &Matrix) -> Self {
        let (hidden, rows_of) = (matrix.hidden(), |cols: usize| Buffer::zeros(TILE_ROWS * cols));
        let mut out = rows_of(hidden + LANES);
        out.chunks_exact_mut(hidden + LANES).for_each(|row| row[hidden] = 1.0);
        Self { hidden, sums: rows_of(matrix.cols), gates: rows_of(hidden), out }
    }

    /// From sums to outputs. `carry` takes a layer's memory from tile to tile.
    #[inline(always)]
    pub fn forward<const TRAIN: bool>(&mut self, kind: &Kind, rows: usize, mask: Option<Mask>, carry: &mut [f32]) {
        match kind {
            Kind::Dense => dense::forward::<TRAIN>(self, rows, mask),
            Kind::Recurrent => recurrent::forward::<TRAIN>(self, rows, mask, carry),
            Kind::Foreign { .. } => unreachable!("this engine offers no foreign kind"),
        }
    }

    /// From the outputs' gradient to the sums'. `carry` takes the memory's gradient from tile to earlier tile.
    #[inline(always)]
    pub fn backward(&mut self, kind: &Kind, rows: usize, back: &[f32], carry: &mut [f32]) {
        match kind {
            Kind::Dense => dense::backward(self, rows, back),
            Kind::Recurrent => recurrent::backward(self, rows, back, carry),
            Kind::Foreign { .. } => unreachable!("this engine offers no foreign kind"),
        }
    }
}
