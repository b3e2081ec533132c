//! A dense layer on one row. `header/dense.h` is the C twin.

use crate::lanes;
use crate::vector::lanes::{LANES, Lanes, load, stop_loop_vectoriser, store};
use crate::vector::math::{clamp_finite, sigmoid};

/// SiLU and its derivative.
#[inline(always)]
pub fn silu(x: Lanes) -> (Lanes, Lanes) {
    let gate = lanes!(|i| sigmoid(x[i]));
    let value = lanes!(|i| x[i] * gate[i]);
    (value, lanes!(|i| gate[i] + value[i] * (1.0 - gate[i])))
}

/// Writes the output. A model that learns keeps the activation's derivative in `sums`.
#[inline(always)]
pub fn forward(sums: &mut [f32], out: &mut [f32], learns: bool) {
    for at in (0..sums.len()).step_by(LANES) {
        let (value, slope) = silu(load(sums, at));
        store(out, at, value);
        if learns {
            store(sums, at, lanes!(|i| clamp_finite(slope[i])));
        }
        stop_loop_vectoriser();
    }
}

/// Turns `sums` into their gradient, given the output's.
#[inline(always)]
pub fn backward(sums: &mut [f32], out_gradient: &[f32]) {
    for (sum, out_gradient) in sums.iter_mut().zip(out_gradient) {
        *sum = clamp_finite(*sum * out_gradient);
    }
}
