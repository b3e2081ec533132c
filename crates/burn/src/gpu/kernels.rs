//! The CubeCL kernels. Each mirrors a part of `mixtrain-simd`, and uses its buffer layout.

// `#[cube]` makes launch functions with an argument for each of a kernel's, and cannot read every idiom.
#![allow(
    clippy::too_many_arguments,
    clippy::manual_is_multiple_of,
    clippy::manual_div_ceil,
    clippy::needless_range_loop
)]

pub mod features;
pub mod layers;
pub mod optimizer;
pub mod products;

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::math::EXP_LIMIT;

/// Threads in a workgroup: the most that every adapter allows.
pub const THREADS: usize = 256;

/// A launch of `count` workgroups.
pub fn groups(count: usize, threads: usize) -> (CubeCount, CubeDim) {
    (CubeCount::Static(count as u32, 1, 1), CubeDim::new_1d(threads as u32))
}

/// A launch of at least `count` threads. Small workgroups spread a small batch over the whole device.
pub fn threads(count: usize) -> (CubeCount, CubeDim) {
    let size = if count > 64 * 65535 { THREADS } else { 64 };
    groups(count.div_ceil(size), size)
}

#[cube]
fn exp(x: f32) -> f32 {
    f32::exp(clamp(x, comptime!(-EXP_LIMIT), EXP_LIMIT))
}

#[cube]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}
