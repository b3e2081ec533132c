//! Kernels that clear, gather, convert and add up whole buffers.
//!
//! ```text
//! moves      u32 [sequences, 2]   a sequence's place in its source, and in the window
//! operands   [flat]               the weights in the precision of the products
//! partials   f32 [parts, flat]    laid out as the weights
//! squares    f32 [THREADS]        the gradient's sum of squares, in parts
//! losses     f32 [sums, 64]       each row's loss since the last `collect`
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::tile::TILE_ROWS;

use super::math::{Four, Stored, narrow};
use super::schedule::advance;
use crate::geometry::THREADS;

#[cube(launch_unchecked)]
pub fn clear(buffer: &mut [Four], fours: usize) {
    for at in range_stepped(ABSOLUTE_POS, fours, CUBE_COUNT * THREADS) {
        buffer[at] = Four::new(0.0);
    }
}

/// A workgroup copies one sequence.
#[cube(launch_unchecked)]
pub fn gather(source: &[u32], moves: &[u32], window: &mut [u32], first: usize, words: usize) {
    let from = moves[2 * (first + CUBE_POS)] as usize * words;
    let to = moves[2 * (first + CUBE_POS) + 1] as usize * words;
    for word in range_stepped(UNIT_POS as usize, words, THREADS) {
        window[to + word] = source[from + word];
    }
}

#[cube(launch_unchecked)]
pub fn convert<E: Float>(weights: &[Four], operands: &mut [Stored<E>], fours: usize) {
    if ABSOLUTE_POS < fours {
        operands[ABSOLUTE_POS] = narrow::<E>(weights[ABSOLUTE_POS]);
    }
}

/// Adds the parts up in a fixed order, each times `scale`, and leaves each workgroup's sum of squares for the clipping.
/// It ends a pass, and so advances the schedule.
#[cube(launch_unchecked)]
pub fn reduce(
    partials: &[f32],
    gradient: &mut [f32],
    squares: &mut [f32],
    schedule: &mut [u32],
    parts: usize,
    accumulate: u32,
    flat: usize,
    scale: f32,
) {
    let mut shared = Shared::<[f32]>::new_slice(THREADS);
    let mut square = 0.0f32;
    for at in range_stepped(ABSOLUTE_POS, flat, CUBE_COUNT * THREADS) {
        let mut sum = 0.0f32;
        if accumulate == 1 {
            sum = gradient[at];
        }
        for part in 0..parts {
            sum += scale * partials[part * flat + at];
        }
        gradient[at] = sum;
        square += sum * sum;
    }
    shared[UNIT_POS as usize] = square;
    sync_cube();
    if UNIT_POS == 0 {
        let mut total = 0.0f32;
        for thread in 0..THREADS {
            total += shared[thread];
        }
        squares[CUBE_POS] = total;
    }
    if ABSOLUTE_POS == 0 {
        advance(schedule);
    }
}

/// Moves each 64 losses into a sum.
#[cube(launch_unchecked)]
pub fn collect(sums: &mut [f32], losses: &mut [f32], count: usize) {
    if ABSOLUTE_POS < count {
        let mut sum = 0.0f32;
        for at in ABSOLUTE_POS * TILE_ROWS..(ABSOLUTE_POS + 1) * TILE_ROWS {
            sum += losses[at];
            losses[at] = 0.0;
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
