//! How the current byte and word have gone.

use super::row::Outcome;
use crate::vector::math::{exp, ln};

/// Sums over their finished bits, in nats.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spans {
    /// What the specialist would have saved against the reference.
    byte_gain: f32,
    word_gain: f32,
    /// What the reference cost.
    byte_cost: f32,
    word_cost: f32,
    last_byte_cost: f32,
}

impl Spans {
    /// The inputs that it gives.
    pub const COLUMNS: usize = 5;

    /// The columns, before they are squashed.
    #[inline(always)]
    pub fn sums(&self) -> [f32; Self::COLUMNS] {
        [3.0 * self.byte_gain, 3.0 * self.word_gain, self.byte_cost, self.word_cost, self.last_byte_cost]
    }

    /// What the specialist would have saved on a row where it had this `margin`.
    #[inline(always)]
    pub fn gain(outcome: &Outcome, margin: f32) -> f32 {
        outcome.cost - ln(1.0 + exp((2.0 * outcome.miss - 1.0) * margin))
    }

    /// Takes in a row.
    #[inline(always)]
    pub fn extend(&mut self, cost: f32, gain: f32) {
        self.byte_gain += gain;
        self.word_gain += gain;
        self.byte_cost += cost;
        self.word_cost += cost;
    }

    /// Starts the next byte, and the next word unless this one goes on.
    #[inline(always)]
    pub fn finish_byte(&mut self, word_goes_on: bool) {
        let Self { word_gain, word_cost, byte_cost, .. } = *self;
        *self = Self { last_byte_cost: byte_cost, ..Self::default() };
        if word_goes_on {
            self.word_gain = word_gain;
            self.word_cost = word_cost;
        }
    }
}
