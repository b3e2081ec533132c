//! A sample of a trace's coded rows, and the side columns' ranges that are fitted to it.

use mixtrain_runtime::spec::{Columns, Role};

use super::{Trace, TraceRows};
use crate::health::gather;

/// The search for coded rows gives up on a stretch after this many, so that a long trace opens quickly.
pub const SEARCHED_ROWS: u64 = 1 << 20;

/// Runs of coded rows from all over a trace.
#[derive(Default)]
pub struct Survey {
    pub rows: TraceRows,
    /// Each row's number in its stream.
    pub numbers: Vec<u64>,
    /// Whether any row between them was skipped.
    pub has_skipped_rows: bool,
}

impl Survey {
    /// Adds a coded row of `rows`, which has this number in its stream.
    pub(super) fn push(&mut self, rows: &TraceRows, row: usize, number: u64) {
        self.rows.final_p.push(rows.final_p[row]);
        self.rows.labels.push(rows.labels[row]);
        self.rows.skipped.push(0);
        self.rows.values.extend(rows.values_of(row));
        self.numbers.push(number);
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.rows.append(&other.rows);
        self.numbers.extend(&other.numbers);
        self.has_skipped_rows |= other.has_skipped_rows;
    }
}

pub fn sample(trace: &Trace) -> Survey {
    let lengths: Vec<u64> = trace.streams.iter().map(|stream| stream.rows).collect();
    gather(&lengths, trace.columns().len(), Survey::default, |survey, stream, stretch, wanted| {
        let end = stretch.end.min(stretch.start + SEARCHED_ROWS);
        let mut next = stretch.start;
        let mut taken = 0;
        let mut step = wanted as u64;
        while next < end && taken < wanted {
            let read = trace.streams[stream].read(&trace.layout, next..end.min(next + step), true, |rows| {
                for row in rows.coded().take(wanted - taken) {
                    survey.push(rows, row, next + row as u64);
                    taken += 1;
                }
                survey.has_skipped_rows |= rows.skipped.contains(&1);
                next += rows.labels.len() as u64;
                Ok(())
            });
            // An unreadable stretch is left out here. Whatever needs those rows reports the error.
            if read.is_err() {
                break;
            }
            step *= 2;
        }
        taken
    })
}

/// The median of some values, and a range such that most of them lie within a few ranges of the median.
fn median_and_range(mut values: Vec<f32>) -> (f32, f32) {
    values.sort_by(f32::total_cmp);
    let Some(&median) = values.get(values.len() / 2) else { return (0.0, 1.0) };
    let mut distances: Vec<f32> = values.iter().map(|value| (value - median).abs()).filter(|&far| far > 0.0).collect();
    distances.sort_by(f32::total_cmp);
    let quantile = |share: f64| distances.get((share * distances.len() as f64) as usize).copied();
    // A quantised value reaches 52 ranges from the median, so the second term keeps a long tail within reach.
    let range = quantile(0.5).zip(quantile(0.99)).map_or(1.0, |(usual, far)| usual.max(far / 48.0));
    (median.clamp(-1e30, 1e30), range.clamp(1e-20, 1e30))
}

/// Gives each side column the offset and range of its `values`, which are whole rows.
pub fn fit_sides(columns: &mut Columns, values: &[f32]) {
    let width = columns.len();
    for (at, column) in columns.0.iter_mut().enumerate().filter(|(_, column)| column.role == Role::Side) {
        (column.offset, column.scale) = median_and_range(values.iter().skip(at).step_by(width).copied().collect());
    }
}
