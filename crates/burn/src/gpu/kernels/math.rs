//! What every kernel shares.
//!
//! ```text
//! Four   four neighbouring floats of a row; offsets and strides count these unless they say otherwise
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::vector::math::{EXP_LIMIT, SQUASH_SCALE};

/// Threads in a workgroup: the most that every adapter allows.
pub const THREADS: usize = 256;

pub type Four = Vector<f32, Const<4>>;

#[cube]
pub fn exp(x: f32) -> f32 {
    f32::exp(clamp(x, comptime!(-EXP_LIMIT), EXP_LIMIT))
}

#[cube]
pub fn sigmoid(x: Four) -> Four {
    Four::new(1.0) / (Four::new(1.0) + Four::exp(clamp(-x, Four::new(comptime!(-EXP_LIMIT)), Four::new(EXP_LIMIT))))
}

/// The slope of `x * gate`, where `gate` is `sigmoid(x)`.
#[cube]
pub fn silu_slope(x: Four, gate: Four) -> Four {
    gate + x * gate * (Four::new(1.0) - gate)
}

#[cube]
pub fn squash(x: f32) -> f32 {
    let size = (u32::reinterpret(1.0 + f32::abs(x)) - 0x3f80_0000) as f32 * SQUASH_SCALE;
    select(x < 0.0, -size, size)
}

#[cube]
pub fn total(x: Four) -> f32 {
    (x.extract(0usize) + x.extract(1usize)) + (x.extract(2usize) + x.extract(3usize))
}
