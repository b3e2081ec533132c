//! Activations, the recurrence and the loss.
//!
//! A layer's output has `hidden + LANES` floats to a row: its units, the constant 1, then zeros.
//! `sums` has `hidden` floats for each part of the second layer (keep, update, output). The forward
//! kernel leaves in it what the backward kernel needs, and that turns it into the gradient.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::layout::{LANES, SEQUENCE_ROWS};
use mixtrain_simd::Dropout;

use super::{exp, sigmoid};

const MIX_FIRST: u32 = Dropout::MIX[0];
const MIX_SECOND: u32 = Dropout::MIX[1];

/// Writes the constant part of each row of a layer's output.
#[cube(launch)]
pub fn constants(out: &mut [f32], rows: usize, #[comptime] hidden: usize) {
    if ABSOLUTE_POS < rows {
        for lane in 0..LANES {
            out[ABSOLUTE_POS * comptime!(hidden + LANES) + hidden + lane] = select(lane == 0, 1.0f32, 0.0f32);
        }
    }
}

/// SiLU and dropout. `sums` becomes the slope of the output. `key` counts the units before this chunk too.
#[cube(launch)]
pub fn activate(
    sums: &mut [f32],
    out: &mut [f32],
    rows: usize,
    key: u32,
    threshold: u32,
    gain: f32,
    #[comptime] hidden: usize,
) {
    if ABSOLUTE_POS < rows * hidden {
        let hash = (ABSOLUTE_POS as u32 + key) * MIX_FIRST;
        let mask = select((hash ^ (hash >> 15)) * MIX_SECOND >= threshold, gain, 0.0f32);
        let sum = sums[ABSOLUTE_POS];
        let gate = sigmoid(sum);
        out[ABSOLUTE_POS / hidden * LANES + ABSOLUTE_POS] = mask * sum * gate;
        sums[ABSOLUTE_POS] = mask * gate * (1.0 + sum * (1.0 - gate));
    }
}

/// Turns the slopes that `activate` left into the gradient.
#[cube(launch)]
pub fn activate_back(slopes: &mut [f32], back: &[f32], count: usize) {
    if ABSOLUTE_POS < count {
        slopes[ABSOLUTE_POS] *= back[ABSOLUTE_POS];
    }
}

/// A thread takes one unit through a whole sequence.
#[cube(launch)]
pub fn recur(sums: &mut [f32], out: &mut [f32], cell_slopes: &mut [f32], rows: usize, #[comptime] hidden: usize) {
    let first_row = ABSOLUTE_POS / hidden * SEQUENCE_ROWS;
    let unit = ABSOLUTE_POS % hidden;
    if first_row < rows {
        let mut cell = 0.0f32;
        for row in first_row..first_row + SEQUENCE_ROWS {
            let at = 3 * row * hidden + unit;
            let (keep, update, shown) = (sigmoid(sums[at]), sums[at + hidden], sums[at + 2 * hidden]);
            let gate = sigmoid(shown);
            let carried = keep * (cell - update);
            cell = update + carried;
            out[row * comptime!(hidden + LANES) + unit] = cell * shown * gate;
            cell_slopes[row * hidden + unit] = shown * gate;
            sums[at] = carried;
            sums[at + hidden] = keep;
            sums[at + 2 * hidden] = cell * gate * (1.0 + shown * (1.0 - gate));
        }
    }
}

/// The same, from the last row to the first.
#[cube(launch)]
pub fn recur_back(sums: &mut [f32], back: &[f32], cell_slopes: &[f32], rows: usize, #[comptime] hidden: usize) {
    let first_row = ABSOLUTE_POS / hidden * SEQUENCE_ROWS;
    let unit = ABSOLUTE_POS % hidden;
    if first_row < rows {
        let mut later = 0.0f32;
        for done in 0..SEQUENCE_ROWS {
            let row = first_row + SEQUENCE_ROWS - 1 - done;
            let at = 3 * row * hidden + unit;
            let out = back[row * hidden + unit];
            let cell = later + out * cell_slopes[row * hidden + unit];
            later = cell * sums[at + hidden];
            sums[at] *= cell - later;
            sums[at + hidden] = cell - later;
            sums[at + 2 * hidden] *= out;
        }
    }
}

/// Writes each row's logit, adds its loss to `losses`, and turns its gates into their gradient.
#[cube(launch)]
pub fn output(
    gates: &mut [f32],
    leads: &[f32],
    reference: &[f32],
    logits: &mut [f32],
    losses: &mut [f32],
    rows: usize,
    #[comptime] stride: usize,
) {
    let row = ABSOLUTE_POS;
    if row < rows {
        let (miss, exists) = (reference[4 * row + 2], reference[4 * row + 3]);
        let mut margin = reference[4 * row + 1];
        for gate in 0..stride {
            margin += gates[row * stride + gate] * leads[row * stride + gate];
        }
        logits[row] = reference[4 * row] * margin;
        losses[row] += exists * (f32::ln(1.0 + exp(-f32::abs(margin))) + max(-margin, 0.0) + miss * margin);
        let slope = exists * (miss - sigmoid(-margin));
        for gate in 0..stride {
            gates[row * stride + gate] = slope * leads[row * stride + gate];
        }
    }
}

/// Moves the rows' losses into a sum for each sequence.
#[cube(launch)]
pub fn collect(losses: &mut [f32], sums: &mut [f32], sequences: usize) {
    if ABSOLUTE_POS < sequences {
        let mut sum = 0.0f32;
        for row in ABSOLUTE_POS * SEQUENCE_ROWS..(ABSOLUTE_POS + 1) * SEQUENCE_ROWS {
            sum += losses[row];
            losses[row] = 0.0;
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
