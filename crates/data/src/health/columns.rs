//! Predictions that are in the wrong unit, row or sign.

use std::collections::BTreeMap;
use std::f32::consts::LN_2;

use mixtrain_runtime::spec::Role;
use rayon::prelude::*;

use super::Severity::{self, Doubt, Fatal, Mistake};
use super::sample::Sample;
use super::{Finding, listed};

/// Below this many bits a row, the stream is so regular that a column's cost says little about the column.
const MIN_INFORMATIVE_COST: f64 = 0.004;

const CONSTANT_SIDE: &str = "constant in the rows sampled; if it is unused, put it in model.drop to save its weights";

/// What is wrong with one column. `final_cost` is the cost of `final_p`, in bits a row.
fn diagnose_one(sample: &Sample, column: usize, final_cost: f64) -> Option<(Severity, &'static str)> {
    let own = sample.tally(column, 0);
    let [least, most] = own.range();
    if least == most {
        return Some((Doubt, "constant, which is harmless if it is unused; else fill it, or check its offset"));
    }
    let cost = own.cost(|logit| logit);
    // A correction counts only if it makes the column a good expert. Chance can improve a weak column, but not that
    // much.
    let is_poor = cost > 1.5 * final_cost + 0.05;
    let is_cure = |other: f64| {
        is_poor && other < 0.8 * cost.min(1.0) && other < 2.0 * final_cost + 0.1 && sample.is_significant(cost - other)
    };
    let factor = own.best_factor();
    let scaled = own.cost(|logit| factor * logit);
    let is_strong_when_scaled = (MIN_INFORMATIVE_COST..0.9).contains(&final_cost) && scaled < 1.25 * final_cost;
    let is_in_0_to_1 = least >= 0.0 && most <= 1.06;
    Some(if is_in_0_to_1 && cost > 0.5 && own.cost(|p| 6.0 * (p - 0.5)) < 0.8 * own.cost_of_a_constant() {
        (Mistake, "a probability in place of a logit; write ln(p / (1 - p)), or give the layout its unit")
    } else if is_cure(sample.tally(column, 1).cost(|logit| logit)) {
        (Mistake, "one row late: it predicts the bit before its own; fill it before the record is written")
    } else if is_cure(sample.tally(column, -1).cost(|logit| logit)) {
        (Fatal, "one row early: it predicts the next bit, so it knows its own; record it before the update")
    } else if is_cure(own.cost(|logit| -logit)) {
        (Mistake, "of the wrong sign: it gives the odds of a 0; negate it")
    } else if is_strong_when_scaled && !(0.3..3.0).contains(&factor) {
        (Doubt, "far from calibrated, as if not in natural-log units; check its scale")
    } else if is_strong_when_scaled && (0.88..1.08).contains(&(factor / LN_2)) {
        (Doubt, "overconfident by a factor of about 1.44, as base-2 logits are; write natural logs")
    } else {
        return None;
    })
}

/// One finding for each kind of fault. A doubt about most columns counts as a mistake, unless they are merely constant.
pub fn diagnose(sample: &Sample) -> Vec<Finding> {
    let final_cost = sample.final_cost(0, |p| p);
    let predictions = sample.columns.positions(Role::is_prediction);
    let faults: Vec<_> = predictions.par_iter().map(|&column| diagnose_one(sample, column, final_cost)).collect();
    let mut kinds = BTreeMap::<_, Vec<&str>>::new();
    for (&column, fault) in predictions.iter().zip(faults) {
        let name = sample.columns[column].name.as_str();
        if let Some(kind) = fault.filter(|kind| kind.0 != Fatal || !(sample.proved || sample.vouched.contains(name))) {
            kinds.entry(kind).or_default().push(name);
        }
    }
    for column in sample.columns.positions(|role| role == Role::Side) {
        if sample.integers(column).windows(2).all(|pair| pair[0] == pair[1]) {
            kinds.entry((Doubt, CONSTANT_SIDE)).or_default().push(&sample.columns[column].name);
        }
    }
    let finding = |((severity, cause), names): ((Severity, &str), Vec<&str>)| {
        let is_most = 2 * names.len() > predictions.len() && !cause.starts_with("constant");
        let severity = if is_most { severity.max(Mistake) } else { severity };
        (severity, format!("the column {}: {cause}", listed(&names)))
    };
    kinds.into_iter().map(finding).collect()
}
