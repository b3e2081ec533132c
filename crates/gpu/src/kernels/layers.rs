//! The activations of the native layers, a file to each kind.
//!
//! ```text
//! activations   sums              [parts, width]   what the layer's matrix gave; their gradient overwrites them
//!               outputs           [width]          and then a strip with the constant 1
//!               output_gradient   [width]          all layers share these strips
//! ```

mod dense;
pub mod recurrent;

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::dropout::Mask;
use super::math::{Four, Stored};
use super::strips::{constant, write};
use crate::plan::{LayerOffsets, Native};

/// From a tile's sums to its outputs.
#[cube]
pub fn forward<E: Float>(
    activations: &mut [Stored<E>],
    summaries: &[Four],
    panel: &mut [Four],
    own: usize,
    mask: &Mask,
    #[comptime] layer: LayerOffsets,
) {
    write::<E>(activations, own, comptime!(layer.outputs + layer.width), constant());
    for strip in 0..layer.width {
        match comptime!(layer.kind) {
            Native::Dense => dense::forward::<E>(activations, own, strip, mask, layer),
            Native::Recurrent => recurrent::forward::<E>(activations, summaries, panel, own, strip, mask, layer),
        }
    }
}

/// From the gradient of a tile's outputs to that of its sums.
#[cube]
pub fn backward<E: Float>(
    activations: &mut [Stored<E>],
    summaries: &[Four],
    panel: &mut [Four],
    own: usize,
    mask: &Mask,
    #[comptime] layer: LayerOffsets,
) {
    for strip in 0..layer.width {
        match comptime!(layer.kind) {
            Native::Dense => dense::backward::<E>(activations, own, strip, mask, layer),
            Native::Recurrent => recurrent::backward::<E>(activations, summaries, panel, own, strip, mask, layer),
        }
    }
}
