//! A runtime along each stream of a trace, from a cold start and in constant memory.

use std::ops::Range;

use mixtrain_data::cost::{Cost, row_bits};
use mixtrain_data::manifest::Half;
use mixtrain_data::seen::{Search, TrainingText};
use mixtrain_data::trace::{Trace, TraceRows, TraceStream};
use mixtrain_runtime::spec::Binding;
use mixtrain_runtime::{Model, Predictor, Probability};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Result, ensure_at};
use rayon::prelude::*;
use serde::Serialize;

use crate::breakdown::Breakdown;
use crate::coder::Encoder;
use crate::quarters::quarter_of;
use crate::replay::workers;
use crate::summary::{BlockScore, Costs};

/// The streams are cut into about this many stretches in all, of at least so many bytes.
const STRETCHES: u64 = 20;
const LEAST_STRETCH_BYTES: u64 = 1024;
/// A stream of this length is scored by quarter, however many others there are.
const QUARTERED_BYTES: u64 = 1 << 16;

/// One stream's archives, each less the compressor's own header.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamScore {
    /// Its trace, with its number if that has several.
    pub name: String,
    /// Its rows, the skipped ones too.
    pub rows: u64,
    /// Scored rows that were sure, and so skipped the network.
    pub sure_rows: u64,
    /// Its size under the model.
    pub coded_bytes: u64,
    /// For a model that learns, that size when it does not.
    pub frozen_coded_bytes: Option<u64>,
    /// Its size under the compressor's own probabilities.
    pub cmix_coded_bytes: u64,
    /// Scored bytes that the model was trained on, unless the model's file says too little to tell.
    pub trained_on_bytes: Option<u64>,
}

/// A model's scores on blocks, or along a trace.
#[derive(Debug, Default)]
pub struct Scores {
    /// Those of the blocks, or of stretches that cover all but the warm-up of each stream.
    pub blocks: Vec<BlockScore>,
    /// Where their saving comes from.
    pub breakdown: Breakdown,
    /// Each stream's archives.
    pub streams: Vec<StreamScore>,
}

/// The state of scoring one stream from its start to its end.
struct StreamScorer<'a> {
    job: &'a Job<'a>,
    stream: &'a TraceStream,
    predictor: &'a mut Predictor,
    binding: Binding,
    search: Search<'a>,
    /// The coders under the model and under `final_p`, and the bytes that each has written so far.
    coders: [Encoder; 2],
    coded_bytes: [u64; 2],
    sure_rows: u64,
    breakdown: Breakdown,
}

impl StreamScorer<'_> {
    fn predict(&mut self, rows: &TraceRows) -> Result<Vec<Probability>> {
        let mut probabilities = rows.final_p.clone();
        for (row, p) in probabilities.iter_mut().enumerate() {
            let bit = rows.labels[row] == 1;
            if rows.skipped[row] == 0 {
                *p = self.predictor.predict_quantised(self.binding.quantise_values(rows.values_of(row)), *p);
                self.sure_rows += u64::from(self.predictor.is_sure());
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

    fn cost(&mut self, bytes: Range<u64>) -> Result<Costs> {
        let mut costs = Costs::default();
        let place_column = self.job.trace.columns().place();
        self.stream.read(&self.job.trace.layout, 8 * bytes.start..8 * bytes.end, true, |rows| {
            let own = self.predict(rows)?;
            let coded_cost = |probabilities: &[Probability]| Cost {
                bits: rows.coded().map(|row| row_bits(probabilities[row], rows.labels[row])).sum(),
                rows: rows.coded().count(),
            };
            self.search.read(bytes.start + costs.all_rows.rows as u64 / 8, &rows.text());
            costs.model += coded_cost(&own);
            costs.baseline += coded_cost(&rows.final_p);
            costs.all_rows += Cost { bits: rows.bits(), rows: own.len() };
            if !rows.rival_p.is_empty() {
                *costs.rival.get_or_insert_default() += coded_cost(&rows.rival_p);
            }
            let in_text = |row: usize| self.job.trace.kind.is_text().then_some(row % 8);
            let place = |row: usize| place_column.map(|at| rows.values_of(row)[at] as usize).or(in_text(row));
            self.breakdown.add(rows.coded().map(|row| (place(row), own[row], rows.final_p[row], rows.labels[row])));
            self.job.progress.advance(own.len() as u64);
            Ok(())
        })?;
        Ok(costs)
    }
}

/// What the streams of one call share.
struct Job<'a> {
    model: &'a Model,
    trace: &'a Trace,
    training_text: TrainingText<'a>,
    warmup_bytes: u64,
    progress: &'a dyn Progress,
}

impl Job<'_> {
    /// Scores a stream that starts at `offset` when all are laid end to end.
    fn score(&self, predictor: &mut Predictor, stream: &TraceStream, offset: u64) -> Result<Scores> {
        let Self { model, trace, .. } = *self;
        let identity = stream.identity(&trace.layout);
        let trace_bits = trace.layout.final_p.bits;
        predictor.prime(&[]);
        let mut scorer = StreamScorer {
            job: self,
            stream,
            predictor,
            binding: trace.bind(model.spec())?,
            search: self.training_text.search(&identity, trace.kind),
            coders: [trace_bits.max(model.probability_bits()), trace_bits].map(Encoder::new),
            coded_bytes: [0; 2],
            sure_rows: 0,
            breakdown: Breakdown::default(),
        };
        let scored = self.warmup_bytes.min(stream.bytes())..stream.bytes();
        scorer.cost(0..scored.start)?;
        scorer.breakdown = Breakdown::default();
        scorer.sure_rows = 0;
        // A stream that is long enough has as many stretches in each of its quarters.
        let stretches = (STRETCHES / trace.streams.len() as u64).max(1);
        let stretches = if stream.bytes() < QUARTERED_BYTES { stretches } else { stretches.next_multiple_of(4) };
        let length = (scored.end - scored.start).div_ceil(stretches).max(LEAST_STRETCH_BYTES);
        let starts = scored.clone().step_by(length as usize);
        let costs: Vec<_> = starts.clone().map(|start| scorer.cost(start..start + length)).collect::<Result<_>>()?;

        let seen = scorer.search.finish();
        let is_alone = trace.streams.len() == 1;
        let score = |(start, costs): (u64, Costs)| {
            let id = if is_alone { format!("byte {start}") } else { format!("{}, byte {start}", stream.name) };
            let mut score = BlockScore::of_costs(id, Half::of(offset + start, trace.bytes()), start, costs);
            score.stream = (!is_alone).then(|| stream.name.clone());
            score.quarter = quarter_of(start..scored.end.min(start + length), stream.bytes());
            score.trained_on = seen.bytes_in(start..scored.end.min(start + length)) > 0;
            score
        };
        let [own, baseline] = scorer.coders.map(|coder| coder.finish().len() as u64);
        let archives = StreamScore {
            name: stream.name.clone(),
            rows: stream.rows,
            sure_rows: scorer.sure_rows,
            coded_bytes: scorer.coded_bytes[0] + own,
            frozen_coded_bytes: None,
            cmix_coded_bytes: scorer.coded_bytes[1] + baseline,
            trained_on_bytes: Some(seen.bytes_in(scored.clone()))
                .filter(|&bytes| bytes > 0 || self.training_text.can_clear(stream.bytes())),
        };
        let blocks = starts.zip(costs).map(score).collect();
        Ok(Scores { blocks, breakdown: scorer.breakdown, streams: vec![archives] })
    }
}

/// Runs a model along every stream of a trace, and scores all but the first `warmup_bytes` of each.
pub fn stream(model: &Model, trace: &Trace, warmup_bytes: u64, progress: &dyn Progress) -> Result<Scores> {
    let longest = trace.streams.iter().map(TraceStream::bytes).max().unwrap_or(0);
    let leaves_rows = warmup_bytes < longest;
    ensure_at!(leaves_rows, trace.path(), "`warmup_bytes` leaves none of its {longest} bytes to score; lower it");
    let job = Job { model, trace, training_text: TrainingText::new(model.provenance()), warmup_bytes, progress };
    let offsets =
        trace.streams.iter().scan(0, |offset, stream| Some(std::mem::replace(offset, *offset + stream.bytes())));
    let streams: Vec<(&TraceStream, u64)> = trace.streams.iter().zip(offsets).collect();
    let score_share = |share: &[(&TraceStream, u64)]| -> Result<Vec<Scores>> {
        let mut predictor = Predictor::new(model).at(trace.path())?;
        share.iter().map(|&(stream, offset)| job.score(&mut predictor, stream, offset)).collect()
    };
    let shares: Vec<_> = streams.par_chunks(streams.len().div_ceil(workers(model.spec()))).map(score_share).collect();
    let mut all = Scores::default();
    for found in shares.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        all.blocks.extend(found.blocks);
        all.breakdown.merge(&found.breakdown);
        all.streams.extend(found.streams);
    }
    Ok(all)
}
