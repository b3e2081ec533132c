//! One model against the recorded compressor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mixtrain_data::compressor::{CompressorOptions, Recorder};
use mixtrain_data::manifest::Half;
use mixtrain_runtime::Model;
use mixtrain_runtime::header::packed_weight_bytes;
use mixtrain_runtime::spec::{Mode, Spec};
use mixtrain_score::projection::{Archive, Price, Projection};
use mixtrain_score::stream::{Scores, StreamScore};
use mixtrain_score::{BlockScore, Summary};
use mixtrain_support::{At, Error, Result, ensure};
use serde::Serialize;

use crate::context::Context;
use crate::proof::Proof;
use crate::scope::{Pricing, Scope};
use crate::scoring::{Runner, check_recorded, network_share, score, score_recorded, without_resets};
use crate::selection::{Recording, Selection};
use crate::trained::Trained;

/// The options of [`evaluate`].
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct EvalOptions {
    /// What to score.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub scope: Scope,
    /// Store every row's probability in this folder.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"))]
    pub capture: Option<PathBuf>,
    /// Use the bit-exact runtime, as a compressor would. A trace, and a model that learns or has regions, always do.
    #[cfg_attr(feature = "clap", arg(long))]
    pub runtime: bool,
    /// Run the runtime through all the blocks, or the trace, without a reset.
    #[cfg_attr(feature = "clap", arg(long))]
    pub carry_state: bool,
    /// The compressor to run, if the scope's data are files for it and not traces.
    #[cfg_attr(feature = "clap", command(flatten))]
    pub compressor: CompressorOptions,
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
    /// The size of the recorded compressor's archives.
    pub cmix_coded_bytes: u64,
    /// Scored bytes that the model was trained on, unless the model's file says too little to tell.
    pub trained_on_bytes: Option<u64>,
}

/// What a model's regions gain over its common weights.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RegionGain {
    /// The offset in the stream at which each region starts, or its value in the column that chooses it.
    pub starts: Vec<u64>,
    /// In percentage points of the baseline's cost.
    pub points: f64,
    /// The bytes that the regions add to the packed weights.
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
    /// The path of the data set or the trace.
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
    /// Whether a model's weights and code count twice for this compressor, as in the Hutter Prize.
    pub prize: bool,
    /// Whether the streams have text. If not, each `bpb` is the cost of eight rows.
    pub has_text: bool,
    /// Whether every bit has a record. If not, sizes and `stream_saved_percent` cover the recorded bits alone.
    pub has_every_bit: bool,
    /// What shows that no recorded value knows its own bit.
    #[serde(rename = "proved")]
    pub proof: Proof,
    /// The number of the model's weights.
    pub parameters: usize,
    /// Bytes left unscored at the start of each block, or of the trace.
    pub warmup_bytes: u64,
    /// The period at which the model's running state started afresh.
    pub reset_bytes: usize,
    /// The score of all rows.
    #[serde(flatten)]
    pub summary: Summary,
    /// The scores of the stream's `early` and `late` halves.
    pub halves: BTreeMap<String, Summary>,
    /// The share of the rows that the network codes. The others are so predictable that they skip it.
    pub network_share: f64,
    /// Whether the model was fitted on any of the rows.
    pub in_sample: bool,
    /// Its packed size and its time. A model that only burn can run has none.
    pub price: Option<Price>,
    /// What the saving is worth on the whole corpus.
    pub projection: Option<Projection>,
    /// What its regions gain, if it has any.
    pub regions: Option<RegionGain>,
    /// Each block's score. A trace has none.
    pub blocks: Vec<BlockScore>,
    /// The figures that only a trace has.
    #[serde(flatten)]
    pub trace: Option<TraceScore>,
    /// What looks miswritten in the recording.
    pub warnings: Vec<String>,
}

impl Evaluation {
    /// The figures that follow from the scores. The caller adds those of the model and its device.
    pub(crate) fn new(
        mode: Mode,
        engine: &'static str,
        selection: &Selection,
        mut scores: Scores,
        pricing: &Pricing,
        price: Option<Price>,
    ) -> Self {
        let summary = Summary::new(&scores.blocks);
        let of_half = |half: Half| Some((half.to_string(), Summary::of_half(&scores.blocks, half)?));
        let halves = Half::ALL.into_iter().filter_map(of_half).collect();
        let projection = pricing.project(selection, &scores.blocks, price.as_ref());
        let warmup_bytes = match selection {
            Selection::Blocks(blocks) => blocks.warmup_rows as u64 / 8,
            Selection::Trace(_, start) => *start,
        };
        let trace = selection.blocks().is_none().then(|| TraceScore {
            byte_start: warmup_bytes,
            stretches: std::mem::take(&mut scores.blocks),
            coded_bytes: scores.streams.iter().map(|stream| stream.coded_bytes).sum(),
            frozen_coded_bytes: scores.streams.iter().map(|stream| stream.frozen_coded_bytes).sum(),
            cmix_coded_bytes: scores.streams.iter().map(|stream| stream.cmix_coded_bytes).sum(),
            trained_on_bytes: scores.streams.iter().map(|stream| stream.trained_on_bytes).sum(),
            streams: scores.streams,
        });
        let Recording { split, baseline, prize, has_text, has_every_bit, proof, warnings } = selection.recording();
        Self {
            mode,
            data: selection.path().display().to_string(),
            split,
            baseline,
            prize,
            has_text,
            has_every_bit,
            proof,
            warnings,
            device: "cpu",
            adapter: None,
            engine,
            parameters: 0,
            warmup_bytes,
            reset_bytes: 0,
            network_share: 1.0,
            in_sample: !summary.trained_on_blocks.is_empty(),
            price,
            projection,
            summary,
            halves,
            regions: None,
            blocks: scores.blocks,
            trace,
        }
    }
}

fn region_gain(model: &Model, archive: Option<Archive>, scores: &[BlockScore]) -> Option<RegionGain> {
    let Summary { bpb, common_bpb, cmix_bpb, .. } = Summary::new(scores);
    let points = 100.0 * (common_bpb? - bpb) / cmix_bpb;
    let added_bytes = packed_weight_bytes(model).saturating_sub(packed_weight_bytes(&model.common()?));
    let gross_bytes = archive.map(|archive| archive.saving(scores, |score| score.common_bpb.unwrap_or(score.bpb)).0);
    let net_bytes = gross_bytes.map(|gross| gross - 2.0 * added_bytes as f64);
    Some(RegionGain { starts: model.spec().selector.regions().to_vec(), points, added_bytes, net_bytes })
}

/// Scores a model on stored blocks or traces.
fn on_stored(trained: &Trained, options: &EvalOptions, context: &Context) -> Result<(Selection, Runner, Scores)> {
    let selection = Selection::open(&options.scope, &[trained])?;
    let runner = match (options.carry_state, options.runtime) {
        (true, _) => Runner::Chained,
        (_, true) => Runner::Runtime,
        _ => Runner::open(context, &selection, &[trained])?,
    };
    let model = &trained.model;
    let open_capture = |folder: &Path| {
        let blocks =
            selection.blocks().ok_or(Error::invalid("`capture` stores blocks; `mixtrain pack` the trace first"))?;
        blocks.capture(folder, model.digest(), model.spec().mode, runner.name(), model.probability_bits())
    };
    let mut capture = options.capture.as_deref().map(open_capture).transpose()?;
    let scores = score(model, &selection, &runner, capture.as_mut(), context)?;
    Ok((selection, runner, scores))
}

/// Scores a model along what the user's compressor records.
fn on_compressor(trained: &Trained, options: &EvalOptions, context: &Context) -> Result<(Selection, Runner, Scores)> {
    ensure!(options.capture.is_none(), "`capture` stores blocks; `mixtrain pack` the files first");
    let EvalOptions { scope, compressor, .. } = options;
    let progress = context.reporter();
    let mut recorder = Recorder::new(&scope.files(), compressor, &progress)?;
    recorder.find_slots()?;
    // A model that cannot read the rows is refused before the proof takes its time.
    recorder.trace.bind(trained.model.spec())?;
    trained.model.spec().check_native().at(&trained.path)?;
    recorder.prove()?;
    let endless = options.carry_state.then(|| without_resets(&trained.model)).transpose()?;
    let warmup_bytes = scope.warmup_bytes.unwrap_or(0) as u64;
    let (scores, totals, survey) =
        score_recorded(endless.as_ref().unwrap_or(&trained.model), &recorder, warmup_bytes, &progress)?;
    let selection = Selection::of_trace(recorder.into_examined(&totals, survey)?, scope, &[trained]);
    Ok((selection, Runner::Runtime, scores))
}

/// Scores a model against the recorded compressor: on blocks, along whole traces, or along what a compressor writes.
///
/// `model` is a run folder, a model file, or `cmix-lex` for the built-in one.
pub fn evaluate(model: impl AsRef<Path>, options: &EvalOptions, context: &Context) -> Result<Evaluation> {
    let trained = Trained::open(model.as_ref(), &options.scope.set)?;
    let on_rows = if options.compressor.compressor.is_some() { on_compressor } else { on_stored };
    let (selection, runner, scores) = on_rows(&trained, options, context)?;
    let model = &trained.model;
    let spec = model.spec();
    check_recorded(&selection, &scores.blocks);
    let pricing = &options.scope.pricing;
    let described = if let Runner::Engine(engine, _) = &runner { Some(engine.describe()) } else { None };
    let engine = if selection.blocks().is_some() { runner.name() } else { Runner::Runtime.name() };
    Ok(Evaluation {
        device: described.as_ref().map_or("cpu", |described| described.device.name()),
        adapter: described.map(|described| described.adapter),
        parameters: trained.parameters(),
        reset_bytes: if options.carry_state { Spec::MAX_PERIOD } else { spec.reset_bytes },
        network_share: network_share(model, &selection, &scores, context)?,
        regions: region_gain(model, pricing.archive(&selection, &scores.blocks), &scores.blocks),
        ..Evaluation::new(spec.mode, engine, &selection, scores, pricing, pricing.price(model, &selection)?)
    })
}
