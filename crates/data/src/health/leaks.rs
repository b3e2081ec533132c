//! Columns that know their own bit.
//!
//! Each column in turn is allowed to correct `final_p`, and what that saves is set against what `final_p` cost. A
//! compressor has already mixed what it knew, so an honest column saves a percent or two at most. One that was read
//! after its update saves far more, and gives itself away sooner if it is a prediction: the bit then follows it
//! several times as far as it moves, which no calibrated logit can claim.

use std::f32::consts::LN_2;

use mixtrain_runtime::spec::Role;
use mixtrain_runtime::vector::math::{exp, ln, sigmoid};
use rayon::prelude::*;

use super::sample::Sample;
use super::{Finding, Severity, listed};

/// No prediction may save the first share of the cost alone, and no other column the second.
const MOST_SAVED_BY_PREDICTION: f64 = 0.15;
const MOST_SAVED_BY_NUMBER: f64 = 0.20;
/// Nor may a prediction save this share, if the bit follows it steeply.
const MOST_SAVED_STEEPLY: f64 = 0.012;
/// That is when the bit's logit moves by this much for each unit that the prediction does.
const STEEP: f32 = 2.0;
/// A prediction that stays this close to `final_p` cannot be timid as well, so there a lesser slope is steep.
const CLOSE: f32 = 0.35;
const STEEP_WHEN_CLOSE: f32 = 1.2;
/// Where many experts have been mixed, no honest one is worth a whole weight more and saves this share by it.
const MOST_SAVED_AMONG_MANY: f64 = 0.04;
const MANY_EXPERTS: usize = 12;
const WHOLE_WEIGHT: f32 = 1.0;
/// Below this many nats a row, more and more of the cost is the compressor's slow learning, which an honest column
/// can mend. The limits then rise, up to three times.
const USUAL_COST: f64 = 0.12;
/// A stream that costs less than this many nats a row is so regular that the compressor's slow start is most of its
/// cost. A saving is set against this much at least.
const LEAST_COST: f64 = 0.004;
const BINS: usize = 1 << 12;

/// The cost in nats of a bit under a logit.
#[inline(always)]
fn nats(logit: f32, bit: f32) -> f32 {
    let against = (1.0 - 2.0 * bit) * logit;
    ln(1.0 + exp(-against.abs())) + against.max(0.0)
}

/// What `final_p` knew of each row.
struct Baseline {
    /// Its logit, times the factor that calibrates it, so that no column is credited with that correction.
    logits: Vec<f32>,
    bits: Vec<f32>,
    /// `p (1 - p)`, which is how much a row's logit matters.
    weights: Vec<f32>,
    /// The experts that the others are held against, and the sum of their logits.
    witnesses: Vec<usize>,
    witness_sums: Vec<f32>,
    cost: f64,
}

impl Baseline {
    /// Neither `suspect` nor a vouched column is a witness: what it knows would seem to be known to all the others.
    fn new(sample: &Sample, suspect: Option<usize>) -> Self {
        let mut witnesses = sample.columns.experts();
        witnesses.retain(|&at| Some(at) != suspect && !sample.vouched.contains(&sample.columns[at].name));
        let factor = sample.final_tally().best_factor().clamp(0.25, 4.0);
        let logits: Vec<f32> = sample.final_p.iter().map(|p| factor * p.logit()).collect();
        let bits: Vec<f32> = sample.labels.iter().map(|&label| label.into()).collect();
        Self {
            weights: logits.iter().map(|&logit| sigmoid(logit) * sigmoid(-logit)).collect(),
            cost: logits.iter().zip(&bits).map(|(&logit, &bit)| f64::from(nats(logit, bit))).sum(),
            witness_sums: sample.logit_sums(&witnesses),
            witnesses,
            logits,
            bits,
        }
    }

    fn product(&self, a: &[f32], b: &[f32]) -> f64 {
        self.weights.iter().zip(a).zip(b).map(|((weight, a), b)| f64::from(weight * a * b)).sum()
    }

    /// Takes out of `values` what `other` explains.
    fn remove(&self, values: &mut [f32], other: &[f32]) {
        let share = (self.product(values, other) / (self.product(other, other) + 1e-9)) as f32;
        values.iter_mut().zip(other).for_each(|(value, other)| *value -= share * other);
    }

    /// Holds `values` within three deviations, and returns that deviation.
    fn clip(&self, values: &mut [f32]) -> f32 {
        let total: f32 = self.weights.iter().sum();
        let deviation = (self.product(values, values) as f32 / (total + 1e-9)).sqrt();
        values.iter_mut().for_each(|value| *value = value.clamp(-3.0 * deviation, 3.0 * deviation));
        deviation
    }

    /// The best multiple of `values` to add to the logits, by Newton's method, and the nats that it saves.
    fn fit_slope(&self, values: &[f32]) -> (f32, f64) {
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
            let saved_at = |slope: f32| {
                (
                    slope,
                    self.cost
                        - rows().map(|((logit, &bit), value)| f64::from(nats(logit + slope * value, bit))).sum::<f64>(),
                )
            };
            let mut steps =
                [1.0, 0.25].into_iter().map(|share| saved_at(best.0 + share * (gradient / curvature) as f32));
            let Some(better) = steps.find(|step| step.1 > best.1) else { break };
            best = better;
        }
        best
    }

    /// The nats saved by an offset for each key and side of `final_p`. The offsets are learnt row by row, after each
    /// has been used, so that none can gain by memorising.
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

    /// What a prediction saves, and the share of the cost that it may. Only what neither `final_p` nor the other experts
    /// explain of it is looked at: the trace of an update is small beside a logit.
    fn judge_prediction(&self, mut logits: Vec<f32>, is_witness: bool) -> (f64, f64) {
        let others = (self.witnesses.len() - usize::from(is_witness)).max(1) as f32;
        let mean_of_others = |(sum, own): (&f32, &f32)| (sum - if is_witness { *own } else { 0.0 }) / others;
        let mut mean: Vec<f32> = self.witness_sums.iter().zip(&logits).map(mean_of_others).collect();
        self.remove(&mut mean, &self.logits);
        self.remove(&mut logits, &self.logits);
        let alone = logits.clone();
        self.remove(&mut logits, &mean);
        let deviation = self.clip(&mut logits) + 1e-9;
        let (slope, saved) = self.fit_slope(&logits);
        let by_bins = self.fit_offsets(logits.iter().map(|value| (2.0 * value / deviation).round() as i32));
        let steep = if deviation < CLOSE { STEEP_WHEN_CLOSE } else { STEEP };
        let limit = if slope > steep && saved > MOST_SAVED_STEEPLY * self.cost {
            MOST_SAVED_STEEPLY
        } else if slope > WHOLE_WEIGHT && self.witnesses.len() >= MANY_EXPERTS {
            MOST_SAVED_AMONG_MANY
        } else {
            MOST_SAVED_BY_PREDICTION
        };
        (saved.max(by_bins).max(self.fit_slope(&alone).1), limit)
    }

    /// What any other column saves: by its value, its size, or its change since the row before.
    fn judge_number(&self, keys: &[i32]) -> f64 {
        let values: Vec<f32> = keys.iter().map(|&key| key as f32).collect();
        let signs: Vec<f32> = self.logits.iter().map(|logit| logit.signum()).collect();
        let signed: Vec<f32> = values.iter().zip(&signs).map(|(value, sign)| value * sign).collect();
        let by_slope = [values, signed].map(|mut values| {
            self.clip(&mut values);
            self.fit_slope(&values).1
        });
        let changes = std::iter::once(0).chain(keys.windows(2).map(|pair| (pair[1] - pair[0]).clamp(-2, 2)));
        let views: [fn(i32) -> i32; 3] = [|key| key, |key| key >> 3, |key| key & 1];
        let by_value = views.map(|view| self.fit_offsets(keys.iter().map(|&key| view(key))));
        by_slope.into_iter().chain(by_value).fold(self.fit_offsets(changes), f64::max)
    }

    /// The share of the cost that a column saves, if that is over its limit.
    fn judge(&self, sample: &Sample, at: usize) -> Option<f64> {
        let column = &sample.columns[at];
        let (saved, limit) = match column.role {
            _ if sample.vouched.contains(&column.name) => return None,
            Role::Place => return None,
            Role::Side | Role::Context => (self.judge_number(&sample.integers(at)), MOST_SAVED_BY_NUMBER),
            _ => self.judge_prediction(sample.logits(at), self.witnesses.contains(&at)),
        };
        let rows = self.bits.len() as f64;
        let share = saved / self.cost.max(LEAST_COST * rows);
        let leniency = (USUAL_COST * rows / self.cost).clamp(1.0, 3.0);
        (share > leniency * limit && sample.is_significant(saved / f64::from(LN_2) / rows)).then_some(share)
    }
}

/// Names the columns that tell far more about the bit than `final_p` knew, unless the user has vouched for them.
pub fn diagnose(sample: &Sample) -> Option<Finding> {
    let baseline = Baseline::new(sample, None);
    let judge = |at: usize| Some((baseline.judge(sample, at)?, at));
    let mut suspects: Vec<(f64, usize)> = (0..sample.columns.len()).into_par_iter().filter_map(judge).collect();
    suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (share, worst) = *suspects.first()?;
    let without_worst = Baseline::new(sample, Some(worst));
    let guilty = suspects.par_iter().filter(|&&(_, at)| at == worst || without_worst.judge(sample, at).is_some());
    let names: Vec<&str> = guilty.map(|&(_, at)| sample.columns[at].name.as_str()).collect();
    let first = names[0];
    let problem = format!(
        "the column {} tells far more about the bit than final_p knew: {first} alone would save {:.0}%. It was probably \
         read after the update, so that it knows its own bit and no decoder will have it; record it before. If it is \
         only a strong new column, first prove that with `mixtrain verify` and `twin`, on the traces of files that \
         begin alike and part at each of a byte's eight bits, and then {}",
        listed(&names),
        100.0 * share,
        sample.how_to_vouch(first)
    );
    Some((Severity::Fatal, problem))
}
