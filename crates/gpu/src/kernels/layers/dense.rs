//! A dense layer: `output = silu(sum)`.
//!
//! ```text
//! sums   [width]
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use crate::kernels::dropout::{Mask, keep_scale};
use crate::kernels::math::{Stored, sigmoid, silu_slope};
use crate::kernels::strips::{read, write};
use crate::plan::LayerOffsets;

#[cube]
pub fn forward<E: Float>(activations: &mut [Stored<E>], own: usize, mask: &Mask, #[comptime] layer: LayerOffsets) {
    for strip in 0..layer.width {
        let sum = read::<E>(&*activations, own, layer.sums + strip);
        write::<E>(activations, own, layer.outputs + strip, sum * sigmoid(sum) * keep_scale(mask, strip, layer));
    }
}

#[cube]
pub fn backward<E: Float>(activations: &mut [Stored<E>], own: usize, mask: &Mask, #[comptime] layer: LayerOffsets) {
    for strip in 0..layer.width {
        let sum = read::<E>(&*activations, own, layer.sums + strip);
        let gradient = read::<E>(&*activations, own, layer.output_gradient + strip) * keep_scale(mask, strip, layer);
        write::<E>(activations, own, layer.sums + strip, gradient * silu_slope(sum, sigmoid(sum)));
    }
}
