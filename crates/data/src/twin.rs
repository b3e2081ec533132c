//! The proof that no column knows its own bit.
//!
//! A compressor that has seen the same bits must be in the same state. So in the traces of two files that begin alike,
//! all that was recorded is equal up to and including the first row whose bit differs, unless it was read after the update.

use mixtrain_support::{Error, Result};
use serde::Serialize;

use crate::trace::{Rows, Trace, TraceFiles};

/// Rows that are compared at a time.
const STEP_ROWS: u64 = 1 << 10;

/// A value that differs where it may not.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// A column's name, `final_p` or `skip`.
    pub name: String,
    /// The first row in which it differs.
    pub row: u64,
}

/// What two traces show.
#[derive(Debug, Serialize)]
pub struct Twins {
    /// The first row whose bit differs.
    pub first_differing_row: u64,
    /// What differs in that row or an earlier one.
    pub differences: Vec<Difference>,
}

/// A stretch of the first stream, whole.
fn read(trace: &Trace, first: u64) -> Result<Rows> {
    let mut all = Rows::default();
    trace.streams[0].read(&trace.layout, first..first + STEP_ROWS, true, |rows| {
        all.final_p.extend(&rows.final_p);
        all.labels.extend(&rows.labels);
        all.skipped.extend(&rows.skipped);
        all.values.extend(&rows.values);
        Ok(())
    })?;
    Ok(all)
}

/// Compares the two traces of `files`. It fails if they can prove nothing.
pub fn compare(files: &TraceFiles) -> Result<Twins> {
    let open = |at: usize| {
        let own = |paths: &[std::path::PathBuf]| paths.get(at).into_iter().cloned().collect();
        let files = TraceFiles {
            traces: own(&files.traces),
            layout: files.layout.clone(),
            seconds: own(&files.seconds),
            texts: own(&files.texts),
        };
        Trace::open_unexamined(&files, None)
    };
    let traces = [open(0)?, open(1)?];
    let refuse = |problem: &str| Err(Error::new(traces[1].path(), problem));
    if traces[0].columns() != traces[1].columns() || traces[0].has_text != traces[1].has_text {
        return refuse("has other columns than its twin; give each trace the same kinds of file");
    }
    let names: Vec<&str> = ["final_p", "skip"].into_iter().chain(traces[0].columns().names()).collect();
    let mut first_rows: Vec<Option<u64>> = vec![None; names.len()];
    let shared_rows = traces[0].streams[0].rows.min(traces[1].streams[0].rows);
    for first in (0..shared_rows).step_by(STEP_ROWS as usize) {
        let [own, other] = [read(&traces[0], first)?, read(&traces[1], first)?];
        for row in 0..own.labels.len().min(other.labels.len()) {
            let is_coded = own.skipped[row] == 0 && other.skipped[row] == 0;
            let values = own.values_of(row).iter().zip(other.values_of(row));
            let values = values.map(|(a, b)| is_coded && a != b && !(a.is_nan() && b.is_nan()));
            let fixed = [is_coded && own.final_p[row] != other.final_p[row], own.skipped[row] != other.skipped[row]];
            for (first_row, _) in first_rows.iter_mut().zip(fixed.into_iter().chain(values)).filter(|pair| pair.1) {
                first_row.get_or_insert(first + row as u64);
            }
            if own.labels[row] == other.labels[row] {
                continue;
            }
            let found = names
                .iter()
                .zip(&first_rows)
                .filter_map(|(&name, row)| Some(Difference { name: name.into(), row: (*row)? }));
            let twins = Twins { first_differing_row: first + row as u64, differences: found.collect() };
            if !is_coded && twins.differences.is_empty() {
                return refuse(
                    "first differs from its twin in a bit that is skipped, which proves nothing; change another byte",
                );
            }
            return Ok(twins);
        }
    }
    refuse(
        "has no bit that differs from its twin's, which proves nothing; record a file that is changed past its start",
    )
}
