//! The optimiser of `mixtrain-simd`, for all layers at once.
//!
//! ```text
//! state   first moment | second moment | gradient | direction | two scratch copies    `flat` floats each
//! sides   spreads | bases | scratch                                                   `square` floats each
//! table   for each layer: offset, rows, cols, and where its two matrices start in `sides`
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::layout::LANES;
use mixtrain_simd::Update;

use super::THREADS;

const EPSILON: f32 = Update::EPSILON;
const SPREAD_DECAY: f32 = Update::SPREAD_DECAY;
const DAMPING: f32 = Update::DAMPING;

/// Words of `table` for each layer.
pub const ENTRY: usize = 5;
pub const GRADIENT: usize = 2;
pub const DIRECTION: usize = 3;
pub const SCRATCH: usize = 4;

/// What the optimiser's kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OptimizerShape {
    pub flat: usize,
    pub square: usize,
    pub layers: usize,
    /// The longest side of any layer.
    pub longest: usize,
}

/// The entry of the last layer whose `field` is at most `at`.
#[cube]
fn entry_of(table: &[u32], field: usize, at: usize, #[comptime] shape: OptimizerShape) -> usize {
    let mut entry = 0usize;
    for layer in 1..shape.layers {
        entry = select(table[layer * ENTRY + field] as usize <= at, layer * ENTRY, entry);
    }
    entry
}

/// The inner product of two strided runs, whose length is a multiple of `LANES`.
#[cube]
fn strided_dot(a: &[f32], a_at: usize, a_step: usize, b: &[f32], b_at: usize, b_step: usize, length: usize) -> f32 {
    let mut sum = 0.0f32;
    for start in range_stepped(0, length, LANES) {
        #[unroll]
        for lane in 0..LANES {
            sum += a[a_at + (start + lane) * a_step] * b[b_at + (start + lane) * b_step];
        }
    }
    sum
}

/// Clips the gradient, and takes it into the first moment.
#[cube(launch)]
pub fn moments(
    summed: &[f32],
    squares: &[f32],
    state: &mut [f32],
    scale: f32,
    clip: f32,
    beta: f32,
    correction: f32,
    #[comptime] flat: usize,
) {
    let mut square = 0.0f32;
    for group in 0..comptime!(flat / THREADS) {
        square += squares[group];
    }
    let gradient = summed[ABSOLUTE_POS] * scale * (clip / max(f32::sqrt(square) * scale, clip));
    let first = beta * state[ABSOLUTE_POS] + (1.0 - beta) * gradient;
    state[ABSOLUTE_POS] = first;
    state[comptime!(GRADIENT * flat) + ABSOLUTE_POS] = gradient;
    state[comptime!(DIRECTION * flat) + ABSOLUTE_POS] = first / correction;
}

/// Takes the gradient into the second moment, and divides the direction by its root.
#[cube(launch)]
pub fn normalise(state: &mut [f32], beta: f32, correction: f32, #[comptime] flat: usize) {
    let gradient = state[comptime!(GRADIENT * flat) + ABSOLUTE_POS];
    let second = beta * state[flat + ABSOLUTE_POS] + (1.0 - beta) * gradient * gradient;
    state[flat + ABSOLUTE_POS] = second;
    state[comptime!(DIRECTION * flat) + ABSOLUTE_POS] /= f32::sqrt(second / correction) + EPSILON;
}

/// This thread's value with the rows (`left`) or columns of the copies at `from` turned into their basis, or `back`.
#[cube]
fn turned(
    state: &[f32],
    sides: &[f32],
    table: &[u32],
    from: usize,
    left: u32,
    back: u32,
    #[comptime] shape: OptimizerShape,
) -> f32 {
    let at = ABSOLUTE_POS % shape.flat;
    let entry = entry_of(table, 0, at, shape);
    let (offset, rows, cols) = (table[entry] as usize, table[entry + 1] as usize, table[entry + 2] as usize);
    let (row, col) = ((at - offset) / cols, (at - offset) % cols);
    let size = select(left == 1, rows, cols);
    let basis = shape.square
        + table[entry + 4 - left as usize] as usize
        + select(left == 1, row, col) * select(back == 1, 1, size);
    let values = from * shape.flat + ABSOLUTE_POS - select(left == 1, row * cols, col);
    strided_dot(sides, basis, select(back == 1, size, 1), state, values, select(left == 1, cols, 1), size)
}

/// Turns one side of some copies of the weights' shape, from one place in `state` to another.
#[cube(launch)]
pub fn rotate(
    state: &mut [f32],
    sides: &[f32],
    table: &[u32],
    from: usize,
    to: usize,
    left: u32,
    back: u32,
    #[comptime] shape: OptimizerShape,
) {
    let value = turned(&*state, sides, table, from, left, back, shape);
    state[to * shape.flat + ABSOLUTE_POS] = value;
}

/// Moves the weights along the direction.
#[cube(launch)]
pub fn descend(state: &[f32], weights: &mut [f32], rate: f32, decay: f32, #[comptime] flat: usize) {
    weights[ABSOLUTE_POS] -= rate * (state[comptime!(DIRECTION * flat) + ABSOLUTE_POS] + decay * weights[ABSOLUTE_POS]);
}

/// Moves the weights along a direction in the scratch whose columns are still to be turned back.
#[cube(launch)]
pub fn turn_and_descend(
    state: &[f32],
    sides: &[f32],
    table: &[u32],
    weights: &mut [f32],
    rate: f32,
    decay: f32,
    #[comptime] shape: OptimizerShape,
) {
    let direction = turned(state, sides, table, SCRATCH, 0u32, 1u32, shape);
    weights[ABSOLUTE_POS] -= rate * (direction + decay * weights[ABSOLUTE_POS]);
}

/// Takes `G Gᵀ` and `Gᵀ G` into the spreads.
#[cube(launch)]
pub fn observe(state: &[f32], sides: &mut [f32], table: &[u32], #[comptime] shape: OptimizerShape) {
    let entry = entry_of(table, 3, ABSOLUTE_POS, shape);
    let (rows, cols) = (table[entry + 1] as usize, table[entry + 2] as usize);
    let left = ABSOLUTE_POS < table[entry + 4] as usize;
    let at = ABSOLUTE_POS - select(left, table[entry + 3], table[entry + 4]) as usize;
    let (size, apart, step) = (select(left, rows, cols), select(left, cols, 1), select(left, 1, cols));
    let gradient = comptime!(GRADIENT * shape.flat) + table[entry] as usize;
    let sum = strided_dot(
        state,
        gradient + at / size * apart,
        step,
        state,
        gradient + at % size * apart,
        step,
        select(left, cols, rows),
    );
    sides[ABSOLUTE_POS] = sides[ABSOLUTE_POS] * SPREAD_DECAY + sum;
}

/// Multiplies each basis by its spread. The scratch holds the vectors as columns, so that the
/// threads of `orthonormalise` read neighbouring floats.
#[cube(launch)]
pub fn iterate(sides: &mut [f32], table: &[u32], #[comptime] shape: OptimizerShape) {
    let entry = entry_of(table, 3, ABSOLUTE_POS, shape);
    let side = select(ABSOLUTE_POS < table[entry + 4] as usize, 0usize, 1usize);
    let (size, start) = (table[entry + 1 + side] as usize, table[entry + 3 + side] as usize);
    let (element, vector) = ((ABSOLUTE_POS - start) / size, (ABSOLUTE_POS - start) % size);
    let mut trace = 0.0f32;
    for at in 0..size {
        trace += sides[start + at * (size + 1)];
    }
    let basis = shape.square + start + vector * size;
    let pulled = strided_dot(&*sides, basis, 1, &*sides, start + element, size, size) / max(trace, 1e-30);
    sides[comptime!(2 * shape.square) + ABSOLUTE_POS] = pulled + sides[basis + element] * DAMPING;
}

/// Modified Gram-Schmidt from the scratch into the bases: a workgroup to a basis, a thread to a vector.
#[cube(launch)]
pub fn orthonormalise(sides: &mut [f32], table: &[u32], #[comptime] shape: OptimizerShape) {
    let entry = CUBE_POS / 2 * ENTRY + CUBE_POS % 2;
    let (size, start) = (table[entry + 1] as usize, table[entry + 3] as usize);
    let scratch = comptime!(2 * shape.square) + start;
    for pivot in 0..shape.longest {
        if pivot < size {
            let square = max(strided_dot(&*sides, scratch + pivot, size, &*sides, scratch + pivot, size, size), 1e-30);
            for own in range_stepped(UNIT_POS as usize, size, THREADS) {
                sides[shape.square + start + pivot * size + own] =
                    sides[scratch + own * size + pivot] / f32::sqrt(square);
                if own > pivot {
                    let share =
                        strided_dot(&*sides, scratch + pivot, size, &*sides, scratch + own, size, size) / square;
                    for first in range_stepped(0, size, LANES) {
                        #[unroll]
                        for lane in 0..LANES {
                            let at = scratch + (first + lane) * size;
                            sides[at + own] -= share * sides[at + pivot];
                        }
                    }
                }
            }
        }
        sync_storage();
    }
}
