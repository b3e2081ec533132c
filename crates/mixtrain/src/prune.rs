//! Removing the experts that a model needs least.

mod trials;

use std::path::PathBuf;

use mixtrain_score::saliency::least_missed;
use mixtrain_support::guard::{Guard, Kind};
use mixtrain_support::replace::replace;
use mixtrain_support::{At, Error, Result, ensure};
use mixtrain_train::config::Model;
use mixtrain_train::run::{self, RunRecord};
use mixtrain_train::sets::Set;
use serde::Serialize;

use self::trials::{Trials, without};
use crate::config::Config;
use crate::context::Context;
use crate::engines;
use crate::train::{TrainOptions, TrainingContext};

const CONFIG: &str = "pruned.toml";
const CONFIG_START: &str = "# Written by `mixtrain prune`.";
/// Up to this many experts, each step removes one. Above it, a step also removes a quarter of the excess.
const ONE_AT_A_TIME: usize = 32;

/// The options of [`prune`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PruneOptions {
    /// The folder for the runs and the config. Finished runs there are kept.
    pub out: PathBuf,
    /// The experts to keep.
    pub keep: usize,
}

impl PruneOptions {
    /// Down to `keep` experts, in `out`.
    pub fn new(out: impl Into<PathBuf>, keep: usize) -> Self {
        Self { out: out.into(), keep }
    }
}

/// One fit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PruneStep {
    /// The experts that it keeps.
    pub experts: usize,
    /// The experts that were removed since the step before.
    pub dropped: Vec<String>,
    /// Its cost on `val`.
    pub val_bpb: f64,
    /// The percent that it saves there, against the compressor with all its experts.
    pub val_saved_percent: f64,
    /// Its run folder.
    pub run: String,
}

/// What [`prune`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// The experts that were removed, in order.
    pub dropped: Vec<String>,
    /// The experts that stay.
    pub kept: Vec<String>,
    /// The fits, from the one with all experts.
    pub steps: Vec<PruneStep>,
    /// The file of the last fit's config.
    pub config: String,
    /// Whether the streams have text. If not, each `bpb` is the cost of eight rows.
    pub has_text: bool,
}

/// Removes experts step by step, training afresh after each, and writes the config of the last fit.
pub fn prune(config: &Config, options: &PruneOptions, context: &Context) -> Result<Pruned> {
    let mut settings = config.resolve()?;
    let PruneOptions { out, keep } = options;
    let sets = Set::open_all(&settings)?;
    let columns = sets[0].data.manifest().columns();
    let mut kept: Vec<String> = columns.experts().into_iter().map(|column| columns[column].name.clone()).collect();
    kept.retain(|name| !settings.model.drop.contains(name));
    ensure!((1..=kept.len()).contains(keep), "`keep` is {keep}, but must be from 1 to the {} experts", kept.len());
    let gates_each = settings.model.pools.unwrap_or(0) == 0 && settings.model.gates.is_none();
    let cure = "leave out model.pools, model.gates and [online_before]";
    ensure!(gates_each && settings.online_before.is_none(), "prune judges each expert by its own gate; {cure}");
    ensure!(!settings.train.in_sample, "prune judges experts on held-out blocks; leave out train.in_sample");
    if kept.len() > Model::MOST_UNPOOLED_EXPERTS {
        settings.model.pools = Some(0);
    }
    let has_val = sets.iter().any(|set| !set.val.is_empty());
    ensure!(has_val, "prune reports on val, but data.train leaves no val block; keep one");
    let written = out.join(CONFIG);
    let is_ours = |start: &[u8]| start.starts_with(CONFIG_START.as_bytes());
    Guard::new([config.file()])
        .check_output(&written, &Kind { name: "a config that `prune` wrote", matches: &is_ours })?;

    let engines = engines::open_each(context, &[])?;
    let training = TrainingContext { context, engines: &engines, progress: &context.reporter(), started: None };
    let sampled = sets.iter().find(|set| !set.train.is_empty()).unwrap_or(&sets[0]);
    let blocks = sampled.data.open_blocks(&sampled.train)?;
    let mut trials = Trials::new(&training, out, &blocks);
    let mut steps = Vec::<PruneStep>::new();
    let mut dropped = Vec::new();
    let last = loop {
        let options = TrainOptions::resuming(out.join(format!("experts{}", kept.len())));
        tracing::info!("{}", options.out.display());
        let outcome = training.run(&settings, &sets, &options)?;
        let score = outcome.val_bpb.zip(outcome.val_saved_percent);
        let (val_bpb, val_saved_percent) = score.ok_or_else(|| Error::invalid("the val blocks have no coded row"))?;
        let run = options.out.to_string_lossy().into();
        steps.push(PruneStep { experts: kept.len(), dropped, val_bpb, val_saved_percent, run });
        if kept.len() == *keep {
            break options.out;
        }
        let count = (1 + kept.len().saturating_sub(ONE_AT_A_TIME) / 4).min(kept.len() - keep);
        dropped = match &least_missed(&run::open_model(&options.out)?, &blocks, count)?[..] {
            [removal] => vec![trials.choose(removal, &settings, &kept)?],
            removals => removals.iter().map(|removal| removal.name.clone()).collect(),
        };
        kept.retain(|name| !dropped.contains(name));
        settings = without(&settings, &dropped);
    };
    let text = toml::to_string(&RunRecord::read(&last)?.config).at(&written)?;
    replace(&written, format!("{CONFIG_START} It keeps {keep} experts.\n\n{text}"))?;
    let dropped = steps.iter().flat_map(|step| step.dropped.clone()).collect();
    let has_text = sets[0].data.manifest().kind().is_text();
    Ok(Pruned { dropped, kept, steps, config: written.to_string_lossy().into(), has_text })
}
