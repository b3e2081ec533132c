//! A tile's inputs, outputs or gradients as integers.
//!
//! ```text
//! across   [64, cols / 2]   a word pairs two values of a row, for a product with weights
//! down     [32, cols]       a word pairs a value with the one below it, for the weights' gradient
//! ```
//!
//! Most rows are predicted so well that their gradients are under one quantisation step. Rounding them all to zero
//! would leave only the gradients of the rare misses, so values are dithered: each is rounded up about as often as its
//! fraction says.

use bytemuck::cast;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, Lanes, padded};
use mixtrain_train::tile::TILE_ROWS;
use pulp::Simd;

use super::{FRACTION_BITS, HALF, Int16Isa, MAX_INTEGER, ROUNDER, Weights, largest, pair, words};
use crate::inputs::floats;
use crate::matmul::{Left, Product};
use crate::wide::{Wide, vectors, vectors_mut};

const FRACTIONS: usize = 1 << FRACTION_BITS;

/// The dither, a fraction of one unit, plus the constant that rounds to fixed point. Each lane goes through all
/// fractions, in steps near the golden ratio.
static DITHER: [Lanes; FRACTIONS] = {
    let mut table = [[0.0; LANES]; FRACTIONS];
    let mut at = 0;
    while at < FRACTIONS * LANES {
        let row = at / LANES;
        let lane = at % LANES;
        table[row][lane] = ROUNDER + ((39 * row + 27 * lane) % FRACTIONS) as f32 / FRACTIONS as f32;
        at += 1;
    }
    table
};

/// The words of `across` for a vector of each of two rows, which have had `ROUNDER` added.
#[inline(always)]
fn pairs_across<S: Simd>(simd: S, upper: Wide<S>, lower: Wide<S>) -> [[f32; HALF]; 2] {
    let [[upper_low, upper_high], [lower_low, lower_high]]: [[[f32; HALF]; 2]; 2] = cast([upper.lanes, lower.lanes]);
    cast(pair(Wide::new(simd, cast([upper_low, lower_low])), Wide::new(simd, cast([upper_high, lower_high]))))
}

/// One of the two layouts.
#[derive(Clone, Copy)]
pub enum Pairing {
    Across,
    Down,
}

/// Up to a tile's rows, under one scale.
pub struct IntegerRows {
    rows: usize,
    /// The length of a row without its padding, and with it.
    used: usize,
    cols: usize,
    across: Buffer,
    down: Buffer,
    /// The quantisation step.
    unit: f32,
}

impl IntegerRows {
    /// For rows of `used` values. It allocates on the first `fill`, which the f32 path never calls.
    pub fn new(used: usize) -> Self {
        Self { rows: 0, used, cols: padded(used), across: Buffer::zeros(0), down: Buffer::zeros(0), unit: 0.0 }
    }

    #[inline(always)]
    fn allocate(&mut self) {
        if self.across.len() < TILE_ROWS / 2 * self.cols {
            self.across = Buffer::zeros(TILE_ROWS / 2 * self.cols);
            self.down = self.across.clone();
        }
    }

    /// Takes a padded row of integers for each of `signs`, and multiplies it by that. It fills only one layout.
    #[inline(always)]
    pub fn fill_exactly<S: Simd>(&mut self, simd: S, values: &[i8], signs: &[i8], unit: f32, pairing: Pairing) {
        self.allocate();
        self.rows = signs.len();
        self.unit = unit;
        let width = self.cols / LANES;
        let rounder = Wide::new(simd, [ROUNDER; LANES]);
        let across = self.across.as_chunks_mut::<HALF>().0.chunks_exact_mut(2 * width);
        let words = across.zip(vectors_mut(&mut self.down).chunks_exact_mut(width));
        let rows = values.as_chunks::<LANES>().0.chunks_exact(2 * width).zip(signs.chunks(2));
        for ((across, down), (values, signs)) in words.zip(rows) {
            let upper_sign = rounder.splat(signs[0].into());
            // An odd last row is paired with zeros.
            let lower_sign = rounder.splat(signs.get(1).copied().unwrap_or(0).into());
            let (upper_words, lower_words) = across.split_at_mut(width);
            for at in 0..width {
                let upper = Wide::new(simd, floats(&values[at])).mul_add(upper_sign, rounder);
                let lower = Wide::new(simd, floats(&values[width + at])).mul_add(lower_sign, rounder);
                match pairing {
                    Pairing::Across => [upper_words[at], lower_words[at]] = pairs_across(simd, upper, lower),
                    Pairing::Down => down[at] = pair(upper, lower),
                }
            }
        }
    }

    /// Takes `rows` rows that lie `stride` apart. `phase` is an offset into the dither table, and over any 64
    /// consecutive phases the rounding has no bias.
    #[inline(always)]
    pub fn fill<S: Simd>(&mut self, simd: S, (values, stride): (&[f32], usize), rows: usize, phase: usize) {
        self.allocate();
        let cols = self.cols;
        let row_at = |row: usize| &values[row * stride..][..self.cols];
        let size = largest(simd, (0..rows).map(row_at));
        let scale = (MAX_INTEGER - 1) as f32 / size;
        self.rows = rows;
        self.unit = size / (MAX_INTEGER - 1) as f32;
        let width = cols / LANES;
        let wide = |lanes: Lanes| Wide::new(simd, lanes);
        let across = self.across.as_chunks_mut::<HALF>().0.chunks_exact_mut(2 * width);
        let words = across.zip(vectors_mut(&mut self.down).chunks_exact_mut(width));
        for (row, (across, down)) in (0..rows).step_by(2).zip(words) {
            // An odd last row is paired with zeros.
            let (below, below_scale) = if row + 1 < rows { (row + 1, scale) } else { (row, 0.0) };
            let dither = |row: usize| wide(DITHER[phase.wrapping_add(row) % FRACTIONS]);
            let upper_dither = dither(row);
            let lower_dither = dither(row + 1);
            let uppers = &vectors(row_at(row))[..width];
            let lowers = &vectors(row_at(below))[..width];
            let (upper_words, lower_words) = across.split_at_mut(width);
            for at in 0..width {
                let upper = wide(uppers[at]).mul_add(upper_dither.splat(scale), upper_dither);
                let lower = wide(lowers[at]).mul_add(lower_dither.splat(below_scale), lower_dither);
                down[at] = pair(upper, lower);
                [upper_words[at], lower_words[at]] = pairs_across(simd, upper, lower);
            }
        }
    }

    /// `out = self weights`.
    pub fn times(&self, int16: Int16Isa, weights: &Weights, out: &mut [f32]) {
        let a = Left::plain(&self.across, self.cols / 2);
        let cols = weights.cols;
        let size = [self.rows, words(self.used), cols];
        let product = Product { a, b: (&weights.words, cols), c: (out, cols), size, accumulate: false };
        int16.run(product, self.unit * weights.unit);
    }

    /// `out (+)= selfᵀ other`.
    pub fn transposed_times(&self, int16: Int16Isa, other: &Self, out: &mut [f32], accumulate: bool) {
        let a = Left::transposed(&self.down, self.cols);
        let cols = other.cols;
        let size = [self.used, self.rows.div_ceil(2), cols];
        int16.run(Product { a, b: (&other.down, cols), c: (out, cols), size, accumulate }, self.unit * other.unit);
    }
}
