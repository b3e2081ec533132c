//! Models, captures and baselines scored on the same rows.

use std::path::Path;

use anyhow::{Result, ensure};
use mixtrain_data::Block;
use mixtrain_runtime::spec::Mode;
use mixtrain_score::breakdown::Breakdown;
use mixtrain_score::capture::Capture;
use mixtrain_score::projection::Projection;
use mixtrain_score::{BlockScore, Difference, Summary, baseline};
use mixtrain_train::run::{self, LogEntry};
use rayon::prelude::*;
use serde::Serialize;

use crate::notes::caveats;
use crate::output::{bpb, count, interval, percent, table};
use crate::scoring::{Engine, Selection, Trained};

/// Something that a user can name to `compare`.
pub enum Contender {
    Model(Box<Trained>),
    Capture(Box<Capture>),
}

impl Contender {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(if Capture::is_one(path) {
            Self::Capture(Box::new(Capture::open(path)?))
        } else {
            Self::Model(Box::new(Trained::open(path)?))
        })
    }

    pub fn model(&self) -> Option<&Trained> {
        match self {
            Self::Model(trained) => Some(trained),
            Self::Capture(_) => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Baseline,
    Model,
    Capture,
}

/// One row of the comparison.
#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub kind: Kind,
    pub mode: Option<String>,
    pub parameters: Option<usize>,
    #[serde(flatten)]
    pub summary: Summary,
    pub projection: Option<Projection>,
    #[serde(skip)]
    pub blocks: Vec<BlockScore>,
    #[serde(skip)]
    pub breakdown: Breakdown,
    #[serde(skip)]
    pub log: Vec<LogEntry>,
    /// Each expert's slot, and its mean weight.
    #[serde(skip)]
    pub weights: Vec<(u8, f64)>,
}

impl Entry {
    pub const HEADER: [&str; 6] = ["", "mode", "weights", "bits/byte", "saved", "95% interval"];

    fn new(name: String, kind: Kind, blocks: Vec<BlockScore>) -> Self {
        let (summary, breakdown, log, weights) = (Summary::new(&blocks), Breakdown::default(), Vec::new(), Vec::new());
        Self { name, kind, mode: None, parameters: None, summary, projection: None, blocks, breakdown, log, weights }
    }

    fn of_baseline(name: String, selection: &Selection, predict: impl Fn(&Block) -> Vec<u16> + Sync) -> Self {
        let score = |block: &Block| BlockScore::new(block, &predict(block), selection.warmup_rows);
        Self::new(name, Kind::Baseline, selection.blocks.par_iter().map(score).collect())
    }

    fn of_model(trained: &Trained, selection: &Selection, engine: &Engine) -> Result<Self> {
        let (mut scores, mut breakdown) = (Vec::new(), Breakdown::default());
        engine.predict(&trained.model, &selection.data, &selection.blocks, |block, probabilities| {
            scores.push(trained.score(block, probabilities, selection.warmup_rows));
            breakdown.add(block, probabilities, selection.warmup_rows);
            Ok(())
        })?;
        let entry = Self::new(trained.path.display().to_string(), Kind::Model, scores);
        let sample = selection.sample(&trained.model);
        Ok(Self {
            mode: Some(trained.model.spec().mode.to_string()),
            parameters: Some(trained.parameters()),
            projection: Projection::new(selection.data.manifest(), &entry.summary, Some(trained.price(&sample))),
            log: if trained.is_run() { run::read_log(&trained.path)? } else { Vec::new() },
            weights: sample.weights,
            breakdown,
            ..entry
        })
    }

    fn of_capture(capture: &Capture, selection: &Selection) -> Result<Self> {
        let (name, mut scores, mut breakdown) =
            (capture.folder().display().to_string(), Vec::new(), Breakdown::default());
        ensure!(
            capture.subject().dataset_digest == selection.data.digest(),
            "{name}: is a capture of different data from {}; give the --data that was captured",
            selection.data.path().display()
        );
        for block in &selection.blocks {
            let record = capture.record_of(block)?;
            let probabilities = capture.probabilities(record)?;
            let score = BlockScore::new(block, &probabilities, selection.warmup_rows);
            scores.push(BlockScore { trained_on: record.trained_on, ..score });
            breakdown.add(block, &probabilities, selection.warmup_rows);
        }
        let entry = Self::new(name, Kind::Capture, scores);
        let projection = Projection::new(selection.data.manifest(), &entry.summary, None);
        Ok(Self { mode: capture.subject().mode.clone(), projection, breakdown, ..entry })
    }

    /// The cells under [`Self::HEADER`].
    pub fn cells(&self) -> [String; 6] {
        let Summary { bpb: cost, saved_percent, saved_percent_ci95, .. } = self.summary;
        let (mode, parameters) =
            (self.mode.clone().unwrap_or_default(), self.parameters.map(count).unwrap_or_default());
        [self.name.clone(), mode, parameters, bpb(cost), percent(saved_percent), interval(saved_percent_ci95, percent)]
    }

    pub fn caveats(&self) -> Vec<String> {
        caveats(&self.summary, self.projection.as_ref())
    }
}

/// How much more `name` saves than `against`.
#[derive(Serialize)]
pub struct Pair {
    name: String,
    against: String,
    #[serde(flatten)]
    difference: Difference,
}

impl Pair {
    pub fn sentence(&self) -> String {
        let Self { name, against, difference: Difference { points, ci95 } } = self;
        let verdict = match ci95 {
            Some([low, high]) if *low > 0.0 || *high < 0.0 => "more than the blocks' noise",
            Some(_) => "within the blocks' noise",
            None => "one block cannot tell that from noise",
        };
        let ends = interval(*ci95, |points| format!("{points:+.3}"));
        format!("{name} saves {points:+.3} points against {against} (paired 95%: {ends}): {verdict}.")
    }
}

/// The whole comparison. Fields have the names of `compare`'s JSON keys.
#[derive(Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub dataset: String,
    pub rows: usize,
    /// The recorded compressor, the other baselines, then the contenders.
    pub entries: Vec<Entry>,
    /// Each later contender against the first.
    pub differences: Vec<Pair>,
}

impl Comparison {
    pub fn new(contenders: &[Contender], selection: &Selection, engine: &Engine) -> Result<Self> {
        let score = |contender: &Contender| match contender {
            Contender::Model(trained) => Entry::of_model(trained, selection, engine),
            Contender::Capture(capture) => Entry::of_capture(capture, selection),
        };
        let contenders: Vec<Entry> = contenders.iter().map(score).collect::<Result<_>>()?;
        let pair = |entry: &Entry| Pair {
            name: entry.name.clone(),
            against: contenders[0].name.clone(),
            difference: Difference::new(&entry.blocks, &contenders[0].blocks),
        };
        let differences = contenders.iter().skip(1).map(pair).collect();
        let (baseline, columns) = (selection.baseline().to_owned(), selection.blocks[0].columns());
        let (best, experts) =
            (baseline::best_expert(&selection.blocks, selection.warmup_rows), columns.read_in(Mode::Replace).len());
        let mut entries = vec![
            Entry::of_baseline(baseline.clone(), selection, |block| block.final_p().to_vec()),
            Entry::of_baseline(format!("best expert (slot {})", columns.slots[best]), selection, |block| {
                baseline::expert(block, best)
            }),
            Entry::of_baseline(format!("mean of {experts} experts"), selection, baseline::mean),
            Entry::of_baseline("online mixer, replayed".into(), selection, baseline::online_mixer),
        ];
        entries.extend(contenders);
        let (dataset, rows) = (selection.data.manifest().dataset.clone(), entries[0].summary.rows);
        Ok(Self { baseline, dataset, rows, entries, differences })
    }

    /// The models and captures.
    pub fn contenders(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| entry.kind != Kind::Baseline)
    }

    pub fn headline(&self, split: impl std::fmt::Display) -> String {
        let (blocks, rows) = (self.entries[0].blocks.len(), count(self.rows));
        format!("Baseline: {}. Split: {split}. Blocks: {blocks}. Rows scored: {rows}.", self.baseline)
    }

    pub fn paragraphs(&self) -> Vec<String> {
        let mut paragraphs = vec![table(Entry::HEADER, self.entries.iter().map(Entry::cells))];
        paragraphs.push(self.differences.iter().map(Pair::sentence).collect::<Vec<_>>().join("\n"));
        paragraphs.extend(self.contenders().map(|entry| format!("{}\n  {}", entry.name, entry.caveats().join("\n  "))));
        paragraphs
    }
}
