//! The refresh of the optimiser's bases: a round of orthogonal iteration.
//!
//! ```text
//! device      covariances, bases, bands   as in `optimizer`; a basis has its vectors as rows
//!             sides    u32 [sides, 2]  where each side starts, and the Fours in one of its vectors
//!             iterated [square]       each basis times its covariance, until it is orthogonal
//! workgroup   pivot    [side]         the vector that is being projected out of the others
//!             dots     f32 [16, 16]   each thread's share of its vector's dot product with the pivot
//! registers   own      [length]       every 16th Four of a vector
//! ```
//!
//! Modified Gram-Schmidt goes a group of 16 vectors at a time, with a workgroup to each group and 16 threads to each
//! vector. In one dispatch every unfinished group projects out the group that the last dispatch finished, and the first
//! of them is then orthonormalised. No thread reads device memory that another writes in the same dispatch.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::optimizer::Update;

use super::bands::{Factors, SPAN, SUMS, band, has_result, multiply, result_at};
use super::math::{Four, lane_sum};
use crate::geometry::THREADS;

const DAMPING: f32 = Update::DAMPING;

/// The vectors of a workgroup, and the threads of a vector.
pub const GROUP: usize = THREADS.isqrt();
/// A thread's share of a vector stays in registers up to this length, which is a side of 512.
const REGISTER_FOURS: usize = 8;

/// The Fours of a vector that fall to each of its threads.
pub fn thread_fours(side: usize) -> usize {
    side.div_ceil(4 * GROUP)
}

/// The workgroup memory that a side needs.
pub fn workgroup_bytes(side: usize) -> usize {
    16 * GROUP * thread_fours(side) + 4 * THREADS
}

/// Multiplies each basis by its covariance. The first `matrix_bands` workgroups have the left sides.
#[cube(launch_unchecked)]
pub fn iterate(covariances: &[Four], bases: &[Four], bands: &[u32], iterated: &mut [Four], matrix_bands: usize) {
    let mut sums = Shared::<[Four]>::new_slice(SUMS);
    let own = band(bands, CUBE_POS);
    let start = select(CUBE_POS < matrix_bands, own.left, own.right);
    let size = select(CUBE_POS < matrix_bands, own.rows, own.cols);
    let mut trace = 0.0f32;
    if has_result(0, SPAN) {
        for corner in 0..size {
            #[unroll]
            for lane in 0..4usize {
                trace += covariances[start + (4 * corner + lane) * size + corner].extract(lane);
            }
        }
    }
    let a_at = start + 4 * own.number * size;
    let factors = Factors { a_at, a_stride: size, b_at: start, inner: size, outer: size };
    for span in range_stepped(0, size, SPAN) {
        let product = multiply(&mut sums, bases, covariances, &factors, span, false, false);
        if has_result(span, size) {
            let at = a_at + result_at(span, size);
            iterated[at] = product / Four::new(max(trace, 1e-30)) + bases[at] * Four::new(DAMPING);
        }
    }
}

/// Projects the previous group out of `group` and all later groups, and then moves `group` into the bases. A
/// workgroup's `x` counts the groups from `group` on, and its `y` is a side. The longest side has `length` Fours for
/// each thread.
#[cube(launch_unchecked)]
pub fn orthonormalise(
    sides: &[u32],
    iterated: &mut [Four],
    bases: &mut [Four],
    group: usize,
    #[comptime] length: usize,
) {
    let mut pivot = Shared::<[Four]>::new_slice(comptime!(GROUP * length));
    let mut dots = Shared::<[f32]>::new_slice(THREADS);
    let start = sides[2 * CUBE_POS_Y as usize] as usize;
    let fours = sides[2 * CUBE_POS_Y as usize + 1] as usize;
    let first = (group + CUBE_POS_X as usize) * GROUP;
    let vector = UNIT_POS as usize / GROUP;
    let lane = UNIT_POS as usize % GROUP;
    let own_at = start + (first + vector) * fours;
    let in_registers = comptime!(length <= REGISTER_FOURS);
    if first < 4 * fours {
        let mut own = Array::<Four>::new(length);
        #[unroll(in_registers)]
        for index in 0..length {
            own[index] = Four::new(0.0);
            if index * GROUP + lane < fours {
                own[index] = iterated[own_at + index * GROUP + lane];
            }
        }
        // The first 16 iterations have the finished group's vectors as pivots, and the others this group's own.
        for turn in select(group == 0, GROUP, 0)..select(CUBE_POS_X == 0, comptime!(2 * GROUP), GROUP) {
            if turn < GROUP {
                for four in range_stepped(UNIT_POS as usize, comptime!(GROUP * length), THREADS) {
                    let at = start + (group * GROUP + turn - GROUP) * fours + min(four, fours - 1);
                    pivot[four] = bases[at] * Four::new(select(four < fours, 1.0f32, 0.0f32));
                }
            } else if vector + GROUP == turn {
                #[unroll(in_registers)]
                for index in 0..length {
                    pivot[index * GROUP + lane] = own[index];
                }
            }
            sync_cube();
            let mut dot = Four::new(0.0);
            #[unroll(in_registers)]
            for index in 0..length {
                dot = fma(own[index], pivot[index * GROUP + lane], dot);
            }
            dots[UNIT_POS as usize] = lane_sum(dot);
            sync_cube();
            let mut squared_length = 1.0f32;
            if turn >= GROUP {
                squared_length = max(dot_with_pivot(&dots, turn - GROUP), 1e-30);
            }
            let keeps = Four::new(select(vector + GROUP == turn, 1.0 / f32::sqrt(squared_length), 1.0f32));
            let takes =
                Four::new(select(vector + GROUP > turn, dot_with_pivot(&dots, vector) / squared_length, 0.0f32));
            #[unroll(in_registers)]
            for index in 0..length {
                own[index] = keeps * own[index] - takes * pivot[index * GROUP + lane];
            }
            sync_cube();
        }
        #[unroll(in_registers)]
        for index in 0..length {
            if index * GROUP + lane < fours {
                if CUBE_POS_X == 0 {
                    bases[own_at + index * GROUP + lane] = own[index];
                } else {
                    iterated[own_at + index * GROUP + lane] = own[index];
                }
            }
        }
    }
}

/// A vector's dot product with the pivot.
#[cube]
fn dot_with_pivot(dots: &[f32], vector: usize) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for lane in 0..GROUP {
        sum += dots[vector * GROUP + lane];
    }
    sum
}
