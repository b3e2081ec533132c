//! Columns that plainly leak the bit which they predict, in data that no [proof](crate::compressor) has cleared.
//!
//! Each column in turn is fitted as a correction to `final_p`, and its gain is the share of `final_p`'s cost that this
//! saves. The compressor has already mixed all that it knew, so an honest column gains a percent or two at most. A
//! column that was read after the update gains far more. A leaking prediction also needs a weight well above 1, which
//! a calibrated logit never does, so a smaller gain is enough to refuse it.

use std::f32::consts::LN_2;

use mixtrain_runtime::spec::Role;
use mixtrain_runtime::vector::math::{exp, ln, sigmoid};
use rayon::prelude::*;

use super::sample::Sample;
use super::{Finding, Severity, listed};

/// The largest gain allowed to a prediction column, and to a side or context column.
const MAX_PREDICTION_GAIN: f64 = 0.15;
const MAX_SIDE_GAIN: f64 = 0.20;
/// The largest gain allowed to a prediction whose fitted weight is over `HIGH_WEIGHT`.
const MAX_GAIN_AT_HIGH_WEIGHT: f64 = 0.012;
const HIGH_WEIGHT: f32 = 2.0;
/// An honest prediction can earn a high weight by being underconfident. That cannot explain a residual whose standard
/// deviation is below this, so for such a residual a lower weight already counts as high.
const SMALL_RESIDUAL: f32 = 0.35;
const HIGH_WEIGHT_FOR_SMALL_RESIDUAL: f32 = 1.2;
/// One honest expert adds little to many, so a column that gains this much from a weight over 1 probably knows its bit.
const MAX_GAIN_AMONG_MANY: f64 = 0.04;
const MANY_EXPERTS: usize = 12;
/// Below this many nats a row, a growing share of the cost comes from the compressor's slow learning, which an honest
/// column can correct. The limits on the gain then rise, by a factor of up to 3.
const USUAL_COST: f64 = 0.12;
/// A gain is measured against at least this many nats a row, since the cost of a more regular stream is mostly the
/// compressor's cold start.
const MIN_COST: f64 = 0.004;
const BINS: usize = 1 << 12;

/// The cost in nats of a bit under a logit.
#[inline(always)]
fn nats(logit: f32, bit: f32) -> f32 {
    let against = (1.0 - 2.0 * bit) * logit;
    ln(1.0 + exp(-against.abs())) + against.max(0.0)
}

/// The prediction of `final_p` on each row, which the columns are fitted to correct.
struct Baseline {
    /// The logit of `final_p`, times the factor that calibrates it, so that no column is credited with that correction.
    logits: Vec<f32>,
    bits: Vec<f32>,
    /// `p (1 - p)`, the loss's second derivative by the logit, which weights each row in an inner product.
    curvatures: Vec<f32>,
    /// The experts that each prediction is compared with, and the sum of their logits on each row.
    trusted_experts: Vec<usize>,
    trusted_sums: Vec<f32>,
    cost: f64,
}

impl Baseline {
    /// The experts' mean leaves out `suspect`, and the vouched columns, which are never tested. A leak within that mean
    /// would show in every other column's residual.
    fn new(sample: &Sample, suspect: Option<usize>) -> Self {
        let mut trusted_experts = sample.columns.experts();
        trusted_experts.retain(|&at| Some(at) != suspect && !sample.vouched.contains(&sample.columns[at].name));
        let factor = sample.final_tally().best_factor().clamp(0.25, 4.0);
        let logits: Vec<f32> = sample.final_p.iter().map(|p| factor * p.logit()).collect();
        let bits: Vec<f32> = sample.labels.iter().map(|&label| label.into()).collect();
        Self {
            curvatures: logits.iter().map(|&logit| sigmoid(logit) * sigmoid(-logit)).collect(),
            cost: logits.iter().zip(&bits).map(|(&logit, &bit)| f64::from(nats(logit, bit))).sum(),
            trusted_sums: sample.logit_sums(&trusted_experts),
            trusted_experts,
            logits,
            bits,
        }
    }

    fn inner_product(&self, a: &[f32], b: &[f32]) -> f64 {
        self.curvatures.iter().zip(a).zip(b).map(|((curvature, a), b)| f64::from(curvature * a * b)).sum()
    }

    /// Subtracts from `values` their projection on `other`.
    fn project_out(&self, values: &mut [f32], other: &[f32]) {
        let share = (self.inner_product(values, other) / (self.inner_product(other, other) + 1e-9)) as f32;
        values.iter_mut().zip(other).for_each(|(value, other)| *value -= share * other);
    }

    /// Clips `values` to three standard deviations, and returns the standard deviation.
    fn clip(&self, values: &mut [f32]) -> f32 {
        let total: f32 = self.curvatures.iter().sum();
        let deviation = (self.inner_product(values, values) as f32 / (total + 1e-9)).sqrt();
        values.iter_mut().for_each(|value| *value = value.clamp(-3.0 * deviation, 3.0 * deviation));
        deviation
    }

    /// The best weight with which to add `values` to the logits, by Newton's method, and the nats that it saves.
    fn fit_weight(&self, values: &[f32]) -> (f32, f64) {
        let rows = || self.logits.iter().zip(&self.bits).zip(values);
        let mut best = (0.0, 0.0);
        for _ in 0..6 {
            let [mut gradient, mut curvature] = [0.0, 1e-9];
            for ((logit, bit), value) in rows() {
                let p = sigmoid(logit + best.0 * value);
                gradient += f64::from((bit - p) * value);
                curvature += f64::from(p * (1.0 - p) * value * value);
            }
            if gradient * gradient / curvature < 0.002 * self.cost {
                break;
            }
            let cost_at = |weight: f32| -> f64 {
                rows().map(|((logit, &bit), value)| f64::from(nats(logit + weight * value, bit))).sum()
            };
            let weights = [1.0, 0.25].map(|share| best.0 + share * (gradient / curvature) as f32);
            let mut steps = weights.into_iter().map(|weight| (weight, self.cost - cost_at(weight)));
            let Some(better) = steps.find(|step| step.1 > best.1) else { break };
            best = better;
        }
        best
    }

    /// The nats saved by a bias for each key and each sign of `final_p`'s logit. The biases are learnt online, after
    /// each prediction, so that they cannot overfit.
    fn fit_offsets(&self, keys: impl Iterator<Item = i32>) -> f64 {
        let mut bins = vec![[0.0f32, 2.0]; 2 * BINS];
        let mut cost = 0.0;
        for ((&logit, &bit), key) in self.logits.iter().zip(&self.bits).zip(keys) {
            let bin = (key as u32).wrapping_mul(0x9e37_79b1) >> (32 - BINS.ilog2());
            let [offset, curvature] = &mut bins[2 * bin as usize + usize::from(logit > 0.0)];
            cost += f64::from(nats(logit + *offset, bit));
            let p = sigmoid(logit + *offset);
            *curvature += p * (1.0 - p);
            *offset += (bit - p) / *curvature;
        }
        self.cost - cost
    }

    /// The nats that a prediction saves, and the largest gain allowed to it. The fit uses its residual, after `final_p`
    /// and the other experts' mean are projected out. A leak moves a logit only slightly, so it shows only once the
    /// signal that all predictions share is gone.
    fn saved_by_prediction(&self, mut logits: Vec<f32>, is_trusted: bool) -> (f64, f64) {
        let others = (self.trusted_experts.len() - usize::from(is_trusted)).max(1) as f32;
        let mean_of_others = |(sum, own): (&f32, &f32)| (sum - if is_trusted { *own } else { 0.0 }) / others;
        let mut mean: Vec<f32> = self.trusted_sums.iter().zip(&logits).map(mean_of_others).collect();
        self.project_out(&mut mean, &self.logits);
        self.project_out(&mut logits, &self.logits);
        self.project_out(&mut logits, &mean);
        let deviation = self.clip(&mut logits);
        let (weight, saved) = self.fit_weight(&logits);
        let high_weight = if deviation < SMALL_RESIDUAL { HIGH_WEIGHT_FOR_SMALL_RESIDUAL } else { HIGH_WEIGHT };
        let is_among_many = weight > 1.0 && self.trusted_experts.len() >= MANY_EXPERTS;
        let limit = if is_among_many { MAX_GAIN_AMONG_MANY } else { MAX_PREDICTION_GAIN };
        (saved, if weight > high_weight { MAX_GAIN_AT_HIGH_WEIGHT } else { limit })
    }

    /// The nats that a side or context column saves, by its value or by its change since the row before.
    fn saved_by_side(&self, keys: &[i32]) -> f64 {
        let changes = std::iter::once(0).chain(keys.windows(2).map(|pair| (pair[1] - pair[0]).clamp(-2, 2)));
        self.fit_offsets(keys.iter().copied()).max(self.fit_offsets(changes))
    }

    /// A column's gain, if that is over its limit.
    fn excessive_gain(&self, sample: &Sample, at: usize) -> Option<f64> {
        let column = &sample.columns[at];
        let (saved, limit) = match column.role {
            _ if sample.vouched.contains(&column.name) => return None,
            Role::Place | Role::Online => return None,
            Role::Side | Role::Context => (self.saved_by_side(&sample.integers(at)), MAX_SIDE_GAIN),
            _ => self.saved_by_prediction(sample.logits(at), self.trusted_experts.contains(&at)),
        };
        let rows = self.bits.len() as f64;
        let share = saved / self.cost.max(MIN_COST * rows);
        let leniency = (USUAL_COST * rows / self.cost).clamp(1.0, 3.0);
        (share > leniency * limit && sample.is_significant(saved / f64::from(LN_2) / rows)).then_some(share)
    }
}

/// Names the columns that tell far more about the bit than `final_p` knew, unless the user has vouched for them.
pub fn diagnose(sample: &Sample) -> Option<Finding> {
    let baseline = Baseline::new(sample, None);
    let excessive_gain = |at: usize| Some((baseline.excessive_gain(sample, at)?, at));
    let mut suspects: Vec<_> = (0..sample.columns.len()).into_par_iter().filter_map(excessive_gain).collect();
    suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (share, worst) = *suspects.first()?;
    let without_worst = Baseline::new(sample, Some(worst));
    let leaking =
        suspects.par_iter().filter(|&&(_, at)| at == worst || without_worst.excessive_gain(sample, at).is_some());
    let names: Vec<&str> = leaking.map(|&(_, at)| sample.columns[at].name.as_str()).collect();
    let first = names[0];
    let problem = format!(
        "the column {} tells far more about the bit than final_p knew: {first} alone would save {:.0}%. It was probably \
         read after the update, so that it knows its own bit and no decoder will have it; record it before. If it is \
         only a strong new column, record with `compressor`, which proves that; or check it with `mixtrain verify` and \
         `twin`, and then {}",
        listed(&names),
        100.0 * share,
        sample.how_to_vouch(first)
    );
    Some((Severity::Fatal, problem))
}
