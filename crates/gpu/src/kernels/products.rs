//! A thread's block of a matrix product.
//!
//! ```text
//! a, b    row-major; each comes with the place where the block's part of it starts, and its stride
//! block   four rows of one Four, in registers
//! ```
//!
//! A thread's neighbours share most of its loads, through the cache or workgroup memory, so there are no barriers.

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::math::Four;

#[cube]
pub fn zeros() -> Array<Four> {
    let mut block = Array::<Four>::new(4usize);
    #[unroll]
    for row in 0..4usize {
        block[row] = Four::new(0.0);
    }
    block
}

/// `a b`, over `inner` Fours of `a`'s rows.
#[cube]
pub fn plain(
    a: &[Four],
    a_at: usize,
    a_stride: usize,
    b: &[Four],
    b_at: usize,
    b_stride: usize,
    inner: usize,
) -> Array<Four> {
    let mut block = zeros();
    for step in 0..inner {
        let at = b_at + 4 * step * b_stride;
        let b0 = b[at];
        let b1 = b[at + b_stride];
        let b2 = b[at + 2 * b_stride];
        let b3 = b[at + 3 * b_stride];
        #[unroll]
        for row in 0..4usize {
            block[row] = combined(a[a_at + row * a_stride + step], b0, b1, b2, b3, block[row]);
        }
    }
    block
}

/// `a bᵀ`, over `inner` Fours of the rows of both.
#[cube]
pub fn by_transposed(
    a: &[Four],
    a_at: usize,
    a_stride: usize,
    b: &[Four],
    b_at: usize,
    b_stride: usize,
    inner: usize,
) -> Array<Four> {
    let mut block = zeros();
    for step in 0..inner {
        let at = b_at + step;
        let b0 = b[at];
        let b1 = b[at + b_stride];
        let b2 = b[at + 2 * b_stride];
        let b3 = b[at + 3 * b_stride];
        let c0 = column(b0, b1, b2, b3, 0usize);
        let c1 = column(b0, b1, b2, b3, 1usize);
        let c2 = column(b0, b1, b2, b3, 2usize);
        let c3 = column(b0, b1, b2, b3, 3usize);
        #[unroll]
        for row in 0..4usize {
            block[row] = combined(a[a_at + row * a_stride + step], c0, c1, c2, c3, block[row]);
        }
    }
    block
}

/// Adds `aᵀ b`, over `rows` rows of both, to a block of four rows. `rows` is a multiple of four.
#[cube]
pub fn add_transposed(
    block: &mut Array<Four>,
    a: &[Four],
    a_at: usize,
    a_stride: usize,
    b: &[Four],
    b_at: usize,
    b_stride: usize,
    rows: usize,
) {
    for first in range_stepped(0, rows, 4usize) {
        #[unroll]
        for next in 0..4usize {
            let left = a[a_at + (first + next) * a_stride];
            let right = b[b_at + (first + next) * b_stride];
            #[unroll]
            for lane in 0..4usize {
                block[lane] = fma(Four::new(left.extract(lane)), right, block[lane]);
            }
        }
    }
}

#[cube]
pub fn store(block: &Array<Four>, out: &mut [Four], at: usize, stride: usize) {
    #[unroll]
    for row in 0..4usize {
        out[at + row * stride] = block[row];
    }
}

/// `sum`, and four rows weighted by the lanes of `x`.
#[cube]
pub fn combined(x: Four, b0: Four, b1: Four, b2: Four, b3: Four, sum: Four) -> Four {
    let pair = fma(Four::new(x.extract(1usize)), b1, fma(Four::new(x.extract(0usize)), b0, sum));
    fma(Four::new(x.extract(3usize)), b3, fma(Four::new(x.extract(2usize)), b2, pair))
}

/// A column of four rows.
#[cube]
pub fn column(b0: Four, b1: Four, b2: Four, b3: Four, #[comptime] lane: usize) -> Four {
    let mut column = Four::new(b0.extract(lane));
    column.insert(1usize, b1.extract(lane));
    column.insert(2usize, b2.extract(lane));
    column.insert(3usize, b3.extract(lane));
    column
}
