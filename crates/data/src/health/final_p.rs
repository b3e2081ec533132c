//! A `final_p` that is not what the coder used. Any model would seem to beat it.

use std::f32::consts::LN_2;

use mixtrain_runtime::spec::Role;
use mixtrain_runtime::{Probability, ProbabilityBits};
use rayon::prelude::*;

use super::Finding;
use super::Severity::{Doubt, Fatal, Mistake};
use super::sample::{Sample, Tally};
use crate::layout::FINAL_P;

struct BestColumn {
    column: usize,
    cost: f64,
    tally: Tally,
}

/// The mistake that explains a `final_p` which costs far more than the best column.
fn explain_gross_fault(sample: &Sample, cost: f64, best: f64) -> Option<String> {
    let widest = ProbabilityBits::WIDEST;
    let largest = sample.final_p.iter().map(|p| p.share_of(true)).max().unwrap_or(1);
    // A 12-bit coder may write 4096 for certainty.
    let shift = (largest - 1).leading_zeros().min(sample.bits.get() - 1);
    let bits = sample.bits.get();
    let rescaled = |p: Probability| Probability::new(p.numerator(widest).saturating_mul(1 << shift), widest);
    let too_narrow =
        format!("final_p has {} bits, not {bits}; scale it to 1 to {}", bits - shift, sample.bits.largest());
    let inverted = "final_p is the probability of a 0, or the bit is inverted; check the bit's mask";
    let cures = [
        (sample.final_cost(0, |p| rescaled(p).rounded(sample.bits)), too_narrow),
        (sample.final_cost(0, Probability::complement), inverted.into()),
        (sample.final_cost(1, |p| p), "final_p is one row late; write it with its own bit".into()),
        (sample.final_cost(-1, |p| p), "final_p is one row early; write it with its own bit".into()),
    ];
    let is_cure = |other: f64| other < 0.7 * cost && other < (1.3 * best + 0.02).min(1.05);
    cures.into_iter().find(|cure| is_cure(cure.0)).map(|cure| cure.1)
}

/// Whether `final_p` has one value, far from certainty, on nine rows in ten.
fn is_constant(sample: &Sample) -> bool {
    let mut sorted = sample.final_p.clone();
    sorted.sort();
    let middle = sorted[sorted.len() / 2];
    middle.logit().abs() < 3.0 && 10 * sorted.iter().filter(|&&p| p == middle).count() > 9 * sorted.len()
}

/// The mistake that explains a `final_p` whose logit is miscalibrated by a factor that the columns do not share.
fn explain_scale(sample: &Sample, cost: f64, best: &BestColumn) -> Option<String> {
    let own = sample.final_tally();
    let factor = own.best_factor();
    let gain = own.cost(|logit| logit) - own.cost(|logit| factor * logit);
    let is_apart = |other: f32| !(1.0 / 1.2..1.2).contains(&(factor / other));
    let is_wrong = is_apart(1.0) && is_apart(best.tally.best_factor()) && is_apart(sample.mean_tally().best_factor());
    let is_base_2 = [LN_2, 1.0 / LN_2].iter().any(|ratio| (0.87..1.15).contains(&(factor * ratio)));
    let cause = if is_base_2 {
        "as when it is squashed in another base; use 1 / (1 + exp(-logit))"
    } else {
        "so check how it is squashed and scaled"
    };
    (is_wrong && factor < 8.0 && gain > 0.01 * cost && sample.is_significant(gain))
        .then(|| format!("the logit of final_p would do better times {factor:.2}, unlike the columns', {cause}"))
}

/// What is wrong with `final_p` or the bit.
pub fn diagnose(sample: &Sample) -> Option<Finding> {
    let rate = |column: usize| {
        let tally = sample.tally(column, 0);
        BestColumn { column, cost: tally.cost(|logit| logit), tally }
    };
    let rated = sample.columns.positions(Role::is_prediction).into_par_iter().map(rate);
    let best = rated.min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("checked columns have an expert");
    let cost = sample.final_cost(0, |p| p);
    let is_beaten = sample.is_significant(cost - best.cost);
    let is_worse_than_a_coin = cost >= 1.1 && sample.is_significant(cost - 1.0);
    let is_gross = is_worse_than_a_coin || (is_beaten && cost >= 1.5 * best.cost + 0.02);
    let check = "check the offset, type and unit of final_p, and that it is what the coder used";
    let gross_cause = is_gross.then(|| explain_gross_fault(sample, cost, best.cost)).flatten();
    let (severity, cause) = if let Some(cause) = gross_cause {
        (Fatal, cause)
    } else if is_worse_than_a_coin && best.cost > 0.9 {
        // `res_v3` fixes where the bit and final_p are, so only a layout can point at the wrong ones.
        let severity = if sample.columns.slots().is_empty() { Fatal } else { Mistake };
        (severity, "nothing predicts the bit, so check its offset and mask".into())
    } else if is_beaten && is_constant(sample) {
        (Fatal, format!("final_p is constant on the coded rows; {check}"))
    } else if is_worse_than_a_coin {
        (Fatal, check.into())
    } else {
        (Fatal, explain_scale(sample, cost, &best)?)
    };
    let name = &sample.columns[best.column].name;
    let facts = format!("final_p costs {cost:.3} bits a row, and the best column, {name}, {:.3}", best.cost);
    let facts = if is_worse_than_a_coin { format!("the compressor is worse than a coin: {facts}") } else { facts };
    Some((severity, format!("{facts}; {cause}")))
}

/// Compares `final_p` with the final mixer's column, and with any expert that may really be that mixer.
pub fn diagnose_against_final_column(sample: &Sample) -> Option<Finding> {
    let distances = sample.distances().filter(|_| sample.final_cost(0, |p| p) < 0.9)?;
    let mut experts = sample.columns.experts();
    experts.sort_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    let finals = sample.columns.positions(|role| role == Role::Final);
    let own = finals.iter().map(|&column| distances[column]).reduce(f32::min);
    let name = &sample.columns[experts[0]].name;
    let nearest = distances[experts[0]];
    let stands_out = experts.get(1).is_some_and(|&second| nearest < 0.75 * distances[second]);
    if own > Some(0.7) && nearest < 0.2 && stands_out {
        let problem = format!(
            "final_p follows the expert {name:?} and not the final column, so a replace model would read the \
             compressor's answer; the columns look shifted, as when the header's 25 logits are written as the 26 \
             slots: put the LSTM in slot 24 and the final mixer in slot 25, or correct the layout's roles"
        );
        Some((Fatal, problem))
    } else if own > Some(0.7) {
        Some((Mistake, "final_p is far from the final mixer's column; check the unit and place of both".into()))
    } else if nearest < 0.03 && stands_out {
        let problem =
            format!("the expert {name:?} equals final_p, so it is the compressor's answer; give it the role final");
        Some((Mistake, problem))
    } else {
        None
    }
}

/// A trace alone cannot tell a miswritten `final_p` from a poor one, but the user can: the costs of the true `final_p`
/// add up to the archive's size. So a finding says how to vouch for it, and is only a warning after that.
pub fn unless_vouched(sample: &Sample, (severity, problem): Finding) -> Finding {
    if sample.vouched.contains(FINAL_P) {
        return (Doubt, problem);
    }
    let check = "If it is what the coder used, so that its costs add up to the archive's size";
    (severity, format!("{problem}. {check}, {}", sample.how_to_vouch(FINAL_P)))
}
