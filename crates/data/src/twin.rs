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
const MIN_SHARED_ROWS: u64 = 64;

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

/// Where one twin first differs from the trace.
struct Divergence {
    row: u64,
    /// That bit's place in its byte, if the rows tell it.
    place: Option<u8>,
    differences: Vec<Difference>,
}

/// Reads [`STEP_ROWS`] rows of the first stream, from row `first` on.
fn read(trace: &Trace, first: u64) -> Result<TraceRows> {
    let mut all = TraceRows::default();
    trace.streams[0].read(&trace.layout, first..first + STEP_ROWS, true, |rows| {
        all.final_p.extend(&rows.final_p);
        all.rival_p.extend(&rows.rival_p);
        all.labels.extend(&rows.labels);
        all.skipped.extend(&rows.skipped);
        all.values.extend(&rows.values);
        Ok(())
    })?;
    Ok(all)
}

/// Compares two traces up to their first differing bit. It fails if they can show nothing.
fn find_divergence(trace: &Trace, twin: &Trace) -> Result<Divergence> {
    let path = twin.path();
    let is_alike = trace.columns() == twin.columns() && trace.kind == twin.kind;
    ensure_at!(is_alike, path, "has other columns than its twin; give each trace the same kinds of file");
    let names: Vec<&str> = [FINAL_P, "rival", "skip"].into_iter().chain(trace.columns().names()).collect();
    let mut first_rows: Vec<Option<u64>> = vec![None; names.len()];
    for first in (0..trace.streams[0].rows.min(twin.streams[0].rows)).step_by(STEP_ROWS as usize) {
        let own = read(trace, first)?;
        let other = read(twin, first)?;
        for at in 0..own.labels.len().min(other.labels.len()) {
            let row = first + at as u64;
            let is_coded = own.skipped[at] == 0 && other.skipped[at] == 0;
            let fields_differ = [
                is_coded && own.final_p[at] != other.final_p[at],
                is_coded && own.rival_p.get(at) != other.rival_p.get(at),
                own.skipped[at] != other.skipped[at],
            ];
            let values = own.values_of(at).iter().zip(other.values_of(at));
            let values_differ = values.map(|(a, b)| is_coded && a != b && !(a.is_nan() && b.is_nan()));
            for (first_row, differs) in first_rows.iter_mut().zip(fields_differ.into_iter().chain(values_differ)) {
                *first_row = first_row.or(differs.then_some(row));
            }
            if own.labels[at] == other.labels[at] {
                continue;
            }
            let difference = |(&name, row): (&&str, &Option<u64>)| Some(Difference { name: name.into(), row: (*row)? });
            let differences: Vec<Difference> = names.iter().zip(&first_rows).filter_map(difference).collect();
            ensure_at!(
                !differences.is_empty() || row >= MIN_SHARED_ROWS,
                path,
                "differs from its twin already in row {row}, which proves nothing, since the compressor has learnt \
                 nothing yet; change a byte further in, and give both files the same name and length"
            );
            let skipped =
                "first differs from its twin in a bit that is skipped, which proves nothing; change another byte";
            ensure_at!(!differences.is_empty() || is_coded, path, "{skipped}");
            let recorded_place = trace.columns().place().map(|column| own.values_of(at)[column] as u8);
            let place = recorded_place.or(trace.kind.is_text().then_some(row as u8 % 8));
            return Ok(Divergence { row, place, differences });
        }
    }
    let cure = "record a file that is changed past its start";
    bail_at!(path, "has no bit that differs from its twin's, which proves nothing; {cure}")
}

/// Compares the first trace of `files` with each of the others, of which there is at least one.
pub fn compare(files: &TraceFiles) -> Result<Twins> {
    let open = |at: usize| {
        let [traces, seconds, texts] =
            [&files.traces, &files.seconds, &files.texts].map(|paths| Vec::from_iter(paths.get(at).cloned()));
        Trace::open_unexamined(&TraceFiles { traces, layout: files.layout.clone(), seconds, texts }, None)
    };
    let trace = open(0)?;
    let mut found: Vec<Divergence> =
        (1..files.traces.len()).map(|at| find_divergence(&trace, &open(at)?)).collect::<Result<_>>()?;
    let unchecked_places = (0..8).filter(|&place| found.iter().all(|twin| twin.place != Some(place))).collect();
    let shown = found.swap_remove(found.iter().position(|twin| !twin.differences.is_empty()).unwrap_or(0));
    let ok = shown.differences.is_empty();
    Ok(Twins { ok, first_differing_row: shown.row, differences: shown.differences, unchecked_places })
}
