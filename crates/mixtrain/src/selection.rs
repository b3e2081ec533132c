//! The rows that a call scores.

use std::path::{Path, PathBuf};

use mixtrain_data::layout::{Coverage, is_in_prize};
use mixtrain_data::trace::Trace;
use mixtrain_data::{Block, DataSet, Split};
use mixtrain_runtime::spec::Mode;
use mixtrain_runtime::{Model, ProbabilityBits};
use mixtrain_score::capture::{CaptureWriter, Subject};
use mixtrain_support::{At, Result, bail, ensure, ensure_at};
use mixtrain_train::run::RunRecord;
use mixtrain_train::sets::apply_moves;
use rayon::prelude::*;

use crate::context::Context;
use crate::proof::Proof;
use crate::scope::Scope;
use crate::trained::Trained;

/// What the results say of the rows that were scored.
pub(crate) struct Recording {
    pub split: String,
    pub baseline: String,
    /// Whether weights and code count twice, as in the Hutter Prize.
    pub prize: bool,
    pub has_text: bool,
    pub has_every_bit: bool,
    pub proof: Proof,
    pub warnings: Vec<String>,
}

/// Open blocks of one data set, whose files are those that its manifest describes.
pub(crate) struct Blocks {
    pub data: DataSet,
    pub blocks: Vec<Block>,
    pub warmup_rows: usize,
    pub split: Option<Split>,
    pub warnings: Vec<String>,
}

impl Blocks {
    pub fn of(data: DataSet, indices: &[usize], split: Option<Split>, warmup_bytes: Option<usize>) -> Result<Self> {
        let block_bytes = data.manifest().block_bytes;
        let warmup_bytes = warmup_bytes.unwrap_or(data.manifest().warmup_bytes);
        ensure!(
            warmup_bytes < block_bytes,
            "`warmup_bytes` {warmup_bytes} leaves nothing of a block of {block_bytes} bytes to score; lower it"
        );
        let (blocks, warnings) = data.open_sound_blocks(indices)?;
        blocks.par_iter().find_map_first(|block| block.check_hashes().err()).map_or(Ok(()), Err)?;
        let has_rows = |block: &Block| block.coded_rows((8 * warmup_bytes).min(block.rows())..block.rows()) > 0;
        ensure_at!(blocks.iter().any(has_rows), data.path(), "these blocks have no coded row to score");
        Ok(Self { data, blocks, warmup_rows: 8 * warmup_bytes, split, warnings })
    }

    /// Opens the scope's split. A config can move blocks between splits: if all the models' configs give the same
    /// non-empty split, that one is used, and otherwise the manifest's.
    pub fn open(scope: &Scope, models: &[&Trained]) -> Result<Self> {
        let is_one = scope.more.is_empty();
        ensure!(is_one, "`data` can be given several times only for traces; score one data set at a time");
        let runs: Vec<&Trained> = models.iter().copied().filter(|model| model.is_run()).collect();
        let data = match (&scope.data, runs.first()) {
            (Some(path), _) => DataSet::open(path)?,
            (None, Some(run)) => run.own_data()?,
            (None, None) => bail!("only a run folder knows its data set; give `data`"),
        };
        ensure!(scope.layout.is_none(), "`layout` describes a trace, but `data` is not a trace; leave it out");
        let has_no_files = scope.seconds.is_empty() && scope.texts.is_empty();
        ensure!(has_no_files, "`second` and `text` go with a trace, but `data` is not a trace; leave them out");
        for other in runs.iter().skip(1).filter(|_| scope.data.is_none()) {
            if RunRecord::read(&other.path)?.dataset_digest != data.digest() {
                tracing::warn!(
                    "{} was trained on another data set than {}. All are scored on {}, the first run's, which favours \
                     that run; choose with `data`",
                    other.path.display(),
                    runs[0].path.display(),
                    data.root().display()
                );
            }
        }
        for trained in models {
            data.manifest().bind(trained.model.spec()).at(&trained.path)?;
        }
        let moved = |trained: &&Trained| apply_moves(&data, trained.model.provenance()).require(scope.split).ok();
        let agreed = models.iter().map(moved).reduce(|first, other| first.filter(|own| Some(own) == other.as_ref()));
        let indices = agreed.flatten().map_or_else(|| data.require(scope.split), Ok)?;
        Self::of(data, &indices, scope.split, scope.warmup_bytes)
    }

    /// The blocks, with the logits of a model's online mixers before its network if it has any.
    pub fn for_model(&self, model: &Model, context: &Context) -> Result<Vec<Block>> {
        if model.spec().online.before.is_none() {
            return Ok(self.blocks.clone());
        }
        let data = apply_moves(&self.data, model.provenance());
        context.cache()?.add_online_logits(&data, self.blocks.clone(), model.spec(), &context.reporter())
    }

    pub fn split_name(&self) -> String {
        self.split.map_or("all".into(), |split| split.to_string())
    }

    /// Starts a capture of these blocks in `folder`, under a model whose probabilities have so many `bits`.
    pub fn capture(
        &self,
        folder: &Path,
        model_digest: String,
        mode: Mode,
        engine: &str,
        bits: ProbabilityBits,
    ) -> Result<CaptureWriter> {
        let subject = Subject {
            model_digest,
            dataset_digest: self.data.digest(),
            mode: Some(mode.to_string()),
            engine: Some(engine.into()),
            split: Some(self.split_name()),
            probability_bits: bits.max(self.data.manifest().probability_bits),
        };
        CaptureWriter::new(folder, subject, self.blocks.len())
    }
}

/// Warns if a trace has rounded its values in another way than the model will in the compressor.
fn rounding_warning(trained: &Trained, trace: &Trace) -> Option<String> {
    let binding = trace.bind(trained.model.spec()).ok()?;
    let warning = format!(
        "{}: the trace rounds {:?} otherwise than the model's own trace did, so an archive coded with the C header \
         will differ a little from these sizes; record it as f32, or train on this layout with `init`",
        trained.path.display(),
        binding.differently_rounded(trace.columns())?
    );
    tracing::warn!("{warning}");
    Some(warning)
}

/// What is scored: blocks, or whole traces with the number of bytes left unscored at the start of each stream.
pub(crate) enum Selection {
    Blocks(Blocks),
    Trace(Box<Trace>, u64),
}

impl Selection {
    pub fn open(scope: &Scope, models: &[&Trained]) -> Result<Self> {
        if !scope.data.as_deref().is_some_and(DataSet::is_trace) {
            return Blocks::open(scope, models).map(Self::Blocks);
        }
        if let Some(other) = scope.more.iter().find(|other| other.exists() && !DataSet::is_trace(other)) {
            bail!("{}: is no trace, as the first `data` is; score it alone", other.display());
        }
        Ok(Self::of_trace(Trace::open_all(&scope.files())?, scope, models))
    }

    pub fn of_trace(mut trace: Trace, scope: &Scope, models: &[&Trained]) -> Self {
        trace.warnings.extend(models.iter().find_map(|trained| rounding_warning(trained, &trace)));
        Self::Trace(trace.into(), scope.warmup_bytes.unwrap_or(0) as u64)
    }

    pub fn blocks(&self) -> Option<&Blocks> {
        match self {
            Self::Blocks(blocks) => Some(blocks),
            Self::Trace(..) => None,
        }
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Blocks(blocks) => blocks.data.root().into(),
            Self::Trace(trace, _) => trace.name(),
        }
    }

    pub fn recording(&self) -> Recording {
        match self {
            Self::Blocks(blocks) => {
                let manifest = blocks.data.manifest();
                Recording {
                    split: blocks.split_name(),
                    baseline: manifest.baseline().into(),
                    prize: manifest.is_in_prize(),
                    has_text: manifest.kind().is_text(),
                    has_every_bit: manifest.kind().is_text() && !manifest.coded_rows_only,
                    proof: Proof::of_blocks(manifest),
                    warnings: blocks.warnings.clone(),
                }
            }
            Self::Trace(trace, _) => Recording {
                split: "all".into(),
                baseline: trace.baseline().into(),
                prize: is_in_prize(trace.layout.prize, trace.baseline()),
                has_text: trace.kind.is_text(),
                has_every_bit: trace.layout.rows == Coverage::All,
                proof: Proof::of_trace(&trace.layout),
                warnings: trace.warnings.clone(),
            },
        }
    }
}
