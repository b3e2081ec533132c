//! A recurrent layer: `cell = update + keep * (cell - update)` and `output = cell * silu(shown)`.
//!
//! `sums` has three parts to a row: keep, update and shown.

use mixtrain_runtime::lanes;
use mixtrain_runtime::vector::lanes::{LANES, load, store};
use mixtrain_runtime::vector::math::sigmoid;

use super::{Activations, Mask, silu};

#[inline(always)]
pub fn forward<const TRAIN: bool>(layer: &mut Activations, rows: usize, mask: Option<Mask>, cells: &mut [f32]) {
    let (hidden, sums, out, gates) = (layer.hidden, &mut *layer.sums, &mut *layer.out, &mut *layer.gates);
    for at in (0..hidden).step_by(LANES) {
        let mut cell = load(cells, at);
        for row in 0..rows {
            let base = row * 3 * hidden + at;
            let (keep, update) = (load(sums, base), load(sums, base + hidden));
            let keep = lanes!(|i| sigmoid(keep[i]));
            let (gate, slope) = Mask::apply(mask, row * hidden + at, silu(load(sums, base + 2 * hidden)));
            let carried = lanes!(|i| keep[i] * (cell[i] - update[i]));
            cell = lanes!(|i| update[i] + carried[i]);
            store(out, row * (hidden + LANES) + at, lanes!(|i| cell[i] * gate[i]));
            if TRAIN {
                store(sums, base, carried);
                store(sums, base + hidden, keep);
                store(sums, base + 2 * hidden, lanes!(|i| cell[i] * slope[i]));
                store(gates, row * hidden + at, gate);
            }
        }
        store(cells, at, cell);
    }
}

#[inline(always)]
pub fn backward(layer: &mut Activations, rows: usize, back: &[f32], carry: &mut [f32]) {
    let (hidden, sums, gates) = (layer.hidden, &mut *layer.sums, &*layer.gates);
    for at in (0..hidden).step_by(LANES) {
        let mut later = load(carry, at);
        for row in (0..rows).rev() {
            let base = row * 3 * hidden + at;
            let (carried, keep, slope) = (load(sums, base), load(sums, base + hidden), load(sums, base + 2 * hidden));
            let (out, gate) = (load(back, row * hidden + at), load(gates, row * hidden + at));
            let cell = lanes!(|i| later[i] + out[i] * gate[i]);
            later = lanes!(|i| cell[i] * keep[i]);
            let update = lanes!(|i| cell[i] - later[i]);
            store(sums, base, lanes!(|i| update[i] * carried[i]));
            store(sums, base + hidden, update);
            store(sums, base + 2 * hidden, lanes!(|i| out[i] * slope[i]));
        }
        store(carry, at, later);
    }
}
