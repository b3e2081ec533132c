//! From a tile's integers to what the first matrix reads.
//!
//! ```text
//! activations   the first layer's `inputs`: leads | means | confidence | byte bits | context | room for pools | 1 | zeros
//! panel         its first strip has each row's running means, as inputs
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::shape::{CONTEXT_SCALE, LEAD_GAIN};

use super::math::{Four, Stored, exp, squash, squash_four};
use super::rows::{self, GAINS, RATES, Row, SOURCES, mask_before, one_at};
use super::scan::{self, Affine};
use super::strips::{own_quarter, own_row, write};
use crate::geometry::{InputShape, QUARTERS, STRIP_COLUMNS};
use crate::plan::LayerOffsets;

/// Leaves each row's running means in `panel`. `sources` has the row's cost, surprise and miss, in the order of
/// `Source`.
#[cube]
fn running_means(
    window: &[u32],
    table: &[Four],
    panel: &mut [Four],
    tile: usize,
    sources: Four,
    #[comptime] shape: InputShape,
) {
    let chosen = table[SOURCES + own_quarter()];
    let mut start = Four::new(0.0);
    let mut source = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        let mean = 4 * own_quarter() + lane;
        start
            .insert(lane, select(mean < shape.means, f32::reinterpret(window[tile + shape.tile.means + mean]), 0.0f32));
        source.insert(lane, pick(sources, chosen.extract(lane) as usize));
    }
    let rate = table[RATES + own_quarter()];
    let earlier = scan::exclusive_scan(panel, &Affine { gain: Four::new(1.0) - rate, offset: rate * source }, false);
    // After its last barrier a scan reads only the later strips of the panel.
    panel[UNIT_POS as usize] = squash_four(table[GAINS + own_quarter()] * scan::apply(&earlier, start));
    sync_cube();
}

/// Extracts a lane whose index is known only at run time. Indexing would put the Four in memory.
#[cube]
fn pick(values: Four, lane: usize) -> f32 {
    let low = select(lane == 0, values.extract(0usize), values.extract(1usize));
    select(lane < 2, low, select(lane == 2, values.extract(2usize), values.extract(3usize)))
}

/// The `index`th of a row's byte inputs.
#[cube]
fn byte_input(partial: u32, last: u32, index: u32) -> f32 {
    // The exponent of a float is the place of its leading 1.
    let place = (u32::reinterpret(max(partial, 1) as f32) >> 23) - 127;
    let mut value = select(index == place, 1.0f32, 0.0f32);
    if index >= 15 {
        value = ((last >> (22 - index)) & 1) as f32 - 0.5;
    } else if index >= 8 && index < 8 + place {
        value = ((partial >> (place + 7 - index)) & 1) as f32 - 0.5;
    }
    value
}

/// Of the four inputs from `first` on, those that lie between the leads and the context columns.
#[cube]
fn derived_inputs(
    window: &[u32],
    panel: &[Four],
    tile: usize,
    first: usize,
    confidence: Four,
    #[comptime] shape: InputShape,
) -> Four {
    let partial = rows::row_byte(window, tile + shape.tile.partial);
    let last = rows::row_byte(window, tile + shape.tile.last);
    let mut values = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        let index = first + lane;
        let mut value = 0.0f32;
        if index >= shape.experts {
            if index < shape.confidence_at {
                let mean = index - shape.experts;
                value = pick(panel[own_row() * QUARTERS + mean / 4], mean % 4);
            } else if index < shape.bytes_at {
                value = pick(confidence, index - shape.confidence_at);
            } else if index < shape.context_at {
                value = byte_input(partial, last, (index - shape.bytes_at) as u32);
            }
        }
        values.insert(lane, value);
    }
    values
}

/// Of the four inputs from `first` on, the context columns.
#[cube]
fn context(window: &[u32], tile: usize, first: usize, #[comptime] shape: InputShape) -> Four {
    // A Four may start up to three inputs before the columns, so its bytes are counted from the word before them.
    let index = own_row() * shape.context + first + 4 - shape.context_at;
    let values = rows::stored(window, tile + comptime!(shape.tile.context - 1), index) * Four::new(CONTEXT_SCALE);
    values * (mask_before(first, comptime!(shape.pools_at())) - mask_before(first, shape.context_at))
}

/// The whole workgroup writes a tile's inputs.
#[cube]
pub fn unpack<E: Float>(
    window: &[u32],
    table: &[Four],
    activations: &mut [Stored<E>],
    panel: &mut [Four],
    tile: usize,
    own: usize,
    #[comptime] layer: LayerOffsets,
    #[comptime] shape: InputShape,
) {
    let row: Row = rows::read_row(window, tile, shape);
    let odds = exp(-row.margin);
    let miss_chance = odds / (1.0 + odds);
    let hit_cost = f32::ln(1.0 + odds);
    let mut sources = Four::new(row.miss);
    sources.insert(0usize, hit_cost + row.miss * row.margin);
    sources.insert(1usize, (row.miss - miss_chance) * row.margin);
    running_means(window, table, panel, tile, sources, shape);
    let mut confidence = Four::new(row.sign);
    confidence.insert(0usize, 0.25 * row.margin);
    confidence.insert(1usize, squash(row.margin));
    confidence.insert(2usize, 2.0 * (hit_cost + row.margin * miss_chance));

    for strip in 0..layer.input_strips {
        let first = strip * STRIP_COLUMNS + 4 * own_quarter();
        let mut values = Four::new(0.0);
        if first < shape.experts {
            values = squash_four(rows::leads(window, table, &row, first, shape) * Four::new(LEAD_GAIN));
        }
        if first + 4 > shape.experts && first < shape.context_at {
            values += derived_inputs(window, &*panel, tile, first, confidence, shape);
        }
        if first + 4 > shape.context_at && first < comptime!(shape.pools_at()) {
            values += context(window, tile, first, shape);
        }
        values += one_at(first, comptime!(shape.pools_at() + shape.pools));
        write::<E>(activations, own, layer.inputs + strip, values);
    }
}
