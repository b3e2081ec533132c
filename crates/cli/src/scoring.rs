//! From paths on the command line to a model's probabilities on blocks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mixtrain_data::progress::Progress;
use mixtrain_data::{At, Block, DataSet, Reading};
use mixtrain_runtime::Model;
use mixtrain_score::BlockScore;
use mixtrain_score::projection::Price;
use mixtrain_score::replay::{self, Chain, Sample};
use mixtrain_train::cache::Cache;
use mixtrain_train::device::Device;
use mixtrain_train::{apply_moves, run};
use rayon::prelude::*;

use crate::args::BlockArgs;
use crate::notes::readings_note;
use crate::terminal::Terminal;

/// A run's best model, or a model file.
pub struct Trained {
    pub path: PathBuf,
    pub model: Model,
}

impl Trained {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), model: run::open_model(path)? })
    }

    pub fn is_run(&self) -> bool {
        self.path.is_dir()
    }

    pub fn parameters(&self) -> usize {
        self.model.spec().layout().parameters()
    }

    /// The data set that a run was trained on.
    fn own_data(&self) -> Result<DataSet> {
        let record = run::Record::read(&self.path)?;
        let data = DataSet::open(&record.config.data.path.unwrap_or_default());
        let data = data.context("cannot open the run's own data set, so give --data")?;
        if data.digest() != record.dataset_digest {
            tracing::warn!("{} has changed since {} was trained on it", data.path().display(), self.path.display());
        }
        Ok(data)
    }

    pub fn has_seen(&self, block: &Block) -> bool {
        self.model.provenance().trained_on.contains(&block.entry().fingerprint())
    }

    pub fn score(&self, block: &Block, probabilities: &[u16], warmup_rows: usize) -> BlockScore {
        BlockScore { trained_on: self.has_seen(block), ..BlockScore::new(block, probabilities, warmup_rows) }
    }

    /// What the model costs a compressor. A run's weights count a byte each until they are exported.
    pub fn price(&self, sample: &Sample) -> Price {
        let stored = self.model.families().iter().map(|family| family.bytes).sum();
        Price { weight_bytes: if self.is_run() { self.parameters() } else { stored }, ns_per_bit: sample.ns_per_bit }
    }
}

/// The open blocks of one split.
pub struct Selection {
    pub data: DataSet,
    pub blocks: Vec<Block>,
    pub warmup_rows: usize,
}

impl Selection {
    /// The split is as the models' configs left it if they agree and it is not empty, else the manifest's.
    pub fn open(args: &BlockArgs, models: &[&Trained], warmup_bytes: Option<usize>) -> Result<Self> {
        let data = match (&args.data, models.iter().find(|model| model.is_run())) {
            (Some(path), _) => DataSet::open(path)?,
            (None, Some(run)) => run.own_data()?,
            (None, None) => anyhow::bail!("only a run folder knows its data set; give --data"),
        };
        let (manifest, split) = (data.manifest(), args.split.split());
        for trained in models {
            trained.model.spec().accepts(&manifest.columns()).at(&trained.path)?;
        }
        let warmup_bytes = warmup_bytes.unwrap_or(manifest.warmup_bytes);
        ensure!(
            warmup_bytes < manifest.block_bytes,
            "--warmup-bytes {warmup_bytes} leaves nothing of a block of {} bytes to score; lower it",
            manifest.block_bytes
        );
        let moved = |trained: &&Trained| apply_moves(&data, trained.model.provenance()).require(split).ok();
        let agreed = models.iter().map(moved).reduce(|first, other| first.filter(|own| Some(own) == other.as_ref()));
        let indices = agreed.flatten().map_or_else(|| data.require(split), Ok)?;
        Ok(Self { blocks: data.open_blocks(&indices)?, warmup_rows: 8 * warmup_bytes, data })
    }

    pub fn baseline(&self) -> &str {
        self.data.manifest().baseline()
    }

    /// Runs the runtime over the start of the first block, for its speed and its gates.
    pub fn sample(&self, model: &Model) -> Sample {
        replay::sample(model, &self.blocks[0], 1 << 15)
    }

    /// Says which rows the manifest's figures cover, and warns of those that match neither reading.
    pub fn recorded_note(&self, scores: &[BlockScore]) -> String {
        let ids = |reading: Reading| -> Vec<&str> {
            scores.iter().filter(|score| score.recorded_covers == reading).map(|score| score.id.as_str()).collect()
        };
        let unmatched = ids(Reading::Neither);
        if !unmatched.is_empty() {
            let (path, ids) = (self.data.path().display(), unmatched.join(", "));
            tracing::warn!(
                "{path}: cmix_bits_per_byte differs from the recomputed cost of {ids}; run `mixtrain verify`"
            );
        }
        readings_note(scores.iter().map(|score| score.recorded_covers))
    }
}

/// What runs a model over blocks.
pub enum Engine {
    /// The fused path of training.
    Fused(Device, Cache),
    /// The bit-exact runtime, afresh for each block.
    Runtime,
    /// One runtime through all the blocks, without a reset.
    Chained,
}

impl Engine {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fused(device, _) => device.name(),
            Self::Runtime => "runtime",
            Self::Chained => "runtime, state carried",
        }
    }

    /// Hands each block's probabilities to `visit`, in order.
    pub fn predict(
        &self,
        model: &Model,
        data: &DataSet,
        blocks: &[Block],
        mut visit: impl FnMut(&Block, &[u16]) -> Result<()>,
    ) -> Result<()> {
        let start = || Terminal.start("scoring", (blocks.len() * data.manifest().block_bits) as u64, "rows");
        let mut visit = |block: &Block, probabilities: Vec<u16>| {
            Terminal.advance(block.rows() as u64);
            visit(block, &probabilities)
        };
        match self {
            Self::Fused(device, cache) => {
                let prepared = cache.prepare(data, blocks.to_vec(), model.spec(), &Terminal)?;
                let mut scorer = device.scorer(&model.spec().layout(), model.weights())?;
                start();
                prepared.iter().try_for_each(|prepared| visit(&prepared.block, scorer(prepared)?))
            }
            Self::Runtime => {
                start();
                blocks.chunks(replay::workers(model.spec())).try_for_each(|blocks| {
                    let found: Vec<_> = blocks.par_iter().map(|block| replay::probabilities(model, block)).collect();
                    blocks.iter().zip(found).try_for_each(|(block, probabilities)| visit(block, probabilities))
                })
            }
            Self::Chained => {
                start();
                let mut chain = Chain::new(model, &blocks[0]);
                blocks.iter().try_for_each(|block| visit(block, chain.probabilities(block)))
            }
        }
    }
}
