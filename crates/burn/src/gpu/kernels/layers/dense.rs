//! A dense layer.
//!
//! ```text
//! sums, after the forward pass   the slope of the output
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use crate::gpu::kernels::math::{Stored, narrow, sigmoid, silu_slope, widen};
use crate::gpu::kernels::sites::{Mask, Site, kept};

#[cube]
pub fn forward<E: Float>(space: &mut [Stored<E>], row: usize, unit: usize, mask: &Mask, #[comptime] site: Site) {
    let at = row * site.stride + unit;
    let sum = widen::<E>(space[at + site.sums]);
    let (gate, factor) = (sigmoid(sum), kept(mask, row, unit, site));
    space[at + site.outputs] = narrow::<E>(factor * sum * gate);
    space[at + site.sums] = narrow::<E>(factor * silu_slope(sum, gate));
}

#[cube]
pub fn backward<E: Float>(space: &mut [Stored<E>], row: usize, unit: usize, #[comptime] site: Site) {
    let at = row * site.stride + unit;
    let (back, slope) = (widen::<E>(space[at + site.outputs]), widen::<E>(space[at + site.sums]));
    space[at + site.sums] = narrow::<E>(slope * back);
}
