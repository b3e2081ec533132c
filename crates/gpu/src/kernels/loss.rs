//! From a tile's gates to its logits, or to its loss and the gates' gradient.
//!
//! ```text
//! activations   the output layer's `sums`: the gates, which their gradient overwrites
//! results       f32 [tiles, 64]   each row's logit; or its loss, which is added to what is there
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::shape::LEAD_SCALE;
use mixtrain_train::tile::TILE_ROWS;

use super::math::{Four, Stored, exp, lane_sum};
use super::rows::{self, Row, mask_before};
use super::strips::{own_quarter, own_row, read, row_sum, write};
use crate::geometry::{InputShape, STRIP_COLUMNS};
use crate::plan::DispatchPlan;

/// What this thread's Four of a strip of gates multiplies: the experts' leads, and then 1 for the bias.
#[cube]
fn gate_inputs(window: &[u32], table: &[Four], row: &Row, strip: usize, #[comptime] shape: InputShape) -> Four {
    let first = strip * STRIP_COLUMNS + 4 * own_quarter();
    let bias = mask_before(first, comptime!(shape.experts + 1)) - mask_before(first, shape.experts);
    fma(rows::leads(window, table, row, first, shape), Four::new(LEAD_SCALE), bias)
}

/// The whole workgroup mixes a tile's rows. Rows past the tile's end have no loss and no gradient.
#[cube]
pub fn mix<E: Float>(
    window: &[u32],
    table: &[Four],
    activations: &mut [Stored<E>],
    results: &mut [f32],
    panel: &mut [Four],
    tile: usize,
    own: usize,
    #[comptime] plan: DispatchPlan,
) {
    let layer = comptime!(plan.layers[plan.depth]);
    let row: Row = rows::read_row(window, tile, plan.shape);
    let mut terms = Four::new(0.0);
    for strip in 0..layer.sum_strips {
        let gates = read::<E>(&*activations, own, layer.sums + strip);
        terms = fma(gates, gate_inputs(window, table, &row, strip, plan.shape), terms);
    }
    let margin = row.margin + lane_sum(row_sum(panel, terms));
    let result = CUBE_POS_X as usize * TILE_ROWS + own_row();
    if plan.trains {
        let exists = select(own_row() < window[tile] as usize, 1.0f32, 0.0f32);
        if own_quarter() == 0 {
            let nats = f32::ln(1.0 + exp(-f32::abs(margin))) + max(-margin, 0.0) + row.miss * margin;
            results[result] += exists * nats;
        }
        let slope = Four::new(exists * (row.miss - 1.0 / (1.0 + exp(margin))) * comptime!(plan.loss_scale()));
        for strip in 0..layer.sum_strips {
            let gradient = slope * gate_inputs(window, table, &row, strip, plan.shape);
            write::<E>(activations, own, layer.sums + strip, gradient);
        }
    } else if own_quarter() == 0 {
        results[result] = row.sign * margin;
    }
}
