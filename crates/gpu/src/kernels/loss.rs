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
use super::rows::{self, Row, one_at};
use super::strips::{own_quarter, own_row, read, row_sum, write};
use crate::geometry::STRIP_COLUMNS;
use crate::plan::DispatchPlan;

/// What this thread's Four of a strip of gates multiplies: the experts' leads, any pools, and then 1 for the bias.
#[cube]
fn gate_inputs<E: Float>(
    window: &[u32],
    table: &[Four],
    activations: &[Stored<E>],
    row: &Row,
    own: usize,
    strip: usize,
    #[comptime] plan: DispatchPlan,
) -> Four {
    let first = strip * STRIP_COLUMNS + 4 * own_quarter();
    let mut gated = rows::leads(window, table, row, first, plan.shape);
    if comptime!(plan.has_pools()) {
        gated += read::<E>(activations, own, plan.gated_pools + strip);
    }
    fma(gated, Four::new(LEAD_SCALE), one_at(first, comptime!(plan.shape.experts + plan.shape.pools)))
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
        terms = fma(gates, gate_inputs::<E>(window, table, &*activations, &row, own, strip, plan), terms);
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
            let gradient = slope * gate_inputs::<E>(window, table, &*activations, &row, own, strip, plan);
            if comptime!(plan.has_pools()) {
                let gates = read::<E>(&*activations, own, layer.sums + strip);
                write::<E>(activations, own, plan.gated_pools + strip, slope * gates * Four::new(LEAD_SCALE));
            }
            write::<E>(activations, own, layer.sums + strip, gradient);
        }
    } else if own_quarter() == 0 {
        results[result] = row.sign * margin;
    }
}
