//! From a compressor's float logit to the int8 that training saw: through f16, then by the scale.

use half::f16;

use crate::math::round_i8;
use crate::spec::Columns;

/// The value that a reader takes from a trace that recorded `logit`: the nearest f16, with NaN as 0
/// and an infinity as the experts' bound.
#[inline(always)]
pub fn as_recorded(logit: f32) -> f32 {
    const SMALLEST_NORMAL: u32 = 0x3880_0000;
    const ROUNDS_TO_INFINITY: u32 = 0x477f_f000;
    const INFINITY: u32 = 0x7f80_0000;
    let bits = logit.abs().to_bits();
    // Floats near a half have the spacing of the subnormal f16s. No branches, so that this vectorises.
    let (subnormal, normal) = ((logit.abs() + 0.5) - 0.5, f32::from_bits((bits + 0xfff + (bits >> 13 & 1)) & !0x1fff));
    let size = if bits < SMALLEST_NORMAL { subnormal } else { normal };
    let size = if bits < ROUNDS_TO_INFINITY { size } else { Columns::EXPERT_BOUND };
    let size = if bits <= INFINITY { size } else { 0.0 };
    size.copysign(logit)
}

/// The stored count of a logit.
#[inline(always)]
pub fn count(logit: f32, scale: f32) -> i8 {
    round_i8(as_recorded(logit) / scale)
}

/// The stored count of a trace's logit.
pub fn quantise(logit: f16, scale: f32) -> i8 {
    count(logit.to_f32(), scale)
}

/// Whether a trace's logit lies beyond what a count can hold.
pub fn clips(logit: f16, scale: f32) -> bool {
    (as_recorded(logit.to_f32()) / scale).abs().round_ties_even() > 127.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_that_of_a_real_f16() {
        for step in 0..1u32 << 20 {
            for logit in [0, 1, 0xfff].map(|low| f32::from_bits(step << 12 | low)) {
                let expected = match f16::from_f32(logit).to_f32() {
                    value if value.is_nan() => 0.0,
                    value if value.is_infinite() => 12.203f32.copysign(value),
                    value => value,
                };
                assert_eq!(as_recorded(logit), expected, "{logit}");
            }
        }
    }

    #[test]
    fn an_infinite_final_mixer_is_stored_at_the_experts_bound() {
        assert_eq!([f32::INFINITY, -100.0, f32::NAN].map(|logit| count(logit, 16.0 / 127.0)), [97, -127, 0]);
    }
}
