//! Weights as small integers. Each output of a matrix has a scale, and each of its weights is a whole number of
//! **levels** of that scale. Training and the model file both round here, so that what is stored is what was trained.

use half::f16;
use mixtrain_support::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::shape::Shape;
use crate::vector::math::{ROUNDER, clamp};

/// The least scale, which f16 still tells from zero.
pub const LEAST_SCALE: f32 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct WeightBits(u32);

impl TryFrom<u32> for WeightBits {
    type Error = Error;

    fn try_from(bits: u32) -> Result<Self> {
        ensure!((3..=8).contains(&bits), "a weight has 3 to 8 bits, not {bits}");
        Ok(Self(bits))
    }
}

/// A weight within this share of a level counts as already rounded.
pub const ROUNDED_WITHIN: f32 = 1e-3;

/// `value` in levels of `scale`, within `±most`.
#[inline(always)]
fn level(value: f32, scale: f32, most: f32) -> f32 {
    (clamp(value / scale, most) + ROUNDER) - ROUNDER
}

fn nearest_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

impl WeightBits {
    pub const EIGHT: Self = Self(8);

    /// The number of bits.
    pub fn get(self) -> u32 {
        self.0
    }

    /// The highest level. The lowest is its negative.
    pub fn highest_level(self) -> i8 {
        ((1 << (self.0 - 1)) - 1) as i8
    }

    /// The scale that would round normally distributed weights best, in standard deviations. With more than five bits,
    /// a finer scale does not make up for clipping the largest weights.
    pub fn best_normal_scale(self) -> Option<f32> {
        [0.65, 0.35, 0.19].get(self.0 as usize - 3).copied()
    }

    /// The scale of each output of a row-major matrix. It moves smoothly with the weights, and rounded weights keep it.
    pub(crate) fn scales(self, weights: &[f32], outputs: usize) -> Vec<f32> {
        let most = f32::from(self.highest_level());
        let mut largest = vec![0.0f32; outputs];
        let mut squares = vec![0.0f32; outputs];
        for row in weights.chunks_exact(outputs) {
            for ((largest, squares), weight) in largest.iter_mut().zip(&mut squares).zip(row) {
                *largest = largest.max(weight.abs());
                *squares += weight * weight;
            }
        }
        let scale = |output: usize| {
            let widest = nearest_f16((largest[output] / most).max(LEAST_SCALE));
            let mut own = weights.iter().skip(output).step_by(outputs);
            let is_rounded = own.all(|&weight| (weight / widest - level(weight, widest, most)).abs() < ROUNDED_WITHIN);
            let Some(normal) = self.best_normal_scale().filter(|_| !is_rounded) else { return widest };
            let deviation = (squares[output] / (weights.len() / outputs) as f32).sqrt();
            // Real weights have longer tails, so take the geometric mean of the unclipped scale and the normal optimum.
            nearest_f16((widest * normal * deviation).sqrt().min(widest).max(LEAST_SCALE))
        };
        (0..outputs).map(scale).collect()
    }

    /// The levels of a row-major matrix under those scales.
    pub(crate) fn levels(self, weights: &[f32], scales: &[f32]) -> Vec<i8> {
        let most = f32::from(self.highest_level());
        weights.iter().zip(scales.iter().cycle()).map(|(&weight, &scale)| level(weight, scale, most) as i8).collect()
    }

    /// Flat weights as a model file would store them. A value that is not finite stays.
    pub fn rounded(self, shape: &Shape, flat: &[f32]) -> Vec<f32> {
        let mut flat = flat.to_vec();
        let most = f32::from(self.highest_level());
        for matrix in &shape.matrices {
            let own = &mut flat[matrix.span()];
            let weights = &mut own[..matrix.inputs * matrix.cols];
            let scales = self.scales(weights, matrix.cols);
            for row in weights.chunks_exact_mut(matrix.cols) {
                for (weight, &scale) in row.iter_mut().zip(&scales) {
                    *weight = if weight.is_finite() { level(*weight, scale, most) * scale } else { *weight };
                }
            }
            own[matrix.bias_row * matrix.cols..][..matrix.cols].iter_mut().for_each(|bias| *bias = nearest_f16(*bias));
        }
        flat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounded_weights_keep_their_scales_and_levels() {
        let weights: Vec<f32> = (0..300).map(|at| (at as f32 * 0.7).sin().powi(5)).collect();
        for bits in (3..=8).map(WeightBits) {
            let scales = bits.scales(&weights, 3);
            let levels = bits.levels(&weights, &scales);
            assert_eq!(levels.iter().map(|level| level.abs()).max(), Some(bits.highest_level()));
            let values = levels.iter().zip(scales.iter().cycle()).map(|(&level, scale)| f32::from(level) * scale);
            let rounded: Vec<f32> = values.collect();
            assert_eq!(bits.scales(&rounded, 3), scales);
            assert_eq!(bits.levels(&rounded, &scales), levels);
        }
    }
}
