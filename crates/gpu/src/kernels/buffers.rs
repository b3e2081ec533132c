//! Kernels that clear, gather, round and add up whole buffers.
//!
//! ```text
//! moves      u32 [sequences, 2]   a sequence's place in its source, and in the window
//! halves     f16 [flat]           the weights, rounded
//! partials   f32 [parts, flat]    laid out as the weights
//! squares    f32 [THREADS]        the gradient's sum of squares, in parts
//! losses     f32 [sums, 64]       each row's loss since the last `collect`
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use burn::tensor::f16;
use mixtrain_train::tile::TILE_ROWS;

use super::math::{Four, narrow};
use crate::geometry::THREADS;

/// Four f16 as words, so that a kernel which leaves them alone compiles for an adapter that has no f16.
pub type Halves = Vector<u32, Const<2>>;

#[cube(launch)]
pub fn clear(buffer: &mut [Four], fours: usize) {
    for at in range_stepped(ABSOLUTE_POS, fours, CUBE_COUNT * THREADS) {
        buffer[at] = Four::new(0.0);
    }
}

/// A workgroup copies one sequence.
#[cube(launch)]
pub fn gather(source: &[u32], moves: &[u32], window: &mut [u32], first: usize, words: usize) {
    let from = moves[2 * (first + CUBE_POS)] as usize * words;
    let to = moves[2 * (first + CUBE_POS) + 1] as usize * words;
    for word in range_stepped(UNIT_POS as usize, words, THREADS) {
        window[to + word] = source[from + word];
    }
}

#[cube]
pub fn to_halves(weights: Four) -> Halves {
    Halves::reinterpret(narrow::<f16>(weights))
}

#[cube(launch)]
pub fn round(weights: &[Four], halves: &mut [Halves], fours: usize) {
    if ABSOLUTE_POS < fours {
        halves[ABSOLUTE_POS] = to_halves(weights[ABSOLUTE_POS]);
    }
}

/// Adds the parts up in a fixed order, each times `scale`, and leaves each workgroup's sum of squares for the clipping.
#[cube(launch)]
pub fn reduce(
    partials: &[f32],
    gradient: &mut [f32],
    squares: &mut [f32],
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
}

/// Moves each 64 losses into a sum.
#[cube(launch)]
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
