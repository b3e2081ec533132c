//! The optimiser's matrix products. A workgroup takes a **band** of four rows of a result, a span of 16 Fours at a time.
//!
//! ```text
//! device      bands   u32 [bands, 6]      a `Band` for each four rows of each matrix, and then for each four columns
//! workgroup   sums    f32 [16, 4, span]   the share of each of 16 slices of the inner dimension
//! ```
//!
//! The matrices are small, so a product lasts as long as one thread's chain of loads. Slices make that 16 times shorter.

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::math::Four;
use super::products::{self, add_product, square};
use crate::geometry::THREADS;

/// The words of a band in its table.
pub const BAND_WORDS: usize = 6;
/// The Fours of a span.
pub const SPAN: usize = 16;
/// The Fours of `sums`.
pub const SUMS: usize = 4 * THREADS;
const SLICES: usize = THREADS / SPAN;

/// A matrix of weights, and one band of it or of one of its sides. All of these count Fours, or fours of rows.
#[derive(CubeType)]
pub struct Band {
    pub offset: usize,
    pub rows: usize,
    pub cols: usize,
    /// Where the matrix's two sides start among the covariances and the bases.
    pub left: usize,
    pub right: usize,
    /// The band's number in its matrix or its side.
    pub number: usize,
}

#[cube]
pub fn band(bands: &[u32], index: usize) -> Band {
    let at = index * BAND_WORDS;
    Band {
        offset: bands[at] as usize,
        rows: bands[at + 1] as usize,
        cols: bands[at + 2] as usize,
        left: bands[at + 3] as usize,
        right: bands[at + 4] as usize,
        number: bands[at + 5] as usize,
    }
}

/// A band of `A B`. Both are stored by rows, and either may be stored as its transpose.
#[derive(CubeType)]
pub struct Factors {
    /// Where the band's part of `A` starts, and the stride of what is stored.
    pub a_at: usize,
    pub a_stride: usize,
    pub b_at: usize,
    /// The Fours in a row of `A`, and in a row of the result.
    pub inner: usize,
    pub outer: usize,
}

/// Whether this thread gets a Four of the span from `first` on.
#[cube]
pub fn has_result(first: usize, outer: usize) -> bool {
    (UNIT_POS as usize) < comptime!(4 * SPAN) && first + UNIT_POS as usize % SPAN < outer
}

/// The place of that Four in its band.
#[cube]
pub fn result_at(first: usize, outer: usize) -> usize {
    UNIT_POS as usize / SPAN * outer + first + UNIT_POS as usize % SPAN
}

/// The whole workgroup multiplies the span from `first` on, and each thread that [`has_result`] returns its Four.
#[cube]
pub fn multiply(
    sums: &mut [Four],
    a: &[Four],
    b: &[Four],
    factors: &Factors,
    first: usize,
    #[comptime] is_a_transposed: bool,
    #[comptime] is_b_transposed: bool,
) -> Four {
    let slice = UNIT_POS as usize / SPAN;
    let four = first + UNIT_POS as usize % SPAN;
    let mut block = products::zeros();
    if four < factors.outer {
        for step in range_stepped(slice, factors.inner, SLICES) {
            let a_step = if comptime!(is_a_transposed) { 4 * step * factors.a_stride } else { step };
            let left = square(a, factors.a_at + a_step, factors.a_stride, is_a_transposed);
            let right = if comptime!(is_b_transposed) {
                square(b, factors.b_at + 4 * four * factors.inner + step, factors.inner, true)
            } else {
                square(b, factors.b_at + 4 * step * factors.outer + four, factors.outer, false)
            };
            add_product(&mut block, &left, &right);
        }
    }
    products::store(&block, sums, slice * comptime!(4 * SPAN) + UNIT_POS as usize % SPAN, SPAN);
    sync_cube();
    let mut total = Four::new(0.0);
    if has_result(first, factors.outer) {
        #[unroll]
        for other in 0..SLICES {
            total += sums[comptime!(other * 4 * SPAN) + UNIT_POS as usize];
        }
    }
    sync_cube();
    total
}
