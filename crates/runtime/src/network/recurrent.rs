//! A recurrent layer on one row. `header/recurrent.h` is the C twin.
//!
//! `sums` has three parts: keep, update and shown.

use super::dense::silu;
use crate::lanes;
use crate::vector::lanes::{LANES, load, one_vector_a_turn, store};
use crate::vector::math::{sigmoid, tame};

/// Moves the cell and writes the output. A model that learns keeps what `backward` needs in `sums` and `gates`.
#[inline(always)]
pub fn forward(sums: &mut [f32], cell: &mut [f32], gates: &mut [f32], out: &mut [f32], learns: bool) {
    let hidden = cell.len();
    for at in (0..hidden).step_by(LANES) {
        let (keep, update, before) = (load(sums, at), load(sums, hidden + at), load(cell, at));
        let (keep, (gate, slope)) = (lanes!(|i| sigmoid(keep[i])), silu(load(sums, 2 * hidden + at)));
        let carried = lanes!(|i| keep[i] * (before[i] - update[i]));
        let after = lanes!(|i| update[i] + carried[i]);
        store(cell, at, after);
        store(out, at, lanes!(|i| gate[i] * after[i]));
        if learns {
            store(sums, at, lanes!(|i| tame(carried[i])));
            store(sums, hidden + at, keep);
            store(sums, 2 * hidden + at, lanes!(|i| tame(after[i] * slope[i])));
            store(gates, at, lanes!(|i| tame(gate[i])));
        }
        one_vector_a_turn();
    }
}

/// Turns `sums` into their gradient, given the output's. `later` carries the cell's gradient back a row.
#[inline(always)]
pub fn backward(sums: &mut [f32], later: &mut [f32], gates: &[f32], back: &[f32]) {
    let hidden = later.len();
    for at in (0..hidden).step_by(LANES) {
        let (carried, keep, slope) = (load(sums, at), load(sums, hidden + at), load(sums, 2 * hidden + at));
        let (out, gate, next) = (load(back, at), load(gates, at), load(later, at));
        let cell = lanes!(|i| tame(next[i] + out[i] * gate[i]));
        let kept = lanes!(|i| tame(cell[i] * keep[i]));
        let update = lanes!(|i| cell[i] - kept[i]);
        store(later, at, kept);
        store(sums, at, lanes!(|i| tame(update[i] * carried[i])));
        store(sums, hidden + at, update);
        store(sums, 2 * hidden + at, lanes!(|i| tame(out[i] * slope[i])));
        one_vector_a_turn();
    }
}
