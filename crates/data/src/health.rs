//! Signs that a recording was miswritten, each with the likely mistake.
//!
//! A compressor's predictions are calibrated, and `final_p` is close to the best of them. Each check
//! undoes one mistake on a sample of the rows, and names it if the bits then cost clearly less.

mod columns;
mod final_p;
mod leaks;
mod sample;

use std::path::Path;

use mixtrain_support::{Error, Result, first_few};

pub use self::sample::{STRETCHES, Sample, gather, wanted_rows};

/// A smaller sample is not checked at all.
const MIN_ROWS: usize = 128;
/// A smaller sample is checked only for leaks and for a wrong `final_p`.
const MIN_COLUMN_ROWS: usize = 2000;
/// A cost that is lower by fewer bits than this may be so by chance.
const SIGNIFICANT_BITS: f64 = 64.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// An honest recording can look the same. It is a warning everywhere.
    Doubt,
    /// `verify` fails, and other commands warn.
    Mistake,
    /// Any saving would be false, so every command refuses the recording.
    Fatal,
}

type Finding = (Severity, String);

/// The findings on a sample, the most severe first.
#[derive(Debug, Default)]
pub struct Report(pub Vec<Finding>);

/// The first few of some column names, for a message.
fn listed(names: &[&str]) -> String {
    first_few(names, 4)
}

impl Report {
    pub fn new(sample: &Sample) -> Self {
        if sample.labels.len() < MIN_ROWS {
            return Self::default();
        }
        let unless_vouched = |finding| final_p::unless_vouched(sample, finding);
        let mut findings = Vec::from_iter(final_p::diagnose(sample).map(unless_vouched));
        // The other checks assume that `final_p` and the bit are right.
        if findings.iter().any(|finding| finding.0 > Severity::Doubt) {
            return Self(findings);
        }
        if !sample.proved {
            findings.extend(leaks::diagnose(sample));
        }
        if sample.labels.len() >= MIN_COLUMN_ROWS {
            findings.extend(final_p::diagnose_against_final_column(sample).map(unless_vouched));
            findings.extend(columns::diagnose(sample));
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.0));
        Self(findings)
    }

    /// Refuses the recording at `path` if a finding is fatal. Otherwise warns of each, and returns the warnings.
    pub fn refuse_or_warn(self, path: &Path) -> Result<Vec<String>> {
        let fatal: Vec<&str> = self.0.iter().filter(|own| own.0 == Severity::Fatal).map(|own| own.1.as_str()).collect();
        if !fatal.is_empty() {
            return Err(Error::file(path, fatal.join("\n  and ")));
        }
        let warnings = self.0.into_iter().map(|(_, problem)| Error::file(path, problem).to_string());
        Ok(warnings.inspect(|warning| tracing::warn!("{warning}")).collect())
    }
}
