//! A matrix of weights as integers.
//!
//! ```text
//! words   [rows / 2, cols]   a word pairs two rows' weights, as `IntegerRows::across` pairs their inputs
//! ```

use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::LANES;
use pulp::Simd;

use super::{HALF, MAX_INTEGER, MIN_MAGNITUDE, ROUNDER, largest, pair};
use crate::wide::{Wide, vectors, vectors_mut};

/// One matrix, under one scale.
#[derive(Default)]
pub struct Weights {
    pub(super) words: Buffer,
    pub(super) cols: usize,
    /// The quantisation step.
    pub(super) unit: f32,
}

impl Weights {
    /// From a row-major matrix that is whole vectors both ways.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, values: &[f32], cols: usize) -> Self {
        let mut words = Buffer::zeros(values.len() / 2);
        let mut sizes = vec![0.0; cols];
        for row in values.chunks_exact(cols) {
            sizes.iter_mut().zip(row).for_each(|(size, value)| *size += value.abs());
        }
        // A column's integers, each rounded by less than one, must fit 31 bits when all are multiplied by `MAX_INTEGER`.
        let room = (i32::MAX / MAX_INTEGER) as f32 - (values.len() / cols) as f32;
        let of_sums = sizes.into_iter().fold(MIN_MAGNITUDE, f32::max) / room;
        let of_values = largest(simd, [values].into_iter()) / f32::from(i16::MAX - 1);
        // `f32::max` would drop a NaN, which must reach the loss.
        let unit = if of_sums > of_values { of_sums } else { of_values };
        let scale = Wide::new(simd, [1.0 / unit; LANES]);
        let half = Wide::new(simd, [ROUNDER + 0.5; LANES]);
        for (words, values) in words.chunks_exact_mut(HALF * cols).zip(values.chunks_exact(LANES * cols)) {
            let (low, high) = values.split_at(HALF * cols);
            for (word, (&low, &high)) in vectors_mut(words).iter_mut().zip(vectors(low).iter().zip(vectors(high))) {
                *word = pair(Wide::new(simd, low).mul_add(scale, half), Wide::new(simd, high).mul_add(scale, half));
            }
        }
        Self { words, cols, unit }
    }
}
