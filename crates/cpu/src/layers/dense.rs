//! A dense layer. `sums` keeps the slope of the output.

use mixtrain_runtime::vector::lanes::{LANES, load, store};

use super::{Activations, Mask, silu};

#[inline(always)]
pub fn forward<const TRAIN: bool>(layer: &mut Activations, rows: usize, mask: Option<Mask>) {
    let (hidden, sums, out) = (layer.hidden, &mut *layer.sums, &mut *layer.out);
    for row in 0..rows {
        for at in (0..hidden).step_by(LANES) {
            let (value, slope) = Mask::apply(mask, row * hidden + at, silu(load(sums, row * hidden + at)));
            store(out, row * (hidden + LANES) + at, value);
            if TRAIN {
                store(sums, row * hidden + at, slope);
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
