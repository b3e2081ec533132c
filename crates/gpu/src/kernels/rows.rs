//! Reading a row of a tile: its stored columns, its reference, and its experts' leads.
//!
//! ```text
//! window   u32 [tiles, words]   as in `mixtrain_train::tile`; `tile` is the word at which one starts
//! table    f32 [3, 16]          each running mean's source, rate and gain
//!          f32 [gates]          each expert's scale, then zeros to the end of the strip
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::Shape;

use super::math::Four;
use super::strips::own_row;
use crate::geometry::{InputShape, QUARTERS, STRIP_COLUMNS};

/// The Fours of `table` at which its parts start.
pub const SOURCES: usize = 0;
pub const RATES: usize = QUARTERS;
pub const GAINS: usize = 2 * QUARTERS;
const SCALES: usize = 3 * QUARTERS;

/// The kernels' `table`.
pub fn table(shape: &Shape) -> Vec<f32> {
    assert!(shape.means.len() <= STRIP_COLUMNS, "a spec's running means fit one vector");
    let mut table = vec![0.0; 4 * SCALES + shape.output().cols];
    for (at, mean) in shape.means.iter().enumerate() {
        table[4 * SOURCES + at] = f32::from(mean.source as u8);
        table[4 * RATES + at] = mean.rate;
        table[4 * GAINS + at] = mean.gain;
    }
    table[4 * SCALES..][..shape.experts()].copy_from_slice(&shape.scales);
    table
}

/// This thread's row: the word at which its tile starts, the sign and size of its reference logit, and 1 if that missed.
#[derive(CubeType)]
pub struct Row {
    pub tile: usize,
    pub sign: f32,
    pub margin: f32,
    pub miss: f32,
}

/// The byte of this thread's row, in the part of a tile that starts at the word `start`.
#[cube]
pub fn row_byte(window: &[u32], start: usize) -> u32 {
    (window[start + own_row() / 4] >> (8 * (own_row() % 4)) as u32) & 255
}

/// The four int8 values from the byte `index` after the word `start` on. Other parts follow the columns in a tile, so
/// the second word is always within it.
#[cube]
pub fn stored(window: &[u32], start: usize, index: usize) -> Four {
    let shift = (8 * (index % 4)) as u32;
    let word = (window[start + index / 4] >> shift) | ((window[start + index / 4 + 1] << 1) << (31 - shift));
    let mut values = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        values.insert(lane, (((word >> comptime!(8 * lane as u32)) & 255) ^ 128) as f32 - 128.0);
    }
    values
}

/// Of the four columns from `first` on, 1 for those before `end` and 0 for the others.
#[cube]
pub fn mask_before(first: usize, end: usize) -> Four {
    let mut flags = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        flags.insert(lane, select(first + lane < end, 1.0f32, 0.0f32));
    }
    flags
}

/// Of the four columns from `first` on, 1 for `column` and 0 for the others.
#[cube]
pub fn one_at(first: usize, column: usize) -> Four {
    mask_before(first, column + 1) - mask_before(first, column)
}

#[cube]
pub fn read_row(window: &[u32], tile: usize, #[comptime] shape: InputShape) -> Row {
    let logit = f32::reinterpret(window[tile + shape.tile.reference + own_row()]);
    let sign = select(row_byte(window, tile + shape.tile.signs) < 128, 1.0f32, -1.0f32);
    // CubeCL cannot compare two booleans in SPIR-V.
    let is_hit = select(row_byte(window, tile + shape.tile.labels) != 0, sign, -sign) > 0.0;
    Row { tile, sign, margin: sign * logit, miss: select(is_hit, 0.0f32, 1.0f32) }
}

/// The leads of four experts from `first` on: each logit minus the reference's, times the reference's sign, with zeros
/// after the last expert.
#[cube]
pub fn leads(window: &[u32], table: &[Four], row: &Row, first: usize, #[comptime] shape: InputShape) -> Four {
    let index = own_row() * shape.experts + min(first, shape.experts);
    let present = mask_before(first, shape.experts);
    let logits = stored(window, row.tile + shape.tile.quantised, index) * present * table[SCALES + first / 4];
    Four::new(row.sign) * logits - Four::new(row.margin) * present
}
