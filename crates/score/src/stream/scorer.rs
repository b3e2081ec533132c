//! Scoring one stream as its rows come.

use std::ops::Range;

use mixtrain_data::cost::{Cost, row_bits, total_bits};
use mixtrain_data::seen::{Search, Seen, TrainingText};
use mixtrain_data::trace::{Trace, TraceRows};
use mixtrain_runtime::file::Stream;
use mixtrain_runtime::spec::Binding;
use mixtrain_runtime::{Model, Predictor, Probability};
use mixtrain_support::{At, Result};

use super::StreamScore;
use crate::breakdown::Breakdown;
use crate::coder::Encoder;
use crate::summary::Costs;

/// The streams are cut into about this many stretches in all, of at least so many bytes.
const STRETCHES: u64 = 20;
const LEAST_STRETCH_BYTES: u64 = 1024;
/// A stream of this length is scored by quarter, however many others there are.
const QUARTERED_BYTES: u64 = 1 << 16;

/// What the streams of one call share.
pub struct Job<'a> {
    model: &'a Model,
    trace: &'a Trace,
    training_text: TrainingText<'a>,
    stream_count: usize,
    warmup_bytes: u64,
}

impl<'a> Job<'a> {
    pub fn new(model: &'a Model, trace: &'a Trace, stream_count: usize, warmup_bytes: u64) -> Self {
        Self { model, trace, training_text: TrainingText::new(model.provenance()), stream_count, warmup_bytes }
    }

    /// The length of a stream's stretches. One that is long enough has as many of them in each of its quarters.
    pub fn stretch_bytes(&self, stream_bytes: u64) -> u64 {
        let stretches = (STRETCHES / self.stream_count as u64).max(1);
        let stretches = if stream_bytes < QUARTERED_BYTES { stretches } else { stretches.next_multiple_of(4) };
        stream_bytes.saturating_sub(self.warmup_bytes).div_ceil(stretches).max(LEAST_STRETCH_BYTES)
    }

    /// Starts a stream cold. Its stretches will be whole numbers of `cell_bytes`.
    pub fn start<'s>(&'s self, predictor: &'s mut Predictor, cell_bytes: u64) -> Result<StreamScorer<'s>> {
        let trace_bits = self.trace.layout.final_p.bits;
        predictor.prime(&[]);
        Ok(StreamScorer {
            job: self,
            predictor,
            binding: self.trace.bind(self.model.spec())?,
            search: self.training_text.search(self.trace.kind),
            coders: [trace_bits.max(self.model.probability_bits()), trace_bits].map(Encoder::new),
            coded_bytes: [0; 2],
            rows: 0,
            sure_rows: 0,
            cell_bytes,
            cells: Vec::new(),
            breakdown: Breakdown::default(),
        })
    }
}

/// One stream's scores, before it has a place among the others.
pub struct ScoredStream {
    /// The bytes and the costs of each stretch.
    pub stretches: Vec<(Range<u64>, Costs)>,
    pub seen: Seen,
    pub breakdown: Breakdown,
    pub archives: StreamScore,
}

pub struct StreamScorer<'a> {
    job: &'a Job<'a>,
    predictor: &'a mut Predictor,
    binding: Binding,
    search: Search<'a>,
    /// The coders under the model and under `final_p`, and the bytes that each has written so far.
    coders: [Encoder; 2],
    coded_bytes: [u64; 2],
    /// The rows so far, and the sure ones among those past the warm-up.
    rows: u64,
    sure_rows: u64,
    /// The costs of each `cell_bytes` after the warm-up.
    cell_bytes: u64,
    cells: Vec<Costs>,
    breakdown: Breakdown,
}

impl StreamScorer<'_> {
    fn predict(&mut self, rows: &TraceRows) -> Result<Vec<Probability>> {
        let mut probabilities = rows.final_p.clone();
        for (row, p) in probabilities.iter_mut().enumerate() {
            let bit = rows.labels[row] == 1;
            if rows.skipped[row] == 0 {
                *p = self.predictor.predict_quantised(self.binding.quantise_values(rows.values_of(row)), *p);
                let is_scored = (self.rows + row as u64) / 8 >= self.job.warmup_bytes;
                self.sure_rows += u64::from(self.predictor.is_sure() && is_scored);
                self.predictor.update(bit).expect("the row has been predicted");
            } else {
                self.predictor.skip(bit).at(self.job.trace.path())?;
            }
            self.coders[0].encode(*p, bit);
            self.coders[1].encode(rows.final_p[row], bit);
        }
        self.coded_bytes.iter_mut().zip(&mut self.coders).for_each(|(bytes, coder)| *bytes += coder.discard());
        Ok(probabilities)
    }

    /// The costs of some of `rows`, to which the model gave the probabilities `own`.
    fn cost(&mut self, rows: &TraceRows, own: &[Probability], part: Range<usize>) -> Costs {
        let trace = self.job.trace;
        let coded = part.clone().filter(|&row| rows.skipped[row] == 0);
        let coded_cost = |probabilities: &[Probability]| Cost {
            bits: coded.clone().map(|row| row_bits(probabilities[row], rows.labels[row])).sum(),
            rows: coded.clone().count(),
        };
        let place_column = trace.columns().place();
        let in_text = |row: usize| trace.kind.is_text().then_some(row % 8);
        let place = |row: usize| place_column.map(|at| rows.values_of(row)[at] as usize).or(in_text(row));
        self.breakdown.add(coded.clone().map(|row| (place(row), own[row], rows.final_p[row], rows.labels[row])));
        let all_bits = total_bits(rows.final_p[part.clone()].iter().copied(), &rows.labels[part.clone()]);
        Costs {
            model: coded_cost(own),
            baseline: coded_cost(&rows.final_p),
            rival: (!rows.rival_p.is_empty()).then(|| coded_cost(&rows.rival_p)),
            all_rows: Cost { bits: all_bits, rows: part.len() },
        }
    }

    /// Takes in the stream's next rows, which start a byte.
    pub fn take(&mut self, rows: &TraceRows) -> Result<()> {
        let own = self.predict(rows)?;
        self.search.read(self.rows / 8, &rows.text());
        let first = self.rows;
        self.rows += own.len() as u64;
        let warmup_rows = self.job.warmup_bytes.saturating_mul(8);
        let mut row = first.max(warmup_rows);
        while row < self.rows {
            let cell = (row - warmup_rows) / (8 * self.cell_bytes);
            let end = self.rows.min(warmup_rows + 8 * self.cell_bytes * (cell + 1));
            let costs = self.cost(rows, &own, (row - first) as usize..(end - first) as usize);
            self.cells.resize(cell as usize + 1, Costs::default());
            self.cells[cell as usize] = self.cells[cell as usize].plus(&costs);
            row = end;
        }
        Ok(())
    }

    pub fn finish(self, name: String, identity: &Stream) -> ScoredStream {
        let Job { training_text, warmup_bytes, .. } = self.job;
        let bytes = self.rows.div_ceil(8);
        let cells = self.job.stretch_bytes(bytes).div_ceil(self.cell_bytes);
        let length = cells * self.cell_bytes;
        let stretch = |(start, cells): (u64, &[Costs])| {
            (start..bytes.min(start + length), cells.iter().fold(Costs::default(), Costs::plus))
        };
        let stretches =
            (*warmup_bytes..bytes).step_by(length as usize).zip(self.cells.chunks(cells as usize)).map(stretch);
        let seen = self.search.finish(identity);
        let seen_bytes = seen.bytes_in(bytes.min(*warmup_bytes)..bytes);
        let [own, baseline] = self.coders.map(|coder| coder.finish().len() as u64);
        let archives = StreamScore {
            name,
            rows: self.rows,
            sure_rows: self.sure_rows,
            coded_bytes: self.coded_bytes[0] + own,
            frozen_coded_bytes: None,
            cmix_coded_bytes: self.coded_bytes[1] + baseline,
            trained_on_bytes: (seen_bytes > 0 || training_text.can_clear(bytes)).then_some(seen_bytes),
        };
        ScoredStream { stretches: stretches.collect(), seen, breakdown: self.breakdown, archives }
    }
}
