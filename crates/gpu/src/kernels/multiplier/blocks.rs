//! Products in f32, for any adapter: a thread takes four rows of one Four.
//!
//! ```text
//! panel       f32 [16 Fours, 64 rows]   the staged strips, so that neighbouring threads read neighbouring rows
//! registers   f32 [4, Four]             rows that are 16 apart
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::tile::TILE_ROWS;

use super::{Multiplier, Span, WeightBlock, weight_at};
use crate::geometry::{Fragment, PANEL_STRIPS, Product, QUARTERS, STRIP, STRIP_COLUMNS};
use crate::kernels::math::Four;
use crate::kernels::products::{self, add_transposed};
use crate::kernels::strips::{own_quarter, own_row};

/// The threads along each side of a block of 64 by 64.
const SIDE: usize = 16;

pub struct Blocks;

/// Where the `four`th Four of a tile's first row lies, counted from a strip's start.
#[cube]
fn four_at(four: usize) -> usize {
    four / QUARTERS * STRIP + four % QUARTERS
}

#[cube]
impl Multiplier for Blocks {
    type Element = f32;
    type Sums = Array<Four>;

    fn zeros(#[comptime] _fragment: Option<Fragment>) -> Array<Four> {
        products::zeros()
    }

    fn stage(panel: &mut [Four], _staged: &mut [Four], strip: usize, values: Four) {
        panel[(strip * QUARTERS + own_quarter()) * TILE_ROWS + own_row()] = values;
    }

    fn accumulate(
        sums: &mut Array<Four>,
        panel: &[Four],
        _staged: &[Four],
        weights: &[Four],
        inner: &Span,
        outer: &Span,
        #[comptime] product: Product,
        #[comptime] _fragment: Option<Fragment>,
    ) {
        let row = UNIT_POS as usize % SIDE;
        let four = UNIT_POS as usize / SIDE;
        if four < outer.count * QUARTERS {
            for step in 0..inner.count * QUARTERS {
                let at =
                    weight_at(inner.first * STRIP_COLUMNS + 4 * step, outer.first * STRIP_COLUMNS + 4 * four, product);
                let right = products::square(weights, at, product.stride, product.is_transposed);
                #[unroll]
                for index in 0..4usize {
                    let values = panel[step * TILE_ROWS + row + comptime!(index * SIDE)];
                    sums[index] = products::mul_add(values, &right, sums[index]);
                }
            }
        }
    }

    fn store(sums: &Array<Four>, panel: &mut [Four], _strips: usize, #[comptime] _fragment: Option<Fragment>) {
        let at = four_at(UNIT_POS as usize / SIDE) + UNIT_POS as usize % SIDE * QUARTERS;
        products::store(sums, panel, at, comptime!(SIDE * QUARTERS));
    }

    fn weight_gradient(
        activations: &[Four],
        partials: &mut [Four],
        block: &WeightBlock,
        #[comptime] _fragment: Option<Fragment>,
    ) {
        let input = UNIT_POS as usize / SIDE;
        let output = UNIT_POS as usize % SIDE;
        if input < block.inputs.count * QUARTERS && output < block.sums.count * QUARTERS {
            let mut sums = products::zeros();
            for tile in block.tiles.first..block.tiles.first + block.tiles.count {
                let left = tile * block.tile_fours + block.inputs.first * STRIP + four_at(input);
                let right = tile * block.tile_fours + block.sums.first * STRIP + four_at(output);
                add_transposed(&mut sums, activations, left, QUARTERS, activations, right, QUARTERS, TILE_ROWS);
            }
            products::store(&sums, partials, block.at + 4 * input * block.stride + output, block.stride);
        }
    }

    fn spin(panel: &mut [Four], turns: usize, #[comptime] _fragment: Option<Fragment>) {
        let factor = Four::new(0.5 / turns as f32);
        let mut sums = Array::<Four>::new(4usize);
        #[unroll]
        for index in 0..4usize {
            // The compiler would merge sums that started from the same value.
            let mut start = Four::new(0.0);
            #[unroll]
            for lane in 0..4usize {
                start.insert(lane, (UNIT_POS as usize + comptime!(4 * index + lane)) as f32);
            }
            sums[index] = start;
        }
        for _turn in 0..turns {
            #[unroll]
            for step in 0..comptime!(4 * PANEL_STRIPS * STRIP_COLUMNS) {
                let index = comptime!(step % 4);
                sums[index] = fma(sums[index], factor, factor);
            }
        }
        panel[UNIT_POS as usize] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}
