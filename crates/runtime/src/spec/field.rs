//! How a trace records a value. A compressor's value is rounded the same way before a model sees it.

use serde::{Deserialize, Serialize};

use crate::vector::math::{ROUNDER, ln};

/// The largest logit of an expert in cmix, which is beyond what 16 bits can tell from certainty.
pub const EXPERT_BOUND: f32 = 12.203;

/// A little-endian number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    F32,
    F16,
    Bf16,
    I16,
    U16,
    I8,
    U8,
    U32,
}

impl Type {
    #[inline(always)]
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 => 1,
        }
    }

    /// The least and the greatest value of an integer type that f32 holds exactly.
    #[inline(always)]
    pub fn limits(self) -> Option<[f32; 2]> {
        match self {
            Self::F32 | Self::F16 | Self::Bf16 | Self::U32 => None,
            Self::I16 => Some([-32768.0, 32767.0]),
            Self::U16 => Some([0.0, 65535.0]),
            Self::I8 => Some([-128.0, 127.0]),
            Self::U8 => Some([0.0, 255.0]),
        }
    }
}

/// What a prediction's value is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// The natural log of the odds of a 1.
    #[default]
    Logit,
    /// The probability of a 1.
    Probability,
}

/// A value is the recorded number times `scale`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    #[serde(rename = "type")]
    pub kind: Type,
    pub unit: Unit,
    pub scale: f32,
}

impl Default for Field {
    fn default() -> Self {
        Self { kind: Type::F16, unit: Unit::Logit, scale: 1.0 }
    }
}

impl Field {
    /// The value that a reader takes from a trace that recorded `value`. NaN is 0.
    #[inline(always)]
    pub fn recorded(&self, value: f32) -> f32 {
        let number = if value.is_nan() { 0.0 } else { value / self.scale };
        let bits = number.to_bits();
        self.scale
            * match (self.kind, self.kind.limits()) {
                (_, Some([least, most])) => (number.clamp(least, most) + ROUNDER) - ROUNDER,
                (Type::F16, _) => as_f16(number),
                (Type::Bf16, _) => f32::from_bits((bits + 0x7fff + (bits >> 16 & 1)) & !0xffff),
                _ => number,
            }
    }

    /// A prediction's value as a logit.
    #[inline(always)]
    pub fn logit(&self, value: f32) -> f32 {
        let p = value.clamp(1e-7, 0.999_999_9);
        if self.unit == Unit::Probability { ln(p / (1.0 - p)) } else { value }
    }
}

/// The nearest f16, with NaN as 0 and an infinity as the experts' bound.
#[inline(always)]
pub fn as_f16(logit: f32) -> f32 {
    const SMALLEST_NORMAL: u32 = 0x3880_0000;
    const ROUNDS_TO_INFINITY: u32 = 0x477f_f000;
    const INFINITY: u32 = 0x7f80_0000;
    let bits = logit.abs().to_bits();
    // Floats near a half have the spacing of the subnormal f16s. No branches, so that this vectorises.
    let subnormal = (logit.abs() + 0.5) - 0.5;
    let normal = f32::from_bits((bits + 0xfff + (bits >> 13 & 1)) & !0x1fff);
    let size = if bits < SMALLEST_NORMAL { subnormal } else { normal };
    let size = if bits < ROUNDS_TO_INFINITY { size } else { EXPERT_BOUND };
    let size = if bits <= INFINITY { size } else { 0.0 };
    size.copysign(logit)
}

#[cfg(test)]
mod tests {
    use half::f16;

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
                assert_eq!(as_f16(logit), expected, "{logit}");
            }
        }
    }
}
