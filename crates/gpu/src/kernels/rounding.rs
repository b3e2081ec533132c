//! The operands of a rounded step, as [`WeightBits::rounded`](mixtrain_runtime::spec::WeightBits::rounded) makes them.
//!
//! ```text
//! device      weights, operands   as in `optimizer`
//!             strips   u32 [strips, 4]   for 16 columns of a matrix: their first Four, the stride, the inputs, the bias's row
//! workgroup   panel    [64, 4 Fours]     each thread's part of a sum down its columns
//! ```
//!
//! A device's division may be off by a few units in the last place. So a quotient only finds the two nearest levels, and
//! an exact comparison decides between them.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::weight_bits::{LEAST_SCALE, ROUNDED_WITHIN};
use mixtrain_train::tile::TILE_ROWS;

use super::math::{Four, Stored, narrow};
use super::strips::{own_quarter, own_row};
use crate::geometry::{QUARTERS, STRIP};

/// The words of a strip in its table.
pub const STRIP_WORDS: usize = 4;

/// The whole number of `step`s that is nearest to `value`, and the even one in a tie. The level and the step must
/// together have at most 23 significant bits, so that the midpoint is exact.
#[cube]
fn nearest_levels(value: Four, step: Four) -> Four {
    let mut levels = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        let size = f32::abs(value.extract(lane));
        let below = f32::floor(size / step.extract(lane));
        let midpoint = (below + 0.5) * step.extract(lane);
        let in_a_tie = select(size == midpoint, (below as u32 & 1) as f32, 0.0f32);
        let level = below + select(size > midpoint, 1.0f32, in_a_tie);
        levels.insert(lane, select(value.extract(lane) < 0.0, -level, level));
    }
    levels
}

/// The f16 that is nearest to `value / divisor`, for a whole divisor of up to 127. A conversion would not do, since a
/// device may round it towards zero, or lack f16.
#[cube]
fn nearest_f16(value: Four, divisor: f32) -> Four {
    let mut spacing = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        // An f16 has 10 bits after its leading 1, and its least exponent is -14, which an f32 stores as 113.
        let exponent = max((u32::reinterpret(value.extract(lane) / divisor) >> 23) & 255, 113);
        spacing.insert(lane, f32::reinterpret((exponent - 10) << 23));
    }
    nearest_levels(value, spacing * Four::new(divisor)) * spacing
}

/// The sum, or the largest, of `part` over the threads that share this thread's columns.
#[cube]
fn down_columns(panel: &mut [Four], part: Four, #[comptime] is_largest: bool) -> Four {
    panel[UNIT_POS as usize] = part;
    sync_cube();
    let mut total = Four::new(0.0);
    for row in 0..TILE_ROWS {
        let other = panel[row * QUARTERS + own_quarter()];
        total = if comptime!(is_largest) { max(total, other) } else { total + other };
    }
    sync_cube();
    total
}

/// A workgroup rounds a strip of columns to levels within `±most`. `normal` is the best scale for normally distributed
/// weights, in standard deviations, or 0 if the largest weight alone sets the scale.
#[cube(launch_unchecked)]
pub fn round<E: Float>(weights: &[Four], strips: &[u32], operands: &mut [Stored<E>], most: f32, normal: f32) {
    let mut panel = Shared::<[Four]>::new_slice(STRIP);
    let start = strips[CUBE_POS * STRIP_WORDS] as usize + own_quarter();
    let stride = strips[CUBE_POS * STRIP_WORDS + 1] as usize;
    let inputs = strips[CUBE_POS * STRIP_WORDS + 2] as usize;
    let bias_at = start + strips[CUBE_POS * STRIP_WORDS + 3] as usize * stride;
    let mut largest = Four::new(0.0);
    let mut squares = Four::new(0.0);
    for row in range_stepped(own_row(), inputs, TILE_ROWS) {
        let weight = weights[start + row * stride];
        largest = max(largest, Four::abs(weight));
        squares += weight * weight;
    }
    let widest = nearest_f16(max(down_columns(&mut panel, largest, true), Four::new(LEAST_SCALE * most)), most);
    let mut scale = widest;
    if normal > 0.0 {
        let mut strays = Four::new(0.0);
        for row in range_stepped(own_row(), inputs, TILE_ROWS) {
            let weight = weights[start + row * stride];
            let level = clamp(nearest_levels(weight, widest), Four::new(-most), Four::new(most));
            strays = max(strays, Four::abs(weight / widest - level));
        }
        let furthest = down_columns(&mut panel, strays, true);
        let deviation = Four::sqrt(down_columns(&mut panel, squares, false) / Four::new(max(inputs, 1) as f32));
        let blend = min(Four::sqrt(widest * Four::new(normal) * deviation), widest);
        let finer = nearest_f16(max(blend, Four::new(LEAST_SCALE)), 1.0f32);
        #[unroll]
        for lane in 0..4usize {
            let is_rounded = furthest.extract(lane) < ROUNDED_WITHIN;
            scale.insert(lane, select(is_rounded, widest.extract(lane), finer.extract(lane)));
        }
    }
    for row in range_stepped(own_row(), inputs, TILE_ROWS) {
        let level = clamp(nearest_levels(weights[start + row * stride], scale), Four::new(-most), Four::new(most));
        operands[start + row * stride] = narrow::<E>(level * scale);
    }
    if own_row() == 0 {
        operands[bias_at] = narrow::<E>(nearest_f16(weights[bias_at], 1.0f32));
    }
}
