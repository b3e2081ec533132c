//! The few functions that a mixer needs, with the same result on every machine.
//!
//! Only IEEE 754 addition, multiplication, division and integer operations appear here, in a fixed
//! order. `header/math.h` repeats each function operation for operation.

use std::f32::consts::{LN_2, LOG2_E};

const ONE_BITS: u32 = 0x3f80_0000;
/// Adding this leaves a small number's nearest integer, ties to even, in the low mantissa bits.
pub const ROUNDER: f32 = 12_582_912.0;
/// `exp` saturates here, which keeps products of gates far from the subnormal range.
pub const EXP_LIMIT: f32 = 20.0;
/// `2^f` within ±1/2 is about 1 plus these times the powers of `f`.
pub const EXP2_TERMS: [f32; 5] = [0.693_146_9, 0.240_222_38, 0.055_508_93, 0.009_671_698, 0.001_321_867_2];
/// Turns the distance between two floats' bit patterns into about the log of their ratio.
pub const SQUASH_SCALE: f32 = LN_2 / 8_388_608.0;

/// `x` held within `±limit`; NaN becomes `-limit`.
#[inline(always)]
pub fn clamp(x: f32, limit: f32) -> f32 {
    let x = if x > -limit { x } else { -limit };
    if x < limit { x } else { limit }
}

/// `e^x` to a relative error of about 1e-6.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exps([x])[0]
}

/// [`exp`] of several values. Their steps are interleaved, so that no long chain of dependencies leaves the
/// processor waiting.
#[inline(always)]
pub fn exps<const N: usize>(x: [f32; N]) -> [f32; N] {
    let [mut shifted, mut f, mut out] = [[EXP2_TERMS[4]; N]; 3];
    for i in 0..N {
        let power = clamp(x[i], EXP_LIMIT) * LOG2_E;
        shifted[i] = power + ROUNDER;
        f[i] = power - (shifted[i] - ROUNDER);
    }
    macro_rules! horner {
        ($($term:expr),*) => {$(
            for i in 0..N {
                out[i] = $term + f[i] * out[i];
            }
        )*};
    }
    horner!(EXP2_TERMS[3], EXP2_TERMS[2], EXP2_TERMS[1], EXP2_TERMS[0], 1.0);
    for i in 0..N {
        out[i] = f32::from_bits(out[i].to_bits().wrapping_add(shifted[i].to_bits() << 23));
    }
    out
}

/// The natural log of a positive, normal `x`.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    const SQRT_HALF_BITS: u32 = 0x3f35_04f3;
    let moved = x.to_bits().wrapping_add(ONE_BITS - SQRT_HALF_BITS);
    let exponent = (moved >> 23) as i32 - 127;
    let mantissa = f32::from_bits((moved & 0x007f_ffff) + SQRT_HALF_BITS);
    let r = (mantissa - 1.0) / (mantissa + 1.0);
    let r2 = r * r;
    exponent as f32 * LN_2 + r * (2.0 + r2 * (0.666_666_7 + r2 * (0.4 + r2 * 0.292_5)))
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// The natural log of a positive `x`, exact at powers of two and linear in between.
#[inline(always)]
pub fn rough_ln(x: f32) -> f32 {
    x.to_bits().wrapping_sub(ONE_BITS) as i32 as f32 * SQUASH_SCALE
}

/// About `sign(x) ln(1 + |x|)`.
#[inline(always)]
pub fn squash(x: f32) -> f32 {
    rough_ln(1.0 + x.abs()).copysign(x)
}

/// The inverse of [`squash`].
pub fn unsquash(x: f32) -> f32 {
    (f32::from_bits((x.abs() / SQUASH_SCALE).round() as u32 + ONE_BITS) - 1.0).copysign(x)
}

/// `1 / sqrt(x)` for a positive, normal `x`, to within 4%.
#[inline(always)]
pub fn rough_inverse_root(x: f32) -> f32 {
    f32::from_bits(0x5f37_59df - (x.to_bits() >> 1))
}

/// `x` flushed and held within ±4096, so that a product of two such values is neither subnormal nor huge.
#[inline(always)]
pub fn clamp_finite(x: f32) -> f32 {
    flush_subnormal(clamp(x, 4096.0))
}

/// Rounds a decaying value to a multiple of about 1e-16, so that it never becomes subnormal.
/// Fast-math programs flush subnormals to zero, and would otherwise drift from the others.
#[inline(always)]
pub fn flush_subnormal(x: f32) -> f32 {
    (x + 1e-9) - 1e-9
}

/// The nearest integer within ±127, ties to even.
#[inline(always)]
pub fn round_i8(x: f32) -> i8 {
    (clamp(x, 127.0) + ROUNDER).to_bits() as i8
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid() -> impl Iterator<Item = f32> {
        (-16_000..=16_000).map(|i| i as f32 / 1000.0)
    }

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for x in grid() {
            let exact = f64::from(x).exp();
            assert!((f64::from(exp(x)) / exact - 1.0).abs() < 2e-6, "exp {x}");
            assert!((ln(exact as f32) - x).abs() < 2e-6, "ln {exact}");
        }
    }

    #[test]
    fn rounding_is_to_even_and_clipped() {
        let values = [0.5, 1.5, -2.5, 126.7, 500.0, -500.0];
        assert_eq!(values.map(round_i8), [0, 2, -2, 127, 127, -127]);
    }

    #[test]
    fn squash_follows_the_logarithm() {
        for x in grid() {
            assert!((squash(x) - x.abs().ln_1p().copysign(x)).abs() < 0.06);
        }
    }
}
