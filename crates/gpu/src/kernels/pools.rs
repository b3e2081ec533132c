//! The pools. Their matrix is multiplied as a layer's is, and these stages bring it its inputs and take its sums away.
//!
//! ```text
//! window        each tile ends with the pooled columns, as in `mixtrain_train::tile`
//! activations   the pools' `inputs`   the experts times the reference's sign | 1 | zeros
//!               the pools' `sums`     the pools, which their gradient overwrites
//!               `gated_pools`         the pools again, each in its gate's column; on the way back, their gradient from there
//! ```
//!
//! Among the first layer's inputs and among the gates, the pools start at any column. So a value passes from one thread
//! to another, through the workgroup's `panel`. In the plan's layers, the gates' matrix is at `depth`, and the pools' after it.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::Pools;

use super::math::{Four, Stored};
use super::rows::{self, mask_before, one_at};
use super::strips::{own_quarter, own_row, read, write};
use crate::geometry::{InputShape, QUARTERS, STRIP, STRIP_COLUMNS};
use crate::plan::{DispatchPlan, LayerOffsets};

const INPUT_SCALE: f32 = Pools::INPUT_SCALE;

/// This thread's Four of the 16 columns that start `shift` after those of `strip`. The columns are those of the `count`
/// strips from `first` on, with zeros on both sides. The whole workgroup takes part.
#[cube]
fn shifted<E: Float>(
    activations: &[Stored<E>],
    panel: &mut [Four],
    own: usize,
    strip: usize,
    #[comptime] first: usize,
    #[comptime] count: usize,
    #[comptime] shift: isize,
) -> Four {
    let whole_strips = comptime!(shift.div_euclid(STRIP_COLUMNS as isize));
    let back = comptime!((-whole_strips).max(0) as usize);
    #[unroll]
    for half in 0..2usize {
        let source = strip + comptime!(whole_strips.max(0) as usize + half);
        let mut values = Four::new(0.0);
        if source >= back && source < comptime!(back + count) {
            values = read::<E>(activations, own, first + source - back);
        }
        panel[comptime!(half * STRIP) + UNIT_POS as usize] = values;
    }
    sync_cube();
    let mut values = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        let column = comptime!(shift.rem_euclid(STRIP_COLUMNS as isize) as usize + lane);
        let four = own_quarter() + comptime!(column / 4);
        let at = four / QUARTERS * STRIP + own_row() * QUARTERS + four % QUARTERS;
        values.insert(lane, panel[at].extract(comptime!(column % 4)));
    }
    sync_cube();
    values
}

/// Writes the inputs of the pools' matrix.
#[cube]
pub fn unpack<E: Float>(
    window: &[u32],
    activations: &mut [Stored<E>],
    tile: usize,
    own: usize,
    #[comptime] pools: LayerOffsets,
    #[comptime] shape: InputShape,
) {
    let factor = Four::new(rows::read_row(window, tile, shape).sign * INPUT_SCALE);
    for strip in 0..pools.input_strips {
        let first = strip * STRIP_COLUMNS + 4 * own_quarter();
        let index = own_row() * shape.pooled + min(first, comptime!(shape.pooled - 1));
        let experts = rows::stored(window, tile + shape.tile.words, index) * mask_before(first, shape.pooled);
        write::<E>(activations, own, pools.inputs + strip, fma(experts, factor, one_at(first, shape.pooled)));
    }
}

/// Adds the pools to the first layer's inputs, and writes them into the columns of their gates.
#[cube]
pub fn forward<E: Float>(
    activations: &mut [Stored<E>],
    panel: &mut [Four],
    own: usize,
    #[comptime] plan: DispatchPlan,
) {
    let pools = comptime!(plan.layers[plan.depth + 1]);
    let inputs = comptime!(plan.layers[0].inputs);
    for strip in comptime!(plan.shape.pool_strips().start)..comptime!(plan.shape.pool_strips().end) {
        let shift = comptime!(-(plan.shape.pools_at() as isize));
        let values = shifted::<E>(&*activations, panel, own, strip, pools.sums, pools.sum_strips, shift);
        let others = read::<E>(&*activations, own, inputs + strip);
        write::<E>(activations, own, inputs + strip, others + values);
    }
    for strip in 0..comptime!(plan.layers[plan.depth].sum_strips) {
        let shift = comptime!(-(plan.shape.experts as isize));
        let values = shifted::<E>(&*activations, panel, own, strip, pools.sums, pools.sum_strips, shift);
        write::<E>(activations, own, plan.gated_pools + strip, values);
    }
}

/// Adds up the pools' gradient from their gates and from the first layer.
#[cube]
pub fn backward<E: Float>(
    activations: &mut [Stored<E>],
    panel: &mut [Four],
    own: usize,
    #[comptime] plan: DispatchPlan,
) {
    let pools = comptime!(plan.layers[plan.depth + 1]);
    let gate_strips = comptime!(plan.layers[plan.depth].sum_strips);
    let among_gates = comptime!(plan.shape.experts as isize);
    let input_strips = comptime!(plan.shape.pool_strips().len());
    let among_inputs = comptime!((plan.shape.pools_at() % STRIP_COLUMNS) as isize);
    for strip in 0..pools.sum_strips {
        let by_gates = shifted::<E>(&*activations, panel, own, strip, plan.gated_pools, gate_strips, among_gates);
        let by_layer =
            shifted::<E>(&*activations, panel, own, strip, pools.output_gradient, input_strips, among_inputs);
        let is_pool = mask_before(strip * STRIP_COLUMNS + 4 * own_quarter(), plan.shape.pools);
        write::<E>(activations, own, pools.sums + strip, (by_gates + by_layer) * is_pool);
    }
}
