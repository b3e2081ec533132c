//! Where a layer's values lie, in a buffer of its own or in workgroup memory.
//!
//! ```text
//! a row   sums [parts, hidden] | outputs [hidden] | 1 0 0 0 ... [constant]
//! ```
//!
//! The constant picks up the next layer's bias. The forward pass leaves in the sums what the backward pass needs.
//! That finds the outputs' gradient in place of the outputs, and leaves the sums' gradient in place of the sums.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::shape::Matrix;
use mixtrain_train::Dropout;

use super::math::Four;

const MIX_FIRST: u32 = Dropout::MIX[0];
const MIX_SECOND: u32 = Dropout::MIX[1];

/// A matrix of weights, in Fours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Map {
    pub offset: usize,
    /// A row of its inputs, with the constant 1.
    pub inputs: usize,
    pub outputs: usize,
}

impl Map {
    pub fn new(matrix: &Matrix) -> Self {
        Self { offset: matrix.offset / 4, inputs: (matrix.bias_row + 1).div_ceil(4), outputs: matrix.cols / 4 }
    }
}

/// A layer's rows, in Fours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// Where the first row's sums start, and its outputs.
    pub sums: usize,
    pub outputs: usize,
    pub stride: usize,
    pub hidden: usize,
    /// The constant 1, and the zeros that fill the last block of a product. No more than `hidden`.
    pub constant: usize,
    /// Whether dropout applies.
    pub is_masked: bool,
}

impl Site {
    /// The rows of a hidden layer, from `start` on.
    pub fn new(matrix: &Matrix, start: usize) -> Self {
        let (sums, hidden) = (matrix.cols / 4, matrix.hidden() / 4);
        let (outputs, stride) = (start + sums, sums + hidden + 1);
        Self { sums: start, outputs, stride, hidden, constant: 1, is_masked: matrix.layer == 0 }
    }
}

/// The dropout of a site. `key` counts the units before its first row too.
#[derive(CubeType)]
pub struct Mask {
    pub key: u32,
    pub threshold: u32,
    pub gain: f32,
}

/// What dropout multiplies a Four of outputs by.
#[cube]
pub fn kept(mask: &Mask, row: usize, unit: usize, #[comptime] site: Site) -> Four {
    let mut factors = Four::new(1.0);
    if site.is_masked {
        #[unroll]
        for lane in 0..4usize {
            let hash = ((4 * (row * site.hidden + unit) + lane) as u32 + mask.key) * MIX_FIRST;
            factors.insert(lane, select((hash ^ (hash >> 15)) * MIX_SECOND >= mask.threshold, mask.gain, 0.0f32));
        }
    }
    factors
}
