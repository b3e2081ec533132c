//! One model against the recorded compressor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mixtrain_data::manifest::Half;
use mixtrain_runtime::header::packed_weight_bytes;
use mixtrain_runtime::spec::{Mode, Spec, StreamKind};
use mixtrain_score::capture::{CaptureWriter, Subject};
use mixtrain_score::projection::{Archive, Price, Projection};
use mixtrain_score::stream::StreamScore;
use mixtrain_score::{BlockScore, Summary};
use mixtrain_support::{Error, Result};
use serde::Serialize;

use crate::context::Context;
use crate::scope::Scope;
use crate::scoring::{Runner, check_recorded, network_share, score};
use crate::selection::Selection;
use crate::trained::Trained;

/// The options of [`evaluate`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EvalOptions {
    /// What to score.
    pub scope: Scope,
    /// A folder in which to store every row's probability.
    pub capture: Option<PathBuf>,
    /// Use the bit-exact runtime. A trace, and a model that learns or has regions, always do.
    pub runtime: bool,
    /// Run the runtime through all the blocks, or the trace, without a reset.
    pub carry_state: bool,
}

/// What only whole traces can tell. Sizes are the sums over their streams.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TraceScore {
    /// The first byte of each stream that is scored.
    pub byte_start: u64,
    /// Each stream's archives.
    pub streams: Vec<StreamScore>,
    /// The scores along the streams.
    pub stretches: Vec<BlockScore>,
    /// The size of the model's archives, each less the compressor's own header.
    pub coded_bytes: u64,
    /// For a model that learns, that size when it does not.
    pub frozen_coded_bytes: Option<u64>,
    /// The size of the compressor's own.
    pub cmix_coded_bytes: u64,
    /// Scored bytes that the model was trained on, unless the model's file says too little to tell.
    pub trained_on_bytes: Option<u64>,
}

/// What a model's regions gain over its common weights.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RegionGain {
    /// The offset in the stream at which each starts, or its value in the column that chooses it.
    pub starts: Vec<u64>,
    /// In percentage points of the baseline's cost.
    pub points: f64,
    /// What they add to the packed weights.
    pub added_bytes: usize,
    /// Bytes off the whole archive, less twice the added ones. It needs the whole corpus's cost.
    pub net_bytes: Option<f64>,
}

/// What [`evaluate`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// Whether the model replaces the final mixer or corrects it.
    pub mode: Mode,
    /// The data set or the trace.
    pub data: String,
    /// `test`, `val`, `train` or `all`.
    pub split: String,
    /// `cpu` or `wgpu`.
    pub device: &'static str,
    /// The adapter's name, or the CPU's instruction set and thread count.
    pub adapter: Option<String>,
    /// What ran the model.
    pub engine: &'static str,
    /// The recorded compressor.
    pub baseline: String,
    /// Whether its weights and code count twice, as in the Hutter Prize.
    pub prize: bool,
    /// Whether the streams have text.
    #[serde(flatten)]
    pub kind: StreamKind,
    /// Whether every bit has a record. If not, sizes and `stream_saved_percent` cover the recorded bits alone.
    pub has_every_bit: bool,
    /// The model's weights.
    pub parameters: usize,
    /// Bytes left unscored at the start of each block, or of the trace.
    pub warmup_bytes: u64,
    /// The period at which the model's running state started afresh.
    pub reset_bytes: usize,
    /// The score of all rows.
    #[serde(flatten)]
    pub summary: Summary,
    /// Those of the stream's `early` and `late` halves.
    pub halves: BTreeMap<String, Summary>,
    /// The share of those rows that the network codes. The others are sure.
    pub network_share: f64,
    /// Whether the model was fitted on any of them.
    pub in_sample: bool,
    /// Its packed size and its time. A model that only burn can run has none.
    pub price: Option<Price>,
    /// What the saving is worth on the whole corpus.
    pub projection: Option<Projection>,
    /// What its regions gain, if it has any.
    pub regions: Option<RegionGain>,
    /// Each block's score. A trace has none.
    pub blocks: Vec<BlockScore>,
    /// A trace's.
    #[serde(flatten)]
    pub trace: Option<TraceScore>,
    /// What looks miswritten in the recording.
    pub warnings: Vec<String>,
}

fn region_gain(
    trained: &Trained,
    archive: Option<Archive>,
    scores: &[BlockScore],
    summary: &Summary,
) -> Option<RegionGain> {
    let starts = trained.model.spec().selector.regions().to_vec();
    let points = 100.0 * (summary.common_bpb?.per_row - summary.bpb.per_row) / summary.cmix_bpb.per_row;
    let added_bytes = packed_weight_bytes(&trained.model).saturating_sub(packed_weight_bytes(&trained.model.common()?));
    let gross_bytes = archive.map(|archive| archive.saving(scores, |score| score.common_bpb.unwrap_or(score.bpb)).0);
    Some(RegionGain {
        starts,
        points,
        added_bytes,
        net_bytes: gross_bytes.map(|gross| gross - 2.0 * added_bytes as f64),
    })
}

/// The score of each half of the stream that has a block.
pub(crate) fn halves(scores: &[BlockScore]) -> BTreeMap<String, Summary> {
    Half::ALL.into_iter().filter_map(|half| Some((half.to_string(), Summary::of_half(scores, half)?))).collect()
}

fn open_capture(folder: &Path, trained: &Trained, selection: &Selection, runner: &Runner) -> Result<CaptureWriter> {
    let blocks =
        selection.blocks().ok_or_else(|| Error::invalid("`capture` stores blocks; `mixtrain pack` the trace first"))?;
    let subject = Subject {
        model_digest: trained.model.digest(),
        dataset_digest: blocks.data.digest(),
        mode: Some(trained.model.spec().mode.to_string()),
        engine: Some(runner.name().into()),
        split: Some(blocks.split_name()),
        probability_bits: trained.model.probability_bits().max(blocks.data.manifest().probability_bits),
    };
    CaptureWriter::new(folder, subject, blocks.blocks.len())
}

/// Scores a model against the recorded compressor, on blocks or along a whole trace.
///
/// `model` is a run folder, a model file, or `cmix-lex` for the built-in one.
pub fn evaluate(model: impl AsRef<Path>, options: &EvalOptions, context: &Context) -> Result<Evaluation> {
    let trained = Trained::open(model.as_ref(), &options.scope.set)?;
    let selection = Selection::open(&options.scope, &[&trained])?;
    let runner = match (options.carry_state, options.runtime) {
        (true, _) => Runner::Chained,
        (_, true) => Runner::Runtime,
        _ => Runner::open(context, &selection, &[&trained])?,
    };
    let capture = options.capture.as_ref().map(|folder| open_capture(folder, &trained, &selection, &runner));
    let mut scores = score(&trained.model, &selection, &runner, capture.transpose()?.as_mut(), &context.reporter())?;
    check_recorded(&selection, &scores.blocks);

    let summary = Summary::new(&scores.blocks);
    let spec = trained.model.spec();
    let halves = halves(&scores.blocks);
    let regions =
        region_gain(&trained, options.scope.pricing.archive(&selection, &scores.blocks), &scores.blocks, &summary);
    let network_share = network_share(&trained.model, &selection, &scores)?;
    let price = options.scope.pricing.price(&trained.model, &selection)?;
    let projection = options.scope.pricing.project(&selection, &scores.blocks, price.as_ref());
    let (warmup_bytes, trace) = match &selection {
        Selection::Blocks(blocks) => (blocks.warmup_rows as u64 / 8, None),
        Selection::Trace(_, start) => {
            let streams = std::mem::take(&mut scores.streams);
            let score = TraceScore {
                byte_start: *start,
                stretches: std::mem::take(&mut scores.blocks),
                coded_bytes: streams.iter().map(|stream| stream.coded_bytes).sum(),
                frozen_coded_bytes: streams.iter().map(|stream| stream.frozen_coded_bytes).sum(),
                cmix_coded_bytes: streams.iter().map(|stream| stream.cmix_coded_bytes).sum(),
                trained_on_bytes: streams.iter().map(|stream| stream.trained_on_bytes).sum(),
                streams,
            };
            (*start, Some(score))
        }
    };
    let described = if let Runner::Engine(engine, _) = &runner { Some(engine.describe()) } else { None };
    Ok(Evaluation {
        mode: spec.mode,
        data: selection.path().display().to_string(),
        split: selection.split_name(),
        device: described.as_ref().map_or("cpu", |described| described.device),
        adapter: described.map(|described| described.adapter),
        engine: if trace.is_some() { Runner::Runtime.name() } else { runner.name() },
        baseline: selection.baseline().into(),
        prize: selection.is_in_prize(),
        kind: selection.kind(),
        has_every_bit: selection.has_every_bit(),
        parameters: trained.parameters(),
        warmup_bytes,
        reset_bytes: if options.carry_state { Spec::MAX_PERIOD } else { spec.reset_bytes },
        network_share,
        in_sample: !summary.trained_on_blocks.is_empty(),
        price,
        projection,
        summary,
        halves,
        regions,
        blocks: scores.blocks,
        trace,
        warnings: selection.warnings(),
    })
}
