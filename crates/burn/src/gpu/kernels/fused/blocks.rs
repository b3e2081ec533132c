//! The fused kernel's products in f32, a block to a thread.
//!
//! ```text
//! registers   gradient   f32 [blocks, 4, 4]   a stage's blocks of 4 by 4 weights are dealt to the threads in turn
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::{Multiplier, Plan, Stage};
use crate::gpu::kernels::math::{Four, THREADS};
use crate::gpu::kernels::products;
use crate::gpu::kernels::sites::Map;

pub struct Blocks;

/// The blocks of a matrix's gradient that a thread holds.
pub fn held(map: Map) -> usize {
    (map.inputs * map.outputs).div_ceil(THREADS)
}

/// Rows of a thread's block in a product `cols` wide. Higher blocks share more loads, and leave more threads idle.
pub fn height(slice: usize, cols: usize) -> usize {
    match slice * cols {
        fours if fours >= 2 * THREADS => 4,
        fours if fours > THREADS / 2 => 2,
        _ => 1,
    }
}

#[cube]
impl Multiplier for Blocks {
    type Element = f32;
    type Gradient = Array<Four>;

    fn zeros(#[comptime] plan: Plan) -> Array<Four> {
        products::zeros(comptime!(4 * plan.blocks))
    }

    fn add_up(weights: &[Four], space: &mut [Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        let (map, site, height) = comptime!((stage.map, stage.site, height(plan.slice, stage.map.outputs)));
        for task in range_stepped(UNIT_POS as usize, comptime!(plan.slice / height * map.outputs), THREADS) {
            let (row, col) = (task / map.outputs * height, task % map.outputs);
            let (a, b) = (stage.below + row * stage.below_stride, map.offset + col);
            let block = products::plain(&*space, a, stage.below_stride, weights, b, map.outputs, map.inputs, height);
            products::store(&block, space, site.sums + row * site.stride + col, site.stride, height);
        }
    }

    fn pull(
        weights: &[Four],
        space: &mut [Four],
        #[comptime] hidden: usize,
        #[comptime] stage: Stage,
        #[comptime] plan: Plan,
    ) {
        let (map, site, height) = comptime!((stage.map, stage.site, height(plan.slice, hidden)));
        for task in range_stepped(UNIT_POS as usize, comptime!(plan.slice / height * hidden), THREADS) {
            // Neighbouring threads read the same weights, which lie a row apart from one Four of units to the next.
            let (row, col) = (task % comptime!(plan.slice / height) * height, task / comptime!(plan.slice / height));
            let (a, b) = (site.sums + row * site.stride, map.offset + 4 * col * map.outputs);
            let block = products::by_transposed(&*space, a, site.stride, weights, b, map.outputs, map.outputs, height);
            products::store(&block, space, stage.below + row * stage.below_stride + col, stage.below_stride, height);
        }
    }

    fn weigh(gradient: &mut Array<Four>, space: &[Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        let (map, site) = comptime!((stage.map, stage.site));
        #[unroll]
        for block in 0..stage.blocks {
            let task = UNIT_POS as usize + comptime!(block * THREADS);
            if task < comptime!(map.inputs * map.outputs) {
                let (a, b) = (stage.below + task / map.outputs, site.sums + task % map.outputs);
                let (first, rows) = comptime!((4 * (stage.block + block), plan.slice));
                products::add_transposed(gradient, first, space, a, stage.below_stride, space, b, site.stride, rows);
            }
        }
    }

    fn write_out(gradient: &Array<Four>, partials: &mut [Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        let map = comptime!(stage.map);
        #[unroll]
        for block in 0..stage.blocks {
            let task = UNIT_POS as usize + comptime!(block * THREADS);
            if task < comptime!(map.inputs * map.outputs) {
                let at = CUBE_POS * plan.flat + map.offset + task / map.outputs * 4 * map.outputs + task % map.outputs;
                #[unroll]
                for row in 0..4usize {
                    partials[at + comptime!(row * map.outputs)] = gradient[comptime!(4 * (stage.block + block) + row)];
                }
            }
        }
    }
}
