//! The update of [`mixtrain_train::optimizer`], for all matrices at once.
//!
//! ```text
//! first, second    [flat]          the moments, laid out as the weights
//! halves           f16 [flat]      the weights rounded, kept up with them if `rounds`
//! work, rotated    [2, flat]       the clipped gradient and the direction, on their way through the bases
//! covariances      [square]        for each matrix, its rows' side and then its columns'
//! bases            [square]        laid out as the covariances
//! table            u32 [matrices]  offset, rows and columns (these in Fours), and where its two sides start
//! ```
//!
//! A thread takes a block of four rows of one Four. Sides are multiples of 16, so no block is partial.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::optimizer::Update;

use super::buffers::{Halves, halved};
use super::math::{Four, total};
use super::products;
use crate::geometry::THREADS;

const EPSILON: f32 = Update::EPSILON;
const COVARIANCE_DECAY: f32 = Update::COVARIANCE_DECAY;

/// Words of `table` for each matrix.
pub const ENTRY: usize = 5;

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
    /// Where the block itself starts.
    pub at: usize,
}

/// The entry of the last matrix whose `field` is at most `at`.
#[cube]
fn entry_of(table: &[u32], matrices: usize, field: usize, at: usize) -> usize {
    let mut entry = 0usize;
    for matrix in 1..matrices {
        entry = select(table[matrix * ENTRY + field] as usize <= at, matrix * ENTRY, entry);
    }
    entry
}

/// The `index`th block of the weights.
#[cube]
fn block_of(table: &[u32], matrices: usize, index: usize) -> Block {
    let entry = entry_of(table, matrices, 0, 4 * index);
    let offset = table[entry] as usize;
    let rows = table[entry + 1] as usize;
    let cols = table[entry + 2] as usize;
    let row = (index - offset / 4) / cols;
    let col = (index - offset / 4) % cols;
    let left = table[entry + 3] as usize;
    let right = table[entry + 4] as usize;
    Block { offset, rows, cols, left, right, row, col, at: offset + 4 * row * cols + col }
}

/// The `index`th block of the sides. All but `row`, `col` and `at` describe the matrix whose side it is.
#[cube]
pub fn side_block_of(table: &[u32], matrices: usize, index: usize) -> Block {
    let entry = entry_of(table, matrices, 3, 4 * index);
    let offset = table[entry] as usize;
    let rows = table[entry + 1] as usize;
    let cols = table[entry + 2] as usize;
    let left = table[entry + 3] as usize;
    let right = table[entry + 4] as usize;
    let start = select(4 * index < right, left, right);
    let size = select(4 * index < right, rows, cols);
    let row = (index - start / 4) / size;
    let col = (index - start / 4) % size;
    Block { offset, rows, cols, left, right, row, col, at: start + 4 * row * size + col }
}

/// Clips the gradient `G`. The first `flat / 4` threads take it into the first moment, and the others take `G Gᵀ`
/// and `Gᵀ G` into the covariances.
#[cube(launch)]
pub fn observe(
    summed: &[Four],
    squares: &[Four],
    table: &[u32],
    work: &mut [Four],
    first: &mut [Four],
    covariances: &mut [Four],
    matrices: usize,
    flat: usize,
    square: usize,
    mean: f32,
    clip: f32,
    beta: f32,
    correction: f32,
) {
    let mut squared = Four::new(0.0);
    for group in 0..comptime!(THREADS / 4) {
        squared += squares[group];
    }
    let scale = Four::new(mean * min(clip / max(f32::sqrt(total(squared)) * mean, 1e-30), 1.0));
    if ABSOLUTE_POS < flat / 4 {
        for at in range_stepped(ABSOLUTE_POS, flat, flat / 4) {
            let gradient = summed[at] * scale;
            let moment = Four::new(beta) * first[at] + Four::new(1.0 - beta) * gradient;
            first[at] = moment;
            work[at] = gradient;
            work[flat + at] = moment / Four::new(correction);
        }
    } else if ABSOLUTE_POS < (flat + square) / 4 {
        let own = side_block_of(table, matrices, ABSOLUTE_POS - flat / 4);
        if own.at < own.right {
            let a = own.offset + 4 * own.row * own.cols;
            let b = own.offset + 4 * own.col * own.cols;
            let block = products::by_transposed(summed, a, own.cols, summed, b, own.cols, own.cols);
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

/// Takes the gradient into the second moment, and divides the direction by its root.
#[cube]
fn normalised(second: &mut [Four], at: usize, gradient: Four, direction: Four, beta: f32, correction: f32) -> Four {
    let moment = Four::new(beta) * second[at] + Four::new(1.0 - beta) * gradient * gradient;
    second[at] = moment;
    direction / (Four::sqrt(moment / Four::new(correction)) + Four::new(EPSILON))
}

#[cube]
fn step(
    weights: &mut [Four],
    halves: &mut [Halves],
    at: usize,
    direction: Four,
    rate: f32,
    decay: f32,
    #[comptime] rounds: bool,
) {
    let weight = weights[at];
    let moved = weight - Four::new(rate) * (direction + Four::new(decay) * weight);
    weights[at] = moved;
    if rounds {
        halves[at] = halved(moved);
    }
}

/// The rest of AdamW's update.
#[cube(launch)]
pub fn descend(
    work: &[Four],
    halves: &mut [Halves],
    second: &mut [Four],
    weights: &mut [Four],
    flat: usize,
    beta: f32,
    correction: f32,
    rate: f32,
    decay: f32,
    #[comptime] rounds: bool,
) {
    if ABSOLUTE_POS < flat {
        let direction =
            normalised(second, ABSOLUTE_POS, work[ABSOLUTE_POS], work[flat + ABSOLUTE_POS], beta, correction);
        step(weights, halves, ABSOLUTE_POS, direction, rate, decay, rounds);
    }
}

/// Rotates the rows of the gradient and of the direction into their basis.
#[cube(launch)]
pub fn rotate_rows(work: &[Four], bases: &[Four], table: &[u32], rotated: &mut [Four], matrices: usize, flat: usize) {
    if ABSOLUTE_POS < flat / 2 {
        let own = block_of(table, matrices, ABSOLUTE_POS % (flat / 4));
        let copy = ABSOLUTE_POS / (flat / 4) * flat;
        let a = own.left + 4 * own.row * own.rows;
        let b = copy + own.offset + own.col;
        let block = products::plain(bases, a, own.rows, work, b, own.cols, own.rows);
        products::store(&block, rotated, copy + own.at, own.cols);
    }
}

/// Rotates their columns too, and leaves Adam's direction in the first half of `work`.
#[cube(launch)]
pub fn rotate_columns(
    rotated: &[Four],
    bases: &[Four],
    table: &[u32],
    work: &mut [Four],
    second: &mut [Four],
    matrices: usize,
    flat: usize,
    beta: f32,
    correction: f32,
) {
    if ABSOLUTE_POS < flat / 4 {
        let own = block_of(table, matrices, ABSOLUTE_POS);
        let a = own.at - own.col;
        let b = own.right + 4 * own.col * own.cols;
        let gradient = products::by_transposed(rotated, a, own.cols, bases, b, own.cols, own.cols);
        let direction = products::by_transposed(rotated, flat + a, own.cols, bases, b, own.cols, own.cols);
        #[unroll]
        for row in 0..4usize {
            let at = own.at + row * own.cols;
            work[at] = normalised(second, at, gradient[row], direction[row], beta, correction);
        }
    }
}

/// Rotates that direction's rows back.
#[cube(launch)]
pub fn unrotate_rows(work: &[Four], bases: &[Four], table: &[u32], rotated: &mut [Four], matrices: usize, flat: usize) {
    if ABSOLUTE_POS < flat / 4 {
        let own = block_of(table, matrices, ABSOLUTE_POS);
        let mut block = products::zeros();
        let a = own.left + own.row;
        let b = own.offset + own.col;
        products::add_transposed(&mut block, bases, a, own.rows, work, b, own.cols, 4 * own.rows);
        products::store(&block, rotated, own.at, own.cols);
    }
}

/// Rotates its columns back, and moves the weights along it.
#[cube(launch)]
pub fn unrotate_columns(
    rotated: &[Four],
    bases: &[Four],
    table: &[u32],
    halves: &mut [Halves],
    weights: &mut [Four],
    matrices: usize,
    flat: usize,
    rate: f32,
    decay: f32,
    #[comptime] rounds: bool,
) {
    if ABSOLUTE_POS < flat / 4 {
        let own = block_of(table, matrices, ABSOLUTE_POS);
        let a = own.at - own.col;
        let b = own.right + own.col;
        let direction = products::plain(rotated, a, own.cols, bases, b, own.cols, own.cols);
        #[unroll]
        for row in 0..4usize {
            step(weights, halves, own.at + row * own.cols, direction[row], rate, decay, rounds);
        }
    }
}
