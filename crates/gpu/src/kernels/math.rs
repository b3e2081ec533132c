//! What every kernel shares.
//!
//! ```text
//! Four     four neighbouring floats of a row; offsets and strides count these unless they say otherwise
//! Stored   a Four as memory holds it, in f32 or in f16
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use burn::tensor::f16;
use mixtrain_runtime::vector::math::{EXP_LIMIT, SQUASH_SCALE};

const HALF_LIMIT: f32 = f16::MAX.to_f32_const();

pub type Four = Vector<f32, Const<4>>;
pub type Stored<E> = Vector<E, Const<4>>;

/// An f16 saturates, because an infinite operand would turn a whole product into NaNs.
#[cube]
pub fn narrow<E: Float>(x: Four) -> Stored<E> {
    let bytes = E::size().comptime();
    let in_range =
        if comptime!(bytes == 2) { clamp(x, Four::new(comptime!(-HALF_LIMIT)), Four::new(HALF_LIMIT)) } else { x };
    Stored::<E>::cast_from(in_range)
}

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
pub fn squash_four(x: Four) -> Four {
    let mut squashed = Four::new(0.0);
    #[unroll]
    for lane in 0..4usize {
        squashed.insert(lane, squash(x.extract(lane)));
    }
    squashed
}

#[cube]
pub fn lane_sum(x: Four) -> f32 {
    (x.extract(0usize) + x.extract(1usize)) + (x.extract(2usize) + x.extract(3usize))
}
