//! Signs that a recording was miswritten, each with the likely mistake.
//!
//! A compressor's predictions are calibrated, and `final_p` is close to the best of them. Each check
//! undoes one mistake on a sample of the rows, and names it if the bits then cost clearly less.

mod sample;

use std::f32::consts::LN_2;
use std::path::Path;

use mixtrain_runtime::spec::Role;
use mixtrain_support::{Error, Result};

pub use self::sample::Sample;
use self::sample::Tally;

/// Fewer rows than this say too little.
const MIN_ROWS: usize = 2000;
/// Columns that a message names.
const NAMED: usize = 4;

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A weak expert can look the same. It is a warning everywhere.
    Doubt,
    /// `verify` fails, and other commands warn.
    Mistake,
    /// Any saving would be false, so every command refuses the recording.
    Fatal,
}

/// What a sample shows, the worst first.
#[derive(Debug, Default)]
pub struct Report(pub Vec<(Severity, String)>);

/// What is wrong with one column of predictions. `baseline` is the cost of `final_p`, in bits a row.
fn diagnose(sample: &Sample, column: usize, own: &Tally, baseline: f64) -> Option<(Severity, &'static str)> {
    let ([least, most], cost) = (own.range(), own.cost(|logit| logit));
    let is_far_better = |other: f64| other < 0.8 * cost.min(1.0);
    let factor = own.best_factor();
    let is_strong_when_scaled = baseline < 0.9 && own.cost(|logit| factor * logit) < 1.25 * baseline;
    Some(if least == most {
        (
            Severity::Mistake,
            "constant: never filled, or at the wrong offset; fill it, or leave it out of slots= or the layout",
        )
    } else if least >= 0.0 && most <= 1.06 && is_far_better(own.cost(|p| 6.0 * (p - 0.5))) {
        (Severity::Mistake, "a probability in place of a logit; write ln(p / (1 - p)), or give the layout its unit")
    } else if is_far_better(sample.tally(column, 1).cost(|logit| logit)) {
        (Severity::Mistake, "one row late: it predicts the bit before its own; fill it before the record is written")
    } else if is_far_better(sample.tally(column, -1).cost(|logit| logit)) {
        (Severity::Mistake, "one row early: it predicts the next bit, so it knows its own; record it before the update")
    } else if is_far_better(own.cost(|logit| -logit)) {
        (Severity::Mistake, "of the wrong sign: it gives the odds of a 0; negate it")
    } else if is_strong_when_scaled && !(0.3..3.0).contains(&factor) {
        (Severity::Mistake, "far from calibrated: not in natural-log units; check its scale")
    } else if is_strong_when_scaled && (0.88..1.08).contains(&(factor / LN_2)) {
        (Severity::Doubt, "overconfident by a factor of about 1.44, as base-2 logits are; write natural logs")
    } else if cost < 0.4 * baseline && baseline < 0.9 {
        (Severity::Mistake, "far better than final_p, as if it knew the bit; record it before the update")
    } else {
        return None;
    })
}

/// What is wrong with `final_p` or the bit. `best` is the cost of the best column.
fn diagnose_final_p(sample: &Sample, cost: f64, best: f64) -> Option<(Severity, String)> {
    if cost < 1.1 && cost < 1.5 * best + 0.02 {
        return None;
    }
    let facts = format!("final_p costs {:.2} bits per byte, and the best column {:.2}", 8.0 * cost, 8.0 * best);
    let facts = if cost > 1.0 { format!("the compressor is worse than a coin: {facts}") } else { facts };
    let largest = sample.final_p.iter().max().copied().unwrap_or(1);
    // A 12-bit coder may write 4096 for certainty.
    let shift = (largest - 1).leading_zeros().min(15);
    let cures = [
        (
            sample.final_cost(0, |p| p.saturating_mul(1 << shift)),
            format!("final_p has {} bits, not 16; scale it to 1 to 65535", 16 - shift),
        ),
        (
            sample.final_cost(0, u16::wrapping_neg),
            "final_p is the probability of a 0, or the bit is inverted; check the bit's mask".into(),
        ),
        (sample.final_cost(1, |p| p), "final_p is one row late; write it with its own bit".into()),
        (sample.final_cost(-1, |p| p), "final_p is one row early; write it with its own bit".into()),
    ];
    let is_cure = |other: f64| other < 0.7 * cost && other < (1.3 * best + 0.02).min(1.05);
    // `res_v3` fixes where the bit and final_p are, so only a layout can point at the wrong ones.
    let severity = if cost >= 1.1 && sample.columns.slots().is_empty() { Severity::Fatal } else { Severity::Mistake };
    let (severity, cause) = match cures.into_iter().find(|cure| is_cure(cure.0)) {
        Some((_, cause)) => (Severity::Fatal, cause),
        None if best > 0.9 => (severity, "nothing predicts the bit, so check its offset and mask".into()),
        None => (severity, "check the offset, type and unit of final_p, and that it is what the coder used".into()),
    };
    Some((severity, format!("{facts}; {cause}")))
}

/// Holds `final_p` against the final mixer's column, and against experts that may be that mixer.
fn diagnose_answer(sample: &Sample) -> Option<(Severity, String)> {
    let (distances, mut experts) = (sample.distances(), sample.columns.experts());
    experts.sort_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    let finals = sample.columns.positions(|role| role == Role::Final);
    let own = finals.iter().map(|&column| distances[column]).reduce(f32::min);
    let (name, nearest) = (&sample.columns[experts[0]].name, distances[experts[0]]);
    let stands_out = experts.get(1).is_some_and(|&second| nearest < 0.75 * distances[second]);
    if own > Some(0.7) && nearest < 0.2 && stands_out {
        let problem = format!(
            "final_p follows the expert {name:?} and not the final column, so a replace model would read the \
             compressor's answer; the columns look shifted, as when the header's 25 logits are written as the 26 \
             slots: put the LSTM in slot 24 and the final mixer in slot 25, or correct the layout's roles"
        );
        Some((Severity::Fatal, problem))
    } else if own > Some(0.7) {
        Some((
            Severity::Mistake,
            "final_p is far from the final mixer's column; check the unit and place of both".into(),
        ))
    } else if nearest < 0.03 && stands_out {
        let problem =
            format!("the expert {name:?} equals final_p, so it is the compressor's answer; give it the role final");
        Some((Severity::Mistake, problem))
    } else {
        None
    }
}

impl Report {
    /// Runs every check.
    pub fn new(sample: &Sample) -> Self {
        if sample.labels.len() < MIN_ROWS {
            return Self::default();
        }
        let predictions = sample.columns.positions(|role| role != Role::Side);
        let tallies: Vec<Tally> = predictions.iter().map(|&column| sample.tally(column, 0)).collect();
        let best = tallies.iter().map(|own| own.cost(|logit| logit)).fold(f64::MAX, f64::min);
        let baseline = sample.final_cost(0, |p| p);
        // The other checks lean on final_p and the bit.
        if let Some(finding) = diagnose_final_p(sample, baseline, best) {
            return Self(vec![finding]);
        }
        let mut kinds = std::collections::BTreeMap::<_, Vec<&str>>::new();
        for (&column, own) in predictions.iter().zip(&tallies) {
            if let Some(kind) = diagnose(sample, column, own, baseline) {
                kinds.entry(kind).or_default().push(&sample.columns[column].name);
            }
        }
        let mut findings = Vec::from_iter(diagnose_answer(sample).filter(|_| baseline < 0.9));
        for ((severity, cause), names) in kinds {
            let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
            let severity = if 2 * names.len() > predictions.len() { Severity::Mistake } else { severity };
            findings
                .push((severity, format!("the column {}{more}: {cause}", names[..names.len().min(NAMED)].join(", "))));
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.0));
        Self(findings)
    }

    /// Refuses the recording at `path` if a finding is fatal. Otherwise warns of each, and returns the warnings.
    pub fn announce(self, path: &Path) -> Result<Vec<String>> {
        if let Some((Severity::Fatal, problem)) = self.0.first() {
            return Err(Error::new(path, problem));
        }
        let warnings = self.0.into_iter().map(|(_, problem)| Error::new(path, problem).to_string());
        Ok(warnings.inspect(|warning| tracing::warn!("{warning}")).collect())
    }
}
