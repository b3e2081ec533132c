//! A dense layer. The forward pass overwrites `sums` with the derivative of the output.

use mixtrain_runtime::vector::lanes::LANES;
use pulp::Simd;

use super::{Activations, Mask, silu};
use crate::wide::{Wide, sigmoids, vectors_mut};

/// Two rows at a time. A tile has room for the row after an odd last one.
#[inline(always)]
pub fn forward<S: Simd, const TRAIN: bool>(simd: S, layer: &mut Activations, rows: usize, mask: Option<Mask>) {
    let hidden = layer.hidden;
    let width = layer.hidden / LANES;
    let sums = vectors_mut(&mut layer.sums).chunks_exact_mut(2 * width);
    let outs = vectors_mut(&mut layer.out).chunks_exact_mut(2 * (width + 1));
    for (row, (sums, outs)) in (0..rows).step_by(2).zip(sums.zip(outs)) {
        let (sums, next_sums) = sums.split_at_mut(width);
        let (outs, next_outs) = outs.split_at_mut(width + 1);
        let next_sums = &mut next_sums[..width];
        let outs = &mut outs[..width];
        let next_outs = &mut next_outs[..width];
        for at in 0..width {
            let [gate, next_gate] = sigmoids(simd, [sums[at], next_sums[at]]);
            let unit = row * hidden + at * LANES;
            let (value, slope) = Mask::apply(mask, unit, silu(Wide::new(simd, sums[at]), gate));
            let (next, next_slope) = Mask::apply(mask, unit + hidden, silu(Wide::new(simd, next_sums[at]), next_gate));
            outs[at] = value.lanes;
            next_outs[at] = next.lanes;
            if TRAIN {
                sums[at] = slope.lanes;
                next_sums[at] = next_slope.lanes;
            }
        }
    }
}

#[inline(always)]
pub fn backward(layer: &mut Activations, rows: usize, back: &[f32]) {
    for (slope, back) in layer.sums[..rows * layer.hidden].iter_mut().zip(back) {
        *slope *= back;
    }
}
