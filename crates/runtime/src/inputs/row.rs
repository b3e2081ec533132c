//! One row as the model sees it: a reference logit, its error, and the bits before the row.

use crate::spec::shape::{BYTE_INPUTS, CONFIDENCE_INPUTS};
use crate::vector::math::{exp, ln, squash};

/// The prediction that the model corrects, with its sign flipped where needed so that it favours the likelier bit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference {
    /// +1 when a 1 is the likelier bit, else -1. It never depends on the order of a sum, so all engines agree.
    pub sign: f32,
    /// The logit times `sign`.
    pub margin: f32,
    /// The probability of the less likely bit.
    pub p_miss: f32,
    /// The cost in nats of the likelier bit.
    pub hit_cost: f32,
}

impl Reference {
    /// From a logit and the side that it favours.
    #[inline(always)]
    pub fn new(logit: f32, positive: bool) -> Self {
        let sign = if positive { 1.0 } else { -1.0 };
        let margin = sign * logit;
        let odds = exp(-margin);
        Self { sign, margin, p_miss: odds / (1.0 + odds), hit_cost: ln(1.0 + odds) }
    }

    /// The inputs that say how sure the reference is.
    #[inline(always)]
    pub fn confidence(&self) -> [f32; CONFIDENCE_INPUTS] {
        let entropy = self.hit_cost + self.margin * self.p_miss;
        [0.25 * self.margin, squash(self.margin), 2.0 * entropy, self.sign]
    }

    /// The reference's error and cost, once the bit is known.
    #[inline(always)]
    pub fn outcome(&self, bit: bool) -> Outcome {
        let miss = if bit == (self.sign > 0.0) { 0.0 } else { 1.0 };
        let error = self.p_miss - miss;
        Outcome { error, miss, cost: self.hit_cost + miss * self.margin, surprise: -error * self.margin }
    }
}

/// What a coded bit says about the reference.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// `sign * (bit - p)`: positive when more confidence would have paid.
    pub error: f32,
    /// 1 when the less likely bit came, else 0.
    pub miss: f32,
    /// The cost in nats.
    pub cost: f32,
    /// The cost less the expected cost.
    pub surprise: f32,
}

/// The inputs for a bit's place, the bits before it (`partial`, under a leading 1) and the last byte.
#[inline(always)]
pub fn byte_inputs(partial: u8, last: u8) -> [f32; BYTE_INPUTS] {
    let place = partial.ilog2() as usize;
    let mut inputs = [0.0; BYTE_INPUTS];
    inputs[place] = 1.0;
    for bit in 0..place {
        inputs[8 + bit] = f32::from(partial >> (place - 1 - bit) & 1) - 0.5;
    }
    for bit in 0..8 {
        inputs[15 + bit] = f32::from(last >> (7 - bit) & 1) - 0.5;
    }
    inputs
}
