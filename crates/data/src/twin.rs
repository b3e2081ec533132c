//! The check that no column leaks the bit that it predicts.
//!
//! A compressor that has seen the same bits must be in the same state. So in the traces of two files that begin alike,
//! all that was recorded is equal up to and including the first row whose bit differs, unless it was read after the update.
//!
//! A pair of files tests only the bit at which they first differ. Much of a compressor is updated only on a byte's last
//! bit, so a column is cleared only by pairs that first differ at each of a byte's eight bits.

use mixtrain_support::{Result, bail_at, ensure_at};
use serde::Serialize;

use crate::layout::FINAL_P;
use crate::trace::{Trace, TraceFiles, TraceRows};

/// Rows that are compared at a time.
const STEP_ROWS: u64 = 1 << 10;
/// With fewer equal rows, a compressor's tables are too empty for an update to show in them.
pub(crate) const MIN_SHARED_ROWS: u64 = 64;
/// Stands for a row's skip flag among the names of columns.
pub(crate) const SKIP: &str = "skip";

/// A value that differs where it may not.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// A column's name, `final_p`, `rival` or `skip`.
    pub name: String,
    /// The first row in which it differs.
    pub row: u64,
}

/// What a trace and its twins show.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Twins {
    /// Whether there are no `differences`.
    pub ok: bool,
    /// The first row whose bit differs: in the first twin that has `differences`, or else in the first twin.
    pub first_differing_row: u64,
    /// What differs in that row or an earlier one.
    pub differences: Vec<Difference>,
    /// The places in a byte, from 0 for the highest bit, at which no twin first differs. A leak there would go unseen.
    pub unchecked_places: Vec<u8>,
}

/// The first row whose bit differs between twins.
#[derive(Clone, Copy)]
pub(crate) struct Parting {
    pub row: u64,
    /// That bit's place in its byte, if the rows tell it.
    pub place: Option<u8>,
    is_coded: bool,
}

/// The rows of two twins, compared from their start.
pub(crate) struct Comparison<'a> {
    trace: &'a Trace,
    /// The rows so far whose bits agree.
    pub rows: u64,
    /// The first row in which each differs of `final_p`, the rival, the skip flag and the columns.
    first_rows: Vec<Option<u64>>,
}

impl<'a> Comparison<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, rows: 0, first_rows: vec![None; 3 + trace.columns().len()] }
    }

    /// Compares the next rows, up to and including the first whose bit differs. In `own` they start at `own_start`.
    pub fn go_on(&mut self, own: &TraceRows, own_start: usize, other: &TraceRows) -> Option<Parting> {
        for (at, other_at) in (own_start..own.labels.len()).zip(0..other.labels.len()) {
            let row = self.rows;
            let is_coded = own.skipped[at] == 0 && other.skipped[other_at] == 0;
            let fields_differ = [
                is_coded && own.final_p[at] != other.final_p[other_at],
                is_coded && own.rival_p.get(at) != other.rival_p.get(other_at),
                own.skipped[at] != other.skipped[other_at],
            ];
            let values = own.values_of(at).iter().zip(other.values_of(other_at));
            let values_differ = values.map(|(a, b)| is_coded && a != b && !(a.is_nan() && b.is_nan()));
            for (first_row, differs) in self.first_rows.iter_mut().zip(fields_differ.into_iter().chain(values_differ)) {
                *first_row = first_row.or(differs.then_some(row));
            }
            if own.labels[at] != other.labels[other_at] {
                let recorded_place = self.trace.columns().place().map(|column| own.values_of(at)[column] as u8);
                let place = recorded_place.or(self.trace.kind.is_text().then_some(row as u8 % 8));
                return Some(Parting { row, place, is_coded });
            }
            self.rows += 1;
        }
        None
    }

    pub fn differences(&self) -> Vec<Difference> {
        let names = [FINAL_P, "rival", SKIP].into_iter().chain(self.trace.columns().names());
        names
            .zip(&self.first_rows)
            .filter_map(|(name, &row)| Some(Difference { name: name.into(), row: row? }))
            .collect()
    }
}

/// Reads [`STEP_ROWS`] rows of the first stream, from row `first` on.
fn read(trace: &Trace, first: u64) -> Result<TraceRows> {
    let mut all = TraceRows::default();
    trace.streams[0].read(&trace.layout, first..first + STEP_ROWS, true, |rows| {
        all.append(rows);
        Ok(())
    })?;
    Ok(all)
}

/// Compares two traces up to their first differing bit. It fails if they can show nothing.
fn find_parting(trace: &Trace, twin: &Trace) -> Result<(Parting, Vec<Difference>)> {
    let path = twin.path();
    let is_alike = trace.columns() == twin.columns() && trace.kind == twin.kind;
    ensure_at!(is_alike, path, "has other columns than its twin; give each trace the same kinds of file");
    let mut comparison = Comparison::new(trace);
    for first in (0..trace.streams[0].rows.min(twin.streams[0].rows)).step_by(STEP_ROWS as usize) {
        let Some(parting) = comparison.go_on(&read(trace, first)?, 0, &read(twin, first)?) else { continue };
        let row = parting.row;
        let differences = comparison.differences();
        ensure_at!(
            !differences.is_empty() || row >= MIN_SHARED_ROWS,
            path,
            "differs from its twin already in row {row}, which proves nothing, since the compressor has learnt \
             nothing yet; change a byte further in, and give both files the same name and length"
        );
        let skipped = "first differs from its twin in a bit that is skipped, which proves nothing; change another byte";
        ensure_at!(!differences.is_empty() || parting.is_coded, path, "{skipped}");
        return Ok((parting, differences));
    }
    let cure = "record a file that is changed past its start";
    bail_at!(path, "has no bit that differs from its twin's, which proves nothing; {cure}")
}

/// Compares the first trace of `files` with each of the others, of which there is at least one.
pub fn compare(files: &TraceFiles) -> Result<Twins> {
    let open = |at: usize| Trace::open_unexamined(&files.only(at), None);
    let trace = open(0)?;
    let mut found: Vec<(Parting, Vec<Difference>)> =
        (1..files.traces.len()).map(|at| find_parting(&trace, &open(at)?)).collect::<Result<_>>()?;
    let unchecked_places = (0..8).filter(|&place| found.iter().all(|twin| twin.0.place != Some(place))).collect();
    let (parting, differences) = found.swap_remove(found.iter().position(|twin| !twin.1.is_empty()).unwrap_or(0));
    Ok(Twins { ok: differences.is_empty(), first_differing_row: parting.row, differences, unchecked_places })
}
