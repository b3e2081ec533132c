//! From a tile's integers to its inputs, its leads and its loss.
//!
//! ```text
//! window   u32 [tiles, words]        as in `mixtrain_train::tile`; `tile` is the word at which one starts
//! table    f32 [experts + 3 means]   each expert's scale, then each mean's source, rate and gain
//! facts    f32 [64, fact_stride]     cost, surprise, miss, sign, margin, entropy, then the means as inputs
//! ```
//!
//! `facts` is in workgroup memory. Its first three are in the order of `Source`.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::shape::{CONTEXT_SCALE, LEAD_GAIN, LEAD_SCALE};
use mixtrain_runtime::spec::{Mode, Shape};
use mixtrain_train::tile::{TILE_ROWS, TileShape};

use super::math::{Four, exp, squash};

const MISS: usize = 2;
const SIGN: usize = 3;
const MARGIN: usize = 4;
const ENTROPY: usize = 5;
const MEANS: usize = 6;

/// What these functions are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InputShape {
    pub tile: TileShape,
    is_residual: bool,
    /// Without a hidden layer, the constant 1 is the only input.
    has_layers: bool,
    pub experts: usize,
    means: usize,
    confidence_at: usize,
    bytes_at: usize,
    context_at: usize,
    context: usize,
    /// Odd, which keeps neighbouring rows in different banks.
    pub fact_stride: usize,
}

impl InputShape {
    pub fn new(shape: &Shape) -> Self {
        Self {
            tile: TileShape::new(shape),
            is_residual: shape.mode == Mode::Residual,
            has_layers: !shape.layers.is_empty(),
            experts: shape.experts(),
            means: shape.means.len(),
            confidence_at: shape.confidence_at(),
            bytes_at: shape.bytes_at(),
            context_at: shape.context_at(),
            context: shape.context,
            fact_stride: (MEANS + shape.means.len()) | 1,
        }
    }
}

/// The kernels' `table`.
pub fn table(shape: &Shape) -> Vec<f32> {
    let means = shape.means.iter().flat_map(|mean| [f32::from(mean.source as u8), mean.rate, mean.gain]);
    shape.scales.iter().copied().chain(means).collect()
}

/// A row's reference logit, and how it fared.
#[derive(CubeType)]
pub struct Reference {
    pub sign: f32,
    pub margin: f32,
    pub miss: f32,
}

#[cube]
fn byte(window: &[u32], start: usize, index: usize) -> u32 {
    (window[start + index / 4] >> (8 * (index % 4)) as u32) & 255
}

#[cube]
fn count(window: &[u32], start: usize, index: usize) -> f32 {
    (byte(window, start, index) ^ 128) as f32 - 128.0
}

#[cube]
pub fn reference(window: &[u32], table: &[f32], tile: usize, row: usize, #[comptime] shape: InputShape) -> Reference {
    let mut logit = 0.0f32;
    let mut votes = 0.0f32;
    if shape.is_residual {
        logit = f32::reinterpret(window[tile + shape.tile.reference + row]);
        votes = logit;
    } else {
        for expert in 0..shape.experts {
            let stored = count(window, tile + shape.tile.counts, row * shape.experts + expert);
            logit += stored * table[expert];
            votes += stored;
        }
        logit /= comptime!(shape.experts as f32);
    }
    let sign = select(votes >= 0.0, 1.0f32, -1.0f32);
    // CubeCL cannot compare two booleans in SPIR-V.
    let is_hit = select(byte(window, tile + shape.tile.labels, row) != 0, sign, -sign) > 0.0;
    Reference { sign, margin: sign * logit, miss: select(is_hit, 0.0f32, 1.0f32) }
}

/// The reference that `study` found.
#[cube]
pub fn studied(facts: &[f32], row: usize, #[comptime] shape: InputShape) -> Reference {
    let own = row * shape.fact_stride;
    Reference { sign: facts[own + SIGN], margin: facts[own + MARGIN], miss: facts[own + MISS] }
}

/// A whole workgroup fills `facts`: first a thread to a row, then a thread to a running mean.
#[cube]
pub fn study(window: &[u32], table: &[f32], facts: &mut [f32], tile: usize, #[comptime] shape: InputShape) {
    let thread = UNIT_POS as usize;
    if thread < TILE_ROWS {
        let found = reference(window, table, tile, thread, shape);
        let odds = exp(-found.margin);
        let (doubt, hit_cost, own) = (odds / (1.0 + odds), f32::ln(1.0 + odds), thread * shape.fact_stride);
        facts[own] = hit_cost + found.miss * found.margin;
        facts[own + 1] = (found.miss - doubt) * found.margin;
        facts[own + MISS] = found.miss;
        facts[own + SIGN] = found.sign;
        facts[own + MARGIN] = found.margin;
        facts[own + ENTROPY] = hit_cost + found.margin * doubt;
    }
    sync_cube();
    if thread < shape.means {
        let entry = shape.experts + 3 * thread;
        let (source, rate, gain) = (table[entry] as usize, table[entry + 1], table[entry + 2]);
        let mut mean = f32::reinterpret(window[tile + shape.tile.means + thread]);
        for row in 0..TILE_ROWS {
            facts[row * shape.fact_stride + MEANS + thread] = squash(gain * mean);
            mean += rate * (facts[row * shape.fact_stride + source] - mean);
        }
    }
    sync_cube();
}

#[cube]
fn lead(
    window: &[u32],
    table: &[f32],
    tile: usize,
    row: usize,
    expert: usize,
    reference: &Reference,
    #[comptime] shape: InputShape,
) -> f32 {
    let stored = count(window, tile + shape.tile.counts, row * shape.experts + expert);
    reference.sign * stored * table[expert] - reference.margin
}

/// What the `col`th Four of a row's gates multiplies.
#[cube]
pub fn leads(
    window: &[u32],
    table: &[f32],
    tile: usize,
    row: usize,
    col: usize,
    reference: &Reference,
    #[comptime] shape: InputShape,
) -> Four {
    let mut values = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        let gate = 4 * col + lane;
        let mut value = select(gate == shape.experts, 1.0f32, 0.0f32);
        if gate < shape.experts {
            value = lead(window, table, tile, row, gate, reference, shape) * LEAD_SCALE;
        }
        values.insert(lane, value);
    }
    values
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

#[cube]
fn input(
    window: &[u32],
    table: &[f32],
    facts: &[f32],
    tile: usize,
    row: usize,
    index: usize,
    reference: &Reference,
    #[comptime] shape: InputShape,
) -> f32 {
    let (own, end) = (row * shape.fact_stride, comptime!(shape.context_at + shape.context));
    let mut value = select(index == end, 1.0f32, 0.0f32);
    if index < shape.experts {
        value = squash(lead(window, table, tile, row, index, reference, shape) * LEAD_GAIN);
    } else if index < shape.confidence_at {
        value = facts[own + MEANS + index - shape.experts];
    } else if index < shape.bytes_at {
        let which = index - shape.confidence_at;
        let of_margin = select(which == 0, 0.25 * reference.margin, squash(reference.margin));
        value = select(which < 2, of_margin, select(which == 2, 2.0 * facts[own + ENTROPY], reference.sign));
    } else if index < shape.context_at {
        let (partial, last) = (byte(window, tile + shape.tile.partial, row), byte(window, tile + shape.tile.last, row));
        value = byte_input(partial, last, (index - shape.bytes_at) as u32);
    } else if index < end {
        value =
            count(window, tile + shape.tile.context, row * shape.context + index - shape.context_at) * CONTEXT_SCALE;
    }
    value
}

/// The `col`th Four of what the first matrix reads of a row: its inputs, the constant 1, then zeros.
#[cube]
pub fn inputs(
    window: &[u32],
    table: &[f32],
    facts: &[f32],
    tile: usize,
    row: usize,
    col: usize,
    #[comptime] shape: InputShape,
) -> Four {
    let mut values = Four::new(0.0);
    if shape.has_layers {
        let reference = studied(facts, row, shape);
        #[unroll]
        for lane in 0..4usize {
            values.insert(lane, input(window, table, facts, tile, row, 4 * col + lane, &reference, shape));
        }
    } else {
        values.insert(0usize, 1.0f32);
    }
    values
}

/// A row's loss in nats at the model's `margin`, and its slope there. Both are 0 past the tile's end.
#[cube]
pub fn loss(window: &[u32], tile: usize, row: usize, margin: f32, reference: &Reference) -> (f32, f32) {
    let exists = select(row < window[tile] as usize, 1.0f32, 0.0f32);
    let nats = f32::ln(1.0 + exp(-f32::abs(margin))) + max(-margin, 0.0) + reference.miss * margin;
    (exists * nats, exists * (reference.miss - 1.0 / (1.0 + exp(margin))))
}
