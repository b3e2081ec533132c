//! The kinds of row at which twins must part, and the choice of each twin.
//!
//! A compressor that transforms its input moves a flipped bit. So a twin only aims at a row, and what counts is the row at
//! which it really parts.

use std::collections::BTreeSet;

use mixtrain_support::first_few;

use crate::cost::row_bits;
use crate::layout::Coverage;
use crate::trace::{Trace, TraceRows};
use crate::twin::{MIN_SHARED_ROWS, Parting};

/// The phases of a second file that serves more rows than this are tested in so many groups.
const MOST_PHASES: u64 = 64;
/// A row is looked for in the input by its byte and those before it, so many in all.
const KEY_BYTES: usize = 3;
/// So many rows are drawn in search of one that can be found in the input.
const DRAWS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    /// A coded row with this place in its byte. Much of a compressor is updated only on a byte's last bit.
    Place(u8),
    /// A coded row that is so far into those that one record of the second file serves, counted in groups where there are many.
    Phase(u64),
    /// A skipped row, whose twin must be skipped too.
    Skipped,
}

pub struct Targets<'a> {
    trace: &'a Trace,
    rows: &'a TraceRows,
    /// The stream's bytes, if the rows spell them.
    text: Option<Vec<u8>>,
    /// The number of each row's record.
    records: Vec<u64>,
    /// The rows of the second half, where the compressor has learnt something, with the best predicted first.
    candidates: Vec<usize>,
    left: BTreeSet<Target>,
    random: fastrand::Rng,
}

impl<'a> Targets<'a> {
    /// Every kind that the original's later rows have, unless too few of those are coded.
    pub fn new(trace: &'a Trace, rows: &'a TraceRows) -> Option<Self> {
        let count = rows.labels.len();
        let mut candidates = Vec::from_iter((count / 2).max(MIN_SHARED_ROWS as usize)..count);
        let cost = |&row: &usize| row_bits(rows.final_p[row], rows.labels[row]);
        candidates.sort_by(|one, other| cost(one).total_cmp(&cost(other)));
        let coded = candidates.iter().filter(|&&row| rows.skipped[row] == 0).count();
        let has_record =
            |row: usize| trace.layout.rows == Coverage::All || !trace.kind.is_text() || rows.skipped[row] == 0;
        let records = (0..count).scan(0, |next, row| Some(std::mem::replace(next, *next + u64::from(has_record(row)))));
        let mut targets = Self {
            text: trace.kind.is_text().then(|| rows.text()),
            records: records.collect(),
            left: BTreeSet::new(),
            random: fastrand::Rng::with_seed(0),
            trace,
            rows,
            candidates,
        };
        targets.left = targets.candidates.iter().flat_map(|&row| targets.of_row(row, targets.place(row))).collect();
        (coded >= MIN_SHARED_ROWS as usize).then_some(targets)
    }

    /// A row's place in its byte. If the trace does not tell it, the rows take turns to stand for each.
    fn place(&self, row: usize) -> u8 {
        self.trace.columns().place().map_or(row as u8 % 8, |column| self.rows.values_of(row)[column] as u8)
    }

    /// What a twin reaches if it parts at this row.
    fn of_row(&self, row: usize, place: u8) -> Vec<Target> {
        if self.rows.skipped[row] == 1 {
            return vec![Target::Skipped];
        }
        let phase = |every: u64| Target::Phase(self.records[row] % every / every.div_ceil(MOST_PHASES));
        [Target::Place(place)]
            .into_iter()
            .chain(self.trace.layout.second.map(|second| phase(second.every_rows)))
            .collect()
    }

    pub fn left(&self) -> usize {
        self.left.len()
    }

    /// The twins that are needed if each parts where it aims. One twin reaches both a place and a phase.
    pub fn fewest_twins(&self) -> usize {
        let count = |is_of_kind: fn(&&Target) -> bool| self.left.iter().filter(is_of_kind).count();
        let coded = count(|own| matches!(own, Target::Place(_))).max(count(|own| matches!(own, Target::Phase(_))));
        coded + usize::from(self.left.contains(&Target::Skipped))
    }

    pub fn describe_left(&self) -> String {
        let describe = |target: &Target| match target {
            Target::Place(place) => format!("place {place} of a byte"),
            Target::Phase(phase) => format!("phase {phase} of the second file"),
            Target::Skipped => "a skipped row".into(),
        };
        first_few(&self.left.iter().map(describe).collect::<Vec<_>>(), 8)
    }

    /// The byte of `input` that is as far into it as a row is into the stream.
    fn proportional(&self, row: usize, input: &[u8]) -> usize {
        row * input.len() / self.rows.labels.len()
    }

    /// The nearest byte of `input` to that one which has the row's text.
    fn find(&self, row: usize, input: &[u8]) -> Option<usize> {
        let key = &self.text.as_ref()?[row / 8 + 1 - KEY_BYTES..=row / 8];
        let found = input.windows(KEY_BYTES).zip(KEY_BYTES - 1..).filter(|(window, _)| *window == key);
        found.map(|(_, last)| last).min_by_key(|last| last.abs_diff(self.proportional(row, input)))
    }

    /// A twin of `input` that aims at a well-predicted row of a kind that is left, and the place of the flipped bit.
    pub fn next_twin(&mut self, input: &[u8]) -> (Vec<u8>, u8) {
        let gain = |row: usize| self.of_row(row, self.place(row)).iter().filter(|own| self.left.contains(own)).count();
        let most = self.candidates.iter().map(|&row| gain(row)).max();
        let useful: Vec<usize> = self.candidates.iter().copied().filter(|&row| Some(gain(row)) == most).collect();
        let drawn: Vec<usize> = (0..DRAWS).map(|_| useful[self.random.usize(..useful.len().div_ceil(3))]).collect();
        let found = drawn.iter().find_map(|&row| Some((row, self.find(row, input)?)));
        let (row, byte) = found.unwrap_or_else(|| {
            // The row's byte is not known, so each twin tries another in the eighth of the input before its likely place.
            let near = self.proportional(drawn[0], input).saturating_sub(self.random.usize(..input.len().div_ceil(8)));
            (drawn[0], near)
        });
        let place = self.place(row);
        let mut twin = input.to_vec();
        twin[byte] ^= 128 >> place;
        // A lone byte over 127 is no UTF-8, and a compressor might no longer take the file for text.
        if let Some(pair) = twin.get_mut(byte..byte + 2).filter(|_| place == 0 && input[byte].is_ascii()) {
            pair.copy_from_slice("é".as_bytes());
        }
        (twin, place)
    }

    /// Counts a twin that has agreed with the original up to where it parts.
    pub fn reach(&mut self, parting: Parting, flipped_place: u8) {
        if parting.row >= MIN_SHARED_ROWS {
            for target in self.of_row(parting.row as usize, parting.place.unwrap_or(flipped_place)) {
                self.left.remove(&target);
            }
        }
    }
}
