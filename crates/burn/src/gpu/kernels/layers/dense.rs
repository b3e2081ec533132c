//! A dense layer.
//!
//! ```text
//! sums, after the forward pass   the slope of the output
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use crate::gpu::kernels::math::{Four, sigmoid, silu_slope};
use crate::gpu::kernels::sites::{Mask, Site, kept};

#[cube]
pub fn forward(space: &mut [Four], row: usize, unit: usize, mask: &Mask, #[comptime] site: Site) {
    let at = row * site.stride + unit;
    let sum = space[at + site.sums];
    let (gate, factor) = (sigmoid(sum), kept(mask, row, unit, site));
    space[at + site.outputs] = factor * sum * gate;
    space[at + site.sums] = factor * silu_slope(sum, gate);
}

#[cube]
pub fn backward(space: &mut [Four], row: usize, unit: usize, #[comptime] site: Site) {
    let at = row * site.stride + unit;
    let back = space[at + site.outputs];
    space[at + site.sums] *= back;
}
