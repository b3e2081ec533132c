//! A runtime along each stream of a trace, from a cold start and in constant memory.

mod scorer;

use mixtrain_data::compressor::{Recorder, Total};
use mixtrain_data::manifest::Half;
use mixtrain_data::trace::{InOrder, Survey, Trace, TraceRows, TraceStream, stream_name};
use mixtrain_runtime::{Model, Predictor};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Result, ensure_at};
use rayon::prelude::*;
use serde::Serialize;

use self::scorer::{Job, ScoredStream};
use crate::breakdown::Breakdown;
use crate::quarters::quarter_of;
use crate::replay::workers;
use crate::summary::BlockScore;

/// A stream whose length is not yet known is costed in about so many cells, which are then joined into stretches.
const CELLS: u64 = 1 << 15;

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

impl Scores {
    /// Lays the streams of `trace` end to end.
    fn of_streams(trace: &Trace, streams: Vec<ScoredStream>, warmup_bytes: u64) -> Result<Self> {
        let lengths: Vec<u64> = streams.iter().map(|stream| stream.archives.rows.div_ceil(8)).collect();
        check_warmup(trace, lengths.iter().copied(), warmup_bytes)?;
        let all_bytes = lengths.iter().sum();
        let is_alone = streams.len() == 1;
        let mut all = Self::default();
        let mut offset = 0;
        for (ScoredStream { stretches, seen, breakdown, archives }, stream_bytes) in streams.into_iter().zip(lengths) {
            for (bytes, costs) in stretches {
                let start = bytes.start;
                let id = if is_alone { format!("byte {start}") } else { format!("{}, byte {start}", archives.name) };
                let mut score = BlockScore::of_costs(id, Half::of(offset + start, all_bytes), start, costs);
                score.stream = (!is_alone).then(|| archives.name.clone());
                score.quarter = quarter_of(bytes.clone(), stream_bytes);
                score.trained_on = seen.bytes_in(bytes) > 0;
                all.blocks.push(score);
            }
            offset += stream_bytes;
            all.breakdown.merge(&breakdown);
            all.streams.push(archives);
        }
        Ok(all)
    }
}

fn check_warmup(trace: &Trace, lengths: impl Iterator<Item = u64>, warmup_bytes: u64) -> Result<()> {
    let longest = lengths.max().unwrap_or(0);
    let leaves_rows = warmup_bytes < longest;
    ensure_at!(leaves_rows, trace.path(), "`warmup_bytes` leaves none of its {longest} bytes to score; lower it");
    Ok(())
}

/// Runs a model along every stream of a trace, and scores all but the first `warmup_bytes` of each.
pub fn stream(model: &Model, trace: &Trace, warmup_bytes: u64, progress: &dyn Progress) -> Result<Scores> {
    check_warmup(trace, trace.streams.iter().map(TraceStream::bytes), warmup_bytes)?;
    let job = Job::new(model, trace, trace.streams.len(), warmup_bytes);
    let score = |predictor: &mut Predictor, stream: &TraceStream| {
        let mut scorer = job.start(predictor, job.stretch_bytes(stream.bytes()))?;
        stream.read(&trace.layout, 0..stream.rows, true, |rows| {
            progress.advance(rows.labels.len() as u64);
            scorer.take(rows)
        })?;
        Ok(scorer.finish(stream.name.clone(), &stream.identity(&trace.layout)))
    };
    let score_share = |share: &[TraceStream]| -> Result<Vec<ScoredStream>> {
        let mut predictor = Predictor::new(model).at(trace.path())?;
        share.iter().map(|stream| score(&mut predictor, stream)).collect()
    };
    let share_len = trace.streams.len().div_ceil(workers(model.spec()));
    let shares: Vec<_> = trace.streams.par_chunks(share_len).map(score_share).collect();
    let streams = shares.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten();
    Scores::of_streams(trace, streams.collect(), warmup_bytes)
}

/// Runs a compressor once on each of its inputs, and scores some models along what it records. Returns each model's
/// scores, and what the recorder needs in order to examine the traces.
pub fn recorded(
    models: &[&Model],
    recorder: &Recorder,
    warmup_bytes: u64,
    progress: &dyn Progress,
) -> Result<(Vec<Scores>, Vec<Total>, Survey)> {
    let trace = &recorder.trace;
    let jobs: Vec<Job> =
        models.iter().map(|model| Job::new(model, trace, recorder.sizes.len(), warmup_bytes)).collect();
    // For each of an input's streams, this gives every model's score.
    let score_input = |number: usize, streams: &mut InOrder| -> Result<Vec<Vec<ScoredStream>>> {
        let input = &recorder.files.traces[number];
        let mut predictors = models.iter().map(|model| Predictor::new(model).at(input)).collect::<Result<Vec<_>>>()?;
        let cell_bytes = recorder.sizes[number].div_ceil(CELLS);
        let mut rows = TraceRows::default();
        let mut scored = Vec::new();
        while streams.next_stream()? {
            let started = jobs.iter().zip(&mut predictors).map(|(job, predictor)| job.start(predictor, cell_bytes));
            let mut scorers = started.collect::<Result<Vec<_>>>()?;
            while streams.read(u64::MAX, &mut rows)? {
                scorers.par_iter_mut().try_for_each(|scorer| scorer.take(&rows))?;
                progress.advance(rows.labels.len() as u64 / 8);
            }
            let name = stream_name(input, trace.layout.new_stream.map(|_| scored.len()));
            scored.push(
                scorers.into_iter().map(|scorer| scorer.finish(name.clone(), &streams.current().identity)).collect(),
            );
        }
        Ok(scored)
    };
    let (inputs, totals, survey) = recorder.record_all(score_input)?;
    let mut by_model: Vec<Vec<ScoredStream>> = models.iter().map(|_| Vec::new()).collect();
    for stream in inputs.into_iter().flatten() {
        by_model.iter_mut().zip(stream).for_each(|(streams, scored)| streams.push(scored));
    }
    let scores = by_model.into_iter().map(|streams| Scores::of_streams(trace, streams, warmup_bytes));
    Ok((scores.collect::<Result<_>>()?, totals, survey))
}
