//! A coder's probability of a 1, and how many bits it has. `header/probability.h` is the C twin.

use bytemuck::{Pod, Zeroable};
use mixtrain_support::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::vector::math::{ln, sigmoid};

/// The bits of a coder's probabilities: it takes whole numbers from 1 to `2^bits - 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct ProbabilityBits(u32);

impl ProbabilityBits {
    /// The 16 bits of cmix's coder, which are the fewest that a model may have.
    pub const NARROW: Self = Self(16);
    /// The most, as in paq8px.
    pub const WIDEST: Self = Self(31);

    /// The number of bits.
    pub fn get(self) -> u32 {
        self.0
    }

    /// The numerator of the probability that is nearest to certainty.
    pub fn largest(self) -> u32 {
        (1 << self.0) - 1
    }

    /// Whether these are [`Self::NARROW`].
    pub fn is_narrow(&self) -> bool {
        *self == Self::NARROW
    }
}

impl Default for ProbabilityBits {
    fn default() -> Self {
        Self::NARROW
    }
}

impl TryFrom<u32> for ProbabilityBits {
    type Error = Error;

    fn try_from(bits: u32) -> Result<Self> {
        ensure!((Self::NARROW.0..=Self::WIDEST.0).contains(&bits), "a probability has 16 to 31 bits, not {bits}");
        Ok(Self(bits))
    }
}

/// The probability of a 1, out of 2^32, so that those of any number of bits are of one type. It is never 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Probability(u32);

impl From<u16> for Probability {
    #[inline(always)]
    fn from(numerator: u16) -> Self {
        Self::new(numerator.into(), ProbabilityBits::NARROW)
    }
}

impl Probability {
    /// A half.
    pub const EVEN: Self = Self(1 << 31);

    /// `numerator / 2^bits`, held off 0 and 1.
    #[inline(always)]
    pub fn new(numerator: u32, bits: ProbabilityBits) -> Self {
        Self(numerator.max(1).min(bits.largest()) << (32 - bits.0))
    }

    /// The probability under which `bit` costs least.
    pub fn surest(bit: bool, bits: ProbabilityBits) -> Self {
        Self::new(if bit { u32::MAX } else { 0 }, bits)
    }

    /// What a coder makes of a logit: `floor(1 + (2^bits - 2) p)` out of `2^bits`.
    #[inline(always)]
    pub fn of_logit(logit: f32, bits: ProbabilityBits) -> Self {
        // The smaller tail keeps its precision, where `1 + 65534 p` in f32 would round near the top.
        let tail = (bits.largest() - 1) as f32 * sigmoid(-logit.abs());
        let floor = tail as u32;
        // In cmix, a logit that f32 cannot tell from certainty takes the last step.
        let is_certain = bits.is_narrow() && logit >= 17.0;
        let ceiling = if is_certain { 0 } else { floor + u32::from((floor as f32) < tail) };
        Self::new(if logit > 0.0 { bits.largest() - ceiling } else { 1 + floor }, bits)
    }

    /// The nearest numerator out of `2^bits`.
    #[inline(always)]
    pub fn numerator(self, bits: ProbabilityBits) -> u32 {
        (self.0 >> (31 - bits.0)).div_ceil(2).max(1).min(bits.largest())
    }

    /// The nearest probability of so many bits.
    #[inline(always)]
    pub fn rounded(self, bits: ProbabilityBits) -> Self {
        Self::new(self.numerator(bits), bits)
    }

    /// The probability of `bit`, out of 2^32.
    #[inline(always)]
    pub fn share_of(self, bit: bool) -> u32 {
        if bit { self.0 } else { self.0.wrapping_neg() }
    }

    /// The probability of a 0.
    pub fn complement(self) -> Self {
        Self(self.share_of(false))
    }

    /// The natural log of the odds of a 1.
    #[inline(always)]
    pub fn logit(self) -> f32 {
        ln(self.share_of(true) as f32 / self.share_of(false) as f32)
    }

    /// The number from 0 to 1.
    pub fn to_f64(self) -> f64 {
        f64::from(self.0) / 4_294_967_296.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logit_follows_the_coders_formula() {
        let narrow =
            |logit: f32| Probability::of_logit(logit, ProbabilityBits::NARROW).numerator(ProbabilityBits::NARROW);
        let errors = (-16_000..=16_000).map(|step| step as f32 / 1000.0).map(|logit| {
            let exact = (1.0 + 65534.0 / (1.0 + f64::from(-logit).exp())).floor();
            (f64::from(narrow(logit)) - exact).abs()
        });
        let errors: Vec<f64> = errors.filter(|&error| error > 0.0).collect();
        assert!(errors.len() < 40 && errors.iter().all(|&error| error == 1.0));
        assert_eq!([f32::NEG_INFINITY, 0.0, f32::INFINITY].map(narrow), [1, 32768, 65535]);
        assert_ne!(narrow(f32::NAN), 0);
    }

    #[test]
    fn wide_probabilities_keep_both_tails() {
        for logit in [-17.5, -3.0, 0.25, 17.5] {
            assert!((Probability::of_logit(logit, ProbabilityBits::WIDEST).logit() - logit).abs() < 0.03, "{logit}");
        }
    }

    #[test]
    fn rounding_is_to_the_nearest_and_never_reaches_certainty() {
        for bits in (16..=31).map(ProbabilityBits) {
            for numerator in [1, 2, 77, bits.largest()] {
                assert_eq!(Probability::new(numerator, bits).numerator(bits), numerator);
            }
            let ends = [false, true].map(|bit| Probability::surest(bit, ProbabilityBits::WIDEST).numerator(bits));
            assert_eq!(ends, [1, bits.largest()]);
        }
        assert_eq!(Probability::new(7 << 14, ProbabilityBits::WIDEST).numerator(ProbabilityBits::NARROW), 4);
    }
}
