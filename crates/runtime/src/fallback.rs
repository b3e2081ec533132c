//! Keeps a model from losing much on data unlike its training text. `header/probability.h` is the C twin.
//!
//! The coder gets the Bayesian mixture of the model's probability and a **backup**: `final_p` for a residual model, and
//! an online mixer for a replace one. Each is weighted by how well it has coded the stream so far. Such a mixture never
//! costs more than the backup and the 3 bits that the model is trusted with at the start. The model's lead is bounded
//! both ways, so that either can take over again within a few bytes.

use crate::inputs::experts::{Estimate, Experts};
use crate::online::PlainMixer;
use crate::probability::{Probability, ProbabilityBits};
use crate::spec::{Mode, Spec};
use crate::vector::math::{ln, sigmoid};

/// One nat in fixed point. The lead is an integer, so that the small costs of sure bits still add up.
const NAT: i32 = 1 << 24;
const FIRST_LEAD: i32 = 2 * NAT;
const MOST_LEAD: i32 = 32 * NAT;
const LEAST_LEAD: i32 = -16 * NAT;
/// From `TRUSTED_LEAD` up the coder gets the model's probability unmixed, and below `MIXED_LEAD` it gets the backup.
const TRUSTED_LEAD: i32 = 18 * NAT;
const MIXED_LEAD: i32 = -10 * NAT;

/// What a model falls back on.
enum Backup {
    FinalP,
    /// The reference, which the online mixers before the network give.
    Reference,
    /// A frozen reference, plus the sum of a mixer that learns at this rate.
    Mixer(PlainMixer, f32),
}

/// The state of one stream.
pub struct Fallback {
    mixture: Mixture,
    backup: Backup,
}

impl Fallback {
    /// At the start of a stream, if the model falls back.
    pub fn new(spec: &Spec) -> Option<Self> {
        let backup = match (spec.mode, spec.backup_mixer) {
            (Mode::Residual, _) => Backup::FinalP,
            (Mode::Replace, None) => Backup::Reference,
            (Mode::Replace, Some(mixer)) => Backup::Mixer(PlainMixer::new(spec.columns.experts().len()), mixer.rate),
        };
        spec.fallback.then(|| Self { mixture: Mixture::new(spec.probability_bits), backup })
    }

    /// Goes back to the start of a stream.
    pub fn restart(&mut self) {
        self.mixture = Mixture::new(self.mixture.bits);
        if let Backup::Mixer(mixer, _) = &mut self.backup {
            mixer.restart();
        }
    }

    /// Whether rows that skip the network fall back too. A residual model leaves those to `final_p` anyway.
    pub fn covers_sure_rows(&self) -> bool {
        !matches!(self.backup, Backup::FinalP)
    }

    /// The backup's probability on the row that `experts` last read.
    #[inline(always)]
    pub fn backup(&mut self, experts: &Experts, final_p: Probability) -> Probability {
        let Estimate { sign, margin } = experts.estimate;
        let logit = match &mut self.backup {
            Backup::FinalP => return final_p,
            Backup::Reference => sign * margin,
            Backup::Mixer(mixer, _) => sign * margin + mixer.sum(experts.all()),
        };
        Probability::of_logit(logit, self.mixture.bits)
    }

    /// The probability for the coder.
    #[inline(always)]
    pub fn mix(&mut self, model: Probability, backup: Probability) -> Probability {
        self.mixture.mix(model, backup)
    }

    /// Takes in the bit that was coded.
    #[inline(always)]
    pub fn update(&mut self, bit: bool) {
        self.mixture.update(bit);
        if let Backup::Mixer(mixer, rate) = &mut self.backup {
            let p_other = self.mixture.backup.share_of(!bit) as f32 / 4_294_967_296.0;
            mixer.learn(*rate, if bit { p_other } else { -p_other });
        }
    }
}

/// Two probabilities, and the evidence for each.
#[derive(Clone, Copy, Debug)]
struct Mixture {
    bits: ProbabilityBits,
    /// How much less the model has cost than the backup, which is the log odds of its weight in the mixture.
    lead: i32,
    model: Probability,
    backup: Probability,
}

impl Mixture {
    /// At the start of a stream.
    fn new(bits: ProbabilityBits) -> Self {
        Self { bits, lead: FIRST_LEAD, model: Probability::EVEN, backup: Probability::EVEN }
    }

    /// The probability for the coder.
    #[inline(always)]
    fn mix(&mut self, model: Probability, backup: Probability) -> Probability {
        self.model = model;
        self.backup = backup.rounded(self.bits);
        let [leader, other] = if self.lead > 0 { [model, self.backup] } else { [self.backup, model] };
        if !(MIXED_LEAD..TRUSTED_LEAD).contains(&self.lead) {
            return leader;
        }
        // A step away from the leader is at most half the way, so rounding cannot carry it past the other.
        let weight = sigmoid(-(self.lead.abs() as f32 / NAT as f32));
        let [leader, other] = [leader, other].map(|p| p.numerator(self.bits) as i32);
        // The step is rounded towards the backup. Near certainty, rounding away from it would lose on every miss.
        let rounding = if self.lead > 0 { (other - leader).signum() } else { 0 };
        Probability::new((leader + (weight * (other - leader) as f32) as i32 + rounding) as u32, self.bits)
    }

    /// Updates the lead with the bit that was coded.
    #[inline(always)]
    fn update(&mut self, bit: bool) {
        let gain = ln(self.model.share_of(bit) as f32 / self.backup.share_of(bit) as f32);
        // While the coder gets the backup alone, the model's gains save nothing, so they must not offset later losses.
        let most = if self.lead < MIXED_LEAD { MIXED_LEAD } else { MOST_LEAD };
        self.lead = (self.lead + (gain * NAT as f32) as i32).clamp(LEAST_LEAD, most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bits that the mixture, the model and the backup spend on rows of two logits and a bit.
    fn costs(bits: ProbabilityBits, rows: impl Iterator<Item = (f32, f32, bool)>) -> [f64; 3] {
        let mut fallback = Mixture::new(bits);
        let mut costs = [0.0; 3];
        for (model, recorded, bit) in rows {
            let [model, backup] = [model, recorded].map(|logit| Probability::of_logit(logit, bits));
            for (cost, p) in costs.iter_mut().zip([fallback.mix(model, backup), model, backup]) {
                *cost += 32.0 - f64::from(p.share_of(bit)).log2();
            }
            fallback.update(bit);
        }
        costs
    }

    #[test]
    fn no_stream_costs_much_more_than_under_final_p() {
        for bits in [ProbabilityBits::NARROW, ProbabilityBits::WIDEST] {
            for period in [1, 2, 3, 10, 100, 1000] {
                for (model, recorded) in [(0.3, 0.0), (20.0, 0.0), (20.0, -20.0), (9.0, 20.0), (-1.0, 2.0)] {
                    let rows = (0..20_000).map(|row| (model, recorded, row / period % 2 == 0 || recorded > 10.0));
                    let [mixed, _, baseline] = costs(bits, rows);
                    assert!(mixed < 1.001 * baseline + 8.0, "{period}, {model}, {recorded}: {mixed} and {baseline}");
                }
            }
        }
    }

    #[test]
    fn a_model_that_does_better_again_takes_over_again() {
        let rows = |first: u32| (first..20_000).map(|row| (1.0, 0.0, (row % 4 == 0) == (row < 10_000)));
        let [mixed, ..] = costs(ProbabilityBits::NARROW, rows(0));
        let [_, second_half, _] = costs(ProbabilityBits::NARROW, rows(10_000));
        assert!(mixed < 10_000.0 + second_half + 32.0, "{mixed} and {second_half}");
    }
}
