//! A thread's block of a matrix product.
//!
//! ```text
//! a, b    row-major; each comes with the place where the block's part of it starts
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

/// Four by four values of an operand.
#[derive(CubeType)]
pub struct Square {
    row0: Four,
    row1: Four,
    row2: Four,
    row3: Four,
}

#[cube]
pub fn square(b: &[Four], at: usize, stride: usize, #[comptime] is_transposed: bool) -> Square {
    let rows = Square { row0: b[at], row1: b[at + stride], row2: b[at + 2 * stride], row3: b[at + 3 * stride] };
    if comptime!(is_transposed) { transposed(&rows) } else { rows }
}

#[cube]
fn transposed(b: &Square) -> Square {
    Square { row0: column(b, 0usize), row1: column(b, 1usize), row2: column(b, 2usize), row3: column(b, 3usize) }
}

#[cube]
fn column(b: &Square, #[comptime] lane: usize) -> Four {
    let mut column = Four::new(b.row0.extract(lane));
    column.insert(1usize, b.row1.extract(lane));
    column.insert(2usize, b.row2.extract(lane));
    column.insert(3usize, b.row3.extract(lane));
    column
}

/// `sum + x b`, for a row `x`.
#[cube]
pub fn mul_add(x: Four, b: &Square, sum: Four) -> Four {
    let pair = fma(Four::new(x.extract(1usize)), b.row1, fma(Four::new(x.extract(0usize)), b.row0, sum));
    fma(Four::new(x.extract(3usize)), b.row3, fma(Four::new(x.extract(2usize)), b.row2, pair))
}

/// Adds `a b` to a block.
#[cube]
pub fn add_product(block: &mut Array<Four>, a: &Square, b: &Square) {
    block[0] = mul_add(a.row0, b, block[0]);
    block[1] = mul_add(a.row1, b, block[1]);
    block[2] = mul_add(a.row2, b, block[2]);
    block[3] = mul_add(a.row3, b, block[3]);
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
