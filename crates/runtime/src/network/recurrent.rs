//! A recurrent layer on one row. `header/recurrent.h` is the C twin.
//!
//! `sums` has three parts: keep, update and shown.

use super::dense::silu;
use crate::lanes;
use crate::vector::lanes::{LANES, load, stop_loop_vectoriser, store};
use crate::vector::math::{clamp_finite, sigmoid};

/// Updates the cell and writes the output. A model that learns keeps what `backward` needs in `sums` and `gates`.
#[inline(always)]
pub fn forward(sums: &mut [f32], cell: &mut [f32], gates: &mut [f32], out: &mut [f32], learns: bool) {
    let hidden = cell.len();
    for at in (0..hidden).step_by(LANES) {
        let keep = load(sums, at);
        let update = load(sums, hidden + at);
        let before = load(cell, at);
        let keep = lanes!(|i| sigmoid(keep[i]));
        let (gate, slope) = silu(load(sums, 2 * hidden + at));
        let carried = lanes!(|i| keep[i] * (before[i] - update[i]));
        let after = lanes!(|i| update[i] + carried[i]);
        store(cell, at, after);
        store(out, at, lanes!(|i| gate[i] * after[i]));
        if learns {
            store(sums, at, lanes!(|i| clamp_finite(carried[i])));
            store(sums, hidden + at, keep);
            store(sums, 2 * hidden + at, lanes!(|i| clamp_finite(after[i] * slope[i])));
            store(gates, at, lanes!(|i| clamp_finite(gate[i])));
        }
        stop_loop_vectoriser();
    }
}

/// Turns `sums` into their gradient, given the output's. `cell_gradient` carries the cell's gradient back a row.
#[inline(always)]
pub fn backward(sums: &mut [f32], cell_gradient: &mut [f32], gates: &[f32], out_gradient: &[f32]) {
    let hidden = cell_gradient.len();
    for at in (0..hidden).step_by(LANES) {
        let carried = load(sums, at);
        let keep = load(sums, hidden + at);
        let slope = load(sums, 2 * hidden + at);
        let out = load(out_gradient, at);
        let gate = load(gates, at);
        let next = load(cell_gradient, at);
        let cell = lanes!(|i| clamp_finite(next[i] + out[i] * gate[i]));
        let kept = lanes!(|i| clamp_finite(cell[i] * keep[i]));
        let update = lanes!(|i| cell[i] - kept[i]);
        store(cell_gradient, at, kept);
        store(sums, at, lanes!(|i| clamp_finite(update[i] * carried[i])));
        store(sums, hidden + at, update);
        store(sums, 2 * hidden + at, lanes!(|i| clamp_finite(out[i] * slope[i])));
        stop_loop_vectoriser();
    }
}
