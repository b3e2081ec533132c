//! Models, captures and baselines scored on the same rows.

use std::path::Path;

use mixtrain_data::Block;
use mixtrain_runtime::Probability;
use mixtrain_score::breakdown::Breakdown;
use mixtrain_score::capture::Capture;
use mixtrain_score::projection::{Price, Projection};
use mixtrain_score::stream::Scores;
use mixtrain_score::{BlockScore, Summary, baseline, paired_difference, replay};
use mixtrain_support::stores::Store;
use mixtrain_support::{Result, bail, ensure};
use mixtrain_train::{LogEntry, run};
use rayon::prelude::*;
use serde::Serialize;

use crate::context::Context;
use crate::proof::Proof;
use crate::scope::{Pricing, Scope};
use crate::scoring::{Runner, check_recorded, network_share, score};
use crate::selection::{Blocks, Recording, Selection};
use crate::trained::Trained;

/// Rows on which a model's gates are sampled.
const SAMPLE_ROWS: usize = 1 << 15;

/// What an entry is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EntryKind {
    /// The recorded compressor, or something that needs no training.
    #[default]
    Baseline,
    /// A run or a model file.
    Model,
    /// Stored probabilities.
    Capture,
}

/// One row of a comparison.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its path, or the baseline's name.
    pub name: String,
    /// What it is.
    pub kind: EntryKind,
    /// For the best expert, its column's name.
    pub column: Option<String>,
    /// `replace` or `residual`.
    pub mode: Option<String>,
    /// The number of a model's weights.
    pub parameters: Option<usize>,
    /// Its score.
    #[serde(flatten)]
    pub summary: Summary,
    /// The share of the rows that a model's network codes. The others are so predictable that they skip it.
    pub network_share: Option<f64>,
    /// Whether it was fitted on any of the rows.
    pub in_sample: bool,
    /// A model's packed size and its time.
    pub price: Option<Price>,
    /// What the saving is worth on the whole corpus.
    pub projection: Option<Projection>,
    /// Its score on each block, or on each stretch of a trace.
    #[serde(skip)]
    pub blocks: Vec<BlockScore>,
    /// Its saving by the bit's place, and by the compressor's confidence.
    #[serde(skip)]
    pub breakdown: Breakdown,
    /// A run's log, with an entry for each validation.
    #[serde(skip)]
    pub log: Vec<LogEntry>,
    /// Each gated column's name, and its mean weight over the start of the first block.
    #[serde(skip)]
    pub weights: Vec<(String, f64)>,
}

impl Entry {
    fn new(name: String, kind: EntryKind, blocks: Vec<BlockScore>) -> Self {
        let summary = Summary::new(&blocks);
        Self { name, kind, in_sample: !summary.trained_on_blocks.is_empty(), summary, blocks, ..Self::default() }
    }

    fn of_model(
        trained: &Trained,
        selection: &Selection,
        scores: Scores,
        pricing: &Pricing,
        context: &Context,
    ) -> Result<Self> {
        let network_share = Some(network_share(&trained.model, selection, &scores, context)?);
        let entry = Self::new(trained.path.display().to_string(), EntryKind::Model, scores.blocks);
        let price = pricing.price(&trained.model, selection)?;
        let sampled = selection.blocks().filter(|_| price.is_some()).map(|own| own.for_model(&trained.model, context));
        let weights =
            sampled.map(|blocks| replay::mean_weights(&trained.model, &blocks?[0], SAMPLE_ROWS)).transpose()?;
        Ok(Self {
            mode: Some(trained.model.spec().mode.to_string()),
            parameters: Some(trained.parameters()),
            network_share,
            projection: pricing.project(selection, &entry.blocks, price.as_ref()),
            price,
            log: if trained.is_run() { run::read_log(&trained.path)? } else { Vec::new() },
            weights: weights.unwrap_or_default(),
            breakdown: scores.breakdown,
            ..entry
        })
    }

    fn of_capture(capture: &Capture, selection: &Selection, pricing: &Pricing) -> Result<Self> {
        let name = capture.folder.display().to_string();
        let mut scores = Vec::new();
        let mut breakdown = Breakdown::default();
        let same_data = selection.blocks().filter(|own| own.data.digest() == capture.subject().dataset_digest);
        let Some(Blocks { blocks, warmup_rows, .. }) = same_data else {
            let path = selection.path();
            bail!("{name}: is a capture of different data from {}; give the `data` that was captured", path.display());
        };
        for block in blocks {
            let record = capture.record_of(block)?;
            let probabilities = capture.probabilities(record)?;
            let mut score = BlockScore::new(block, &probabilities, *warmup_rows);
            score.trained_on = record.trained_on;
            scores.push(score);
            breakdown.add_block(block, &probabilities, *warmup_rows);
        }
        let entry = Self::new(name, EntryKind::Capture, scores);
        let projection = pricing.project(selection, &entry.blocks, None);
        Ok(Self { mode: capture.subject().mode.clone(), projection, breakdown, ..entry })
    }
}

/// The recorded compressor, and what can be had from its experts without training.
fn baselines(Blocks { data, blocks, warmup_rows, .. }: &Blocks) -> Vec<Entry> {
    let entry = |name: String, predict: &(dyn Fn(&Block) -> Vec<Probability> + Sync)| {
        let score = |block: &Block| BlockScore::new(block, &predict(block), *warmup_rows);
        Entry::new(name, EntryKind::Baseline, blocks.par_iter().map(score).collect())
    };
    let columns = data.manifest().columns();
    let best = baseline::best_expert(blocks, *warmup_rows);
    let name = &columns[best].name;
    let expert = entry(format!("best expert ({name})"), &|block| baseline::expert(block, best));
    vec![
        entry(data.manifest().baseline().into(), &|block| block.probabilities(0..block.rows()).collect()),
        Entry { column: Some(name.clone()), ..expert },
        entry(format!("mean of {} experts", columns.experts().len()), &baseline::mean),
        entry("online mixer, replayed".into(), &baseline::online_mixer),
    ]
}

/// How much more one entry saves than another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// The entry whose saving is measured.
    pub name: String,
    /// The entry that it is measured against.
    pub against: String,
    /// In percentage points of the baseline's cost.
    pub points: f64,
    /// The paired 95% interval. A single block has none.
    pub ci95: Option<[f64; 2]>,
}

/// What [`compare`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// `test`, `val`, `train` or `all`.
    pub split: String,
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
    /// The name of the data set or the trace.
    pub dataset: String,
    /// The path of the data set or the trace.
    pub data: String,
    /// Rows scored.
    pub rows: usize,
    /// The recorded compressor, then the other baselines (on blocks only), and then the models and captures.
    pub entries: Vec<Entry>,
    /// Each later model or capture against the first.
    pub differences: Vec<Pair>,
    /// What looks miswritten in the recording.
    pub warnings: Vec<String>,
    /// Whether the rows are a trace's.
    #[serde(skip)]
    pub is_trace: bool,
}

impl Comparison {
    /// The models and captures.
    pub fn contenders(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| entry.kind != EntryKind::Baseline)
    }
}

enum Contender {
    Model(Box<Trained>),
    Capture(Box<Capture>),
}

/// Puts runs, model files and captures beside the recorded compressor and the baselines.
pub fn compare(models: &[impl AsRef<Path>], scope: &Scope, context: &Context) -> Result<Comparison> {
    let open = |path: &Path| -> Result<Contender> {
        Ok(match Store::of(path) {
            Some(Store::Capture) => Contender::Capture(Capture::open(path)?.into()),
            _ => Contender::Model(Trained::open(path, &scope.set)?.into()),
        })
    };
    let contenders: Vec<Contender> = models.iter().map(|path| open(path.as_ref())).collect::<Result<_>>()?;
    let trained =
        contenders.iter().filter_map(|own| if let Contender::Model(trained) = own { Some(&**trained) } else { None });
    let trained: Vec<&Trained> = trained.collect();
    let selection = Selection::open(scope, &trained)?;
    ensure!(selection.blocks().is_some() || !models.is_empty(), "name a model to compare along a trace, or pack it");
    let runner = Runner::open(context, &selection, &trained)?;
    let entry = |contender: &Contender| match contender {
        Contender::Model(trained) => {
            let scores = score(&trained.model, &selection, &runner, None, context)?;
            Entry::of_model(trained, &selection, scores, &scope.pricing, context)
        }
        Contender::Capture(capture) => Entry::of_capture(capture, &selection, &scope.pricing),
    };
    let contenders: Vec<Entry> = contenders.iter().map(entry).collect::<Result<_>>()?;
    let pair = |entry: &Entry| {
        let (points, ci95) = paired_difference(&entry.blocks, &contenders[0].blocks);
        Pair { name: entry.name.clone(), against: contenders[0].name.clone(), points, ci95 }
    };
    let differences = contenders.iter().skip(1).map(pair).collect();
    let Recording { split, baseline, prize, has_text, has_every_bit, proof, warnings } = selection.recording();
    let (dataset, mut entries) = match &selection {
        Selection::Blocks(blocks) => (blocks.data.manifest().dataset.clone(), baselines(blocks)),
        Selection::Trace(trace, _) => {
            let scores = contenders[0].blocks.iter().map(BlockScore::of_baseline).collect();
            let own = Entry::new(baseline.clone(), EntryKind::Baseline, scores);
            (trace.path().file_stem().unwrap_or_default().to_string_lossy().into(), vec![own])
        }
    };
    check_recorded(&selection, &entries[0].blocks);
    entries.extend(contenders);
    Ok(Comparison {
        split,
        baseline,
        prize,
        has_text,
        has_every_bit,
        proof,
        dataset,
        data: selection.path().display().to_string(),
        rows: entries[0].summary.rows,
        entries,
        differences,
        warnings,
        is_trace: selection.blocks().is_none(),
    })
}
