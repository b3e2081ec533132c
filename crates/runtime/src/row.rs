//! One row as the model sees it: a reference logit, each expert's lead over it, and the inputs
//! that follow from those and from earlier rows.

use crate::features::Source;
use crate::layout::{BYTE_INPUTS, CONFIDENCE_INPUTS, Layout};
use crate::math::{exp, ln, settle, squash};
use crate::spec::Mode;

/// The prediction that the model corrects, turned so that it favours the likelier bit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference {
    /// +1 when a 1 is the likelier bit, else -1. It comes from integers, so all engines agree.
    pub sign: f32,
    /// The logit times `sign`.
    pub margin: f32,
    /// The probability of the less likely bit.
    pub doubt: f32,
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
        Self { sign, margin, doubt: odds / (1.0 + odds), hit_cost: ln(1.0 + odds) }
    }

    /// The logit of a 16-bit probability.
    #[inline(always)]
    pub fn logit_of(final_p: u16) -> f32 {
        let p = f32::from(final_p.max(1));
        ln(p / (65536.0 - p))
    }

    /// Reads a stored row, and writes each expert's lead over the reference.
    #[inline(always)]
    pub fn read(layout: &Layout, stored: &[i8], final_p: u16, leads: &mut [f32]) -> Self {
        let leads = &mut leads[..layout.experts.len()];
        let (mut counts, mut sum) = (0, 0.0);
        for ((lead, &column), scale) in leads.iter_mut().zip(&layout.experts).zip(&layout.scales) {
            *lead = f32::from(stored[column]) * scale;
            counts += i32::from(stored[column]);
            sum += *lead;
        }
        let reference = match layout.mode {
            Mode::Replace => Self::new(sum / leads.len() as f32, counts >= 0),
            Mode::Residual => Self::new(Self::logit_of(final_p), final_p >= 32768),
        };
        for lead in leads {
            *lead = reference.sign * *lead - reference.margin;
        }
        reference
    }

    /// The inputs that say how sure the reference is.
    #[inline(always)]
    pub fn confidence(&self) -> [f32; CONFIDENCE_INPUTS] {
        let entropy = self.hit_cost + self.margin * self.doubt;
        [0.25 * self.margin, squash(self.margin), 2.0 * entropy, self.sign]
    }

    /// How the reference fared, once the bit is known.
    #[inline(always)]
    pub fn outcome(&self, bit: bool) -> Outcome {
        let miss = if bit == (self.sign > 0.0) { 0.0 } else { 1.0 };
        let error = self.doubt - miss;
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

impl Outcome {
    /// The value that a running mean of `source` takes in; merit is this times an expert's lead.
    #[inline(always)]
    pub fn value(&self, source: Source) -> f32 {
        match source {
            Source::Merit => self.error,
            Source::Cost => self.cost,
            Source::Surprise => self.surprise,
            Source::Miss => self.miss,
        }
    }
}

/// Moves a running mean towards `value`.
#[inline(always)]
pub fn follow(mean: f32, value: f32, rate: f32) -> f32 {
    settle(mean + rate * (value - mean))
}

/// Takes a row into all running means.
#[inline(always)]
pub fn update_means(layout: &Layout, means: &mut [f32], leads: &[f32], outcome: &Outcome) {
    let (per_expert, per_row) = layout.split_means();
    let (expert_values, row_values) = means.split_at_mut(per_expert.len() * layout.experts.len());
    for (mean, values) in per_expert.iter().zip(expert_values.chunks_exact_mut(layout.experts.len())) {
        for (value, lead) in values.iter_mut().zip(leads) {
            *value = follow(*value, outcome.error * lead, mean.rate);
        }
    }
    for (mean, value) in per_row.iter().zip(row_values) {
        *value = follow(*value, outcome.value(mean.source), mean.rate);
    }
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
