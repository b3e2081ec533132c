//! A training step's products in 16-bit integers, of which an x86 instruction multiplies twice as many as floats.
//!
//! Each operand is scaled so that no 32-bit sum can overflow, which leaves a tile 12 bits and a sign. Weights,
//! gradients and everything between two products stay f32.

mod pairs;
mod rows;
#[cfg(test)]
mod tests;
mod weights;

use mixtrain_runtime::vector::lanes::{LANES, Lanes};
use mixtrain_train::tile::TILE_ROWS;
use pulp::Simd;

pub use self::pairs::Int16Isa;
pub use self::rows::{IntegerRows, Pairing};
pub use self::weights::Weights;
use crate::wide::{Wide, vectors};

/// A word pairs the values that lie this far apart in a vector, so that no lane has to move.
const HALF: usize = LANES / 2;
/// The largest quantised value. The products of two such values, summed over a tile's rows, fit 31 bits.
const MAX_INTEGER: i32 = (i32::MAX / TILE_ROWS as i32).isqrt();
/// Adding this to a value leaves it in fixed point, with `FRACTION_BITS` after the point, in the low bits.
const ROUNDER: f32 = 196_608.0;
const FRACTION_BITS: u32 = 6;
/// An operand of zeros is scaled as if this were its largest value, which keeps all scales normal.
const MIN_MAGNITUDE: f32 = 1e-12;

/// The whole parts of values that have had `ROUNDER` added, two to a word.
#[inline(always)]
fn pair<S: Simd>(low: Wide<S>, high: Wide<S>) -> Lanes {
    low.shr(FRACTION_BITS).and(low.bits(0xffff)).or(high.shl(16 - FRACTION_BITS).and(low.bits(0xffff_0000))).lanes
}

/// The words that hold the first `values` of a row.
fn words(values: usize) -> usize {
    values / LANES * HALF + (values % LANES).min(HALF)
}

/// The largest magnitude among rows that are whole vectors long, or NaN if there is one.
#[inline(always)]
fn largest<'a, S: Simd>(simd: S, rows: impl Iterator<Item = &'a [f32]>) -> f32 {
    let mut most = Wide::new(simd, [MIN_MAGNITUDE; LANES]);
    for row in rows {
        for &vector in vectors(row) {
            most = most.max_words(Wide::new(simd, vector).and(most.bits(0x7fff_ffff)));
        }
    }
    f32::from_bits(most.lanes.into_iter().map(f32::to_bits).fold(0, u32::max))
}
