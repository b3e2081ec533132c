//! The update of [`mixtrain_train::optimizer`], for all matrices at once.
//!
//! ```text
//! summed, squares  [flat], [parts] the batch's gradient, and partial sums of its squared norm
//! first, second    [flat]          the moments, laid out as the weights
//! halves           f16 [flat]      a copy of the weights, kept if the flag `rounds` is set
//! work, rotated    [2, flat]       the clipped gradient and the direction, on their way through the bases
//! covariances      [square]        for each matrix `G`, its two sides: `G Gᵀ` and then `Gᵀ G`
//! bases            [square]        laid out as the covariances
//! table            u32 [matrices]  offset, rows and columns (these in Fours), and where its two sides start
//! ```
//!
//! A thread takes a block of four rows of one Four. Dimensions are multiples of 16, so no block is partial.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::optimizer::Update;

use super::buffers::{Halves, to_halves};
use super::math::{Four, lane_sum};
use super::products;
use crate::geometry::THREADS;

const EPSILON: f32 = Update::EPSILON;
const COVARIANCE_DECAY: f32 = Update::COVARIANCE_DECAY;

/// Words of `table` for each matrix.
pub const ENTRY: usize = 5;

/// The sizes of the buffers, and the values of an [`Update`]. Every kernel of a step gets all of them.
#[derive(CubeType, CubeLaunch)]
pub struct Step {
    pub matrices: usize,
    pub flat: usize,
    pub square: usize,
    /// The factor that turns the summed gradient into a mean over rows.
    pub mean: f32,
    pub clip: f32,
    pub rate: f32,
    pub decay: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub correction1: f32,
    pub correction2: f32,
}

/// A block of one matrix. `rows`, `cols`, `row` and `col` count in fours.
#[derive(CubeType)]
pub struct Block {
    pub offset: usize,
    pub rows: usize,
    pub cols: usize,
    pub left: usize,
    pub right: usize,
    pub row: usize,
    pub col: usize,
    /// The offset of the matrix that holds the block.
    pub start: usize,
    /// That matrix's row stride, in Fours.
    pub size: usize,
    /// The offset of the block.
    pub at: usize,
}

/// The `index`th block of the weights, or with `of_sides` of the covariances and the bases.
#[cube]
pub fn block_of(table: &[u32], matrices: usize, index: usize, #[comptime] of_sides: bool) -> Block {
    let field = comptime!(if of_sides { 3usize } else { 0usize });
    let mut entry = 0usize;
    for matrix in 1..matrices {
        entry = select(table[matrix * ENTRY + field] as usize <= 4 * index, matrix * ENTRY, entry);
    }
    let offset = table[entry] as usize;
    let rows = table[entry + 1] as usize;
    let cols = table[entry + 2] as usize;
    let left = table[entry + 3] as usize;
    let right = table[entry + 4] as usize;
    let start = if comptime!(of_sides) { select(4 * index < right, left, right) } else { offset };
    let size = if comptime!(of_sides) { select(4 * index < right, rows, cols) } else { cols };
    let row = (index - start / 4) / size;
    let col = (index - start / 4) % size;
    Block { offset, rows, cols, left, right, row, col, start, size, at: start + 4 * row * size + col }
}

/// Clips the gradient `G`. The first `flat / 4` threads update the first moment, and the others add `G Gᵀ` and `Gᵀ G`
/// to the covariances.
#[cube(launch)]
pub fn observe(
    summed: &[Four],
    squares: &[Four],
    table: &[u32],
    work: &mut [Four],
    first: &mut [Four],
    covariances: &mut [Four],
    step: Step,
) {
    let flat = step.flat;
    let mut squared = Four::new(0.0);
    for group in 0..comptime!(THREADS / 4) {
        squared += squares[group];
    }
    let scale = Four::new(step.mean * min(step.clip / max(f32::sqrt(lane_sum(squared)) * step.mean, 1e-30), 1.0));
    if ABSOLUTE_POS < flat / 4 {
        for at in range_stepped(ABSOLUTE_POS, flat, flat / 4) {
            let gradient = summed[at] * scale;
            let moment = Four::new(step.beta1) * first[at] + Four::new(1.0 - step.beta1) * gradient;
            first[at] = moment;
            work[at] = gradient;
            work[flat + at] = moment / Four::new(step.correction1);
        }
    } else if ABSOLUTE_POS < (flat + step.square) / 4 {
        let own = block_of(table, step.matrices, ABSOLUTE_POS - flat / 4, true);
        if own.at < own.right {
            let a = own.offset + 4 * own.row * own.cols;
            let b = own.offset + 4 * own.col * own.cols;
            let block = products::by_transposed(summed, a, summed, b, own.cols);
            add_to_covariance(covariances, own.at, own.rows, &block, scale);
        } else {
            let mut block = products::zeros();
            let a = own.offset + own.row;
            let b = own.offset + own.col;
            products::add_transposed(&mut block, summed, a, own.cols, summed, b, own.cols, 4 * own.rows);
            add_to_covariance(covariances, own.at, own.cols, &block, scale);
        }
    }
}

#[cube]
fn add_to_covariance(covariances: &mut [Four], at: usize, stride: usize, block: &Array<Four>, scale: Four) {
    #[unroll]
    for row in 0..4usize {
        covariances[at + row * stride] =
            covariances[at + row * stride] * Four::new(COVARIANCE_DECAY) + block[row] * scale * scale;
    }
}

/// Updates the second moment, and divides the direction by its square root.
#[cube]
fn normalised(second: &mut [Four], at: usize, gradient: Four, direction: Four, step: &Step) -> Four {
    let moment = Four::new(step.beta2) * second[at] + Four::new(1.0 - step.beta2) * gradient * gradient;
    second[at] = moment;
    direction / (Four::sqrt(moment / Four::new(step.correction2)) + Four::new(EPSILON))
}

#[cube]
fn apply(weights: &mut [Four], halves: &mut [Halves], at: usize, delta: Four, step: &Step, #[comptime] rounds: bool) {
    let weight = weights[at];
    let moved = weight - Four::new(step.rate) * (delta + Four::new(step.decay) * weight);
    weights[at] = moved;
    if rounds {
        halves[at] = to_halves(moved);
    }
}

/// The rest of AdamW's update.
#[cube(launch)]
pub fn descend(
    work: &[Four],
    halves: &mut [Halves],
    second: &mut [Four],
    weights: &mut [Four],
    step: Step,
    #[comptime] rounds: bool,
) {
    if ABSOLUTE_POS < step.flat {
        let direction = normalised(second, ABSOLUTE_POS, work[ABSOLUTE_POS], work[step.flat + ABSOLUTE_POS], &step);
        apply(weights, halves, ABSOLUTE_POS, direction, &step, rounds);
    }
}

/// Rotates the rows of the gradient and of the direction into their basis.
#[cube(launch)]
pub fn rotate_rows(work: &[Four], bases: &[Four], table: &[u32], rotated: &mut [Four], matrices: usize, flat: usize) {
    if ABSOLUTE_POS < flat / 2 {
        let own = block_of(table, matrices, ABSOLUTE_POS % (flat / 4), false);
        let copy = ABSOLUTE_POS / (flat / 4) * flat;
        let a = own.left + 4 * own.row * own.rows;
        let b = copy + own.offset + own.col;
        let block = products::plain(bases, a, work, b, own.cols, own.rows);
        products::store(&block, rotated, copy + own.at, own.cols);
    }
}

/// Rotates their columns too, and leaves Adam's direction in the first half of `work`.
#[cube(launch)]
pub fn rotate_cols(
    rotated: &[Four],
    bases: &[Four],
    table: &[u32],
    work: &mut [Four],
    second: &mut [Four],
    step: Step,
) {
    if ABSOLUTE_POS < step.flat / 4 {
        let own = block_of(table, step.matrices, ABSOLUTE_POS, false);
        let a = own.at - own.col;
        let b = own.right + 4 * own.col * own.cols;
        let gradient = products::by_transposed(rotated, a, bases, b, own.cols);
        let direction = products::by_transposed(rotated, step.flat + a, bases, b, own.cols);
        #[unroll]
        for row in 0..4usize {
            let at = own.at + row * own.cols;
            work[at] = normalised(second, at, gradient[row], direction[row], &step);
        }
    }
}

/// Rotates that direction's rows back.
#[cube(launch)]
pub fn unrotate_rows(work: &[Four], bases: &[Four], table: &[u32], rotated: &mut [Four], matrices: usize, flat: usize) {
    if ABSOLUTE_POS < flat / 4 {
        let own = block_of(table, matrices, ABSOLUTE_POS, false);
        let mut block = products::zeros();
        let a = own.left + own.row;
        let b = own.offset + own.col;
        products::add_transposed(&mut block, bases, a, own.rows, work, b, own.cols, 4 * own.rows);
        products::store(&block, rotated, own.at, own.cols);
    }
}

/// Rotates its columns back, and moves the weights along it.
#[cube(launch)]
pub fn unrotate_cols(
    rotated: &[Four],
    bases: &[Four],
    table: &[u32],
    halves: &mut [Halves],
    weights: &mut [Four],
    step: Step,
    #[comptime] rounds: bool,
) {
    if ABSOLUTE_POS < step.flat / 4 {
        let own = block_of(table, step.matrices, ABSOLUTE_POS, false);
        let a = own.at - own.col;
        let b = own.right + own.col;
        let direction = products::plain(rotated, a, bases, b, own.cols, own.cols);
        #[unroll]
        for row in 0..4usize {
            apply(weights, halves, own.at + row * own.cols, direction[row], &step, rounds);
        }
    }
}
