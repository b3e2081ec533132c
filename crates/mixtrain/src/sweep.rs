//! Every combination of some config values, ranked on `val` by what they save or by their net bytes.

mod grid;
mod ranking;
mod untrained;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mixtrain_data::{Block, Split};
use mixtrain_runtime::Model;
use mixtrain_runtime::spec::Kind;
use mixtrain_score::BlockScore;
use mixtrain_support::stores::check_unclaimed;
use mixtrain_support::{At, Error, Result, ensure};
use mixtrain_train::config::Config as Settings;
use mixtrain_train::run::{RunRecord, is_run};
use mixtrain_train::sets::{Set, manifests};

use self::grid::Assignment;
pub use self::ranking::{By, Combination, Rank, Ranking, SweepRun};
pub use self::untrained::{sweep_mixers, sweep_model, sweep_model_by};
use crate::config::Config;
use crate::context::{Context, Device};
use crate::engines;
use crate::scope::Pricing;
use crate::selection::{Blocks, Selection};
use crate::train::{TrainOptions, TrainingContext, validate};
use crate::trained::Trained;

/// A model is timed on up to so many blocks.
const PRICED_BLOCKS: usize = 16;
const NEEDS_CORPUS_COST: &str =
    "net bytes need the cost of the whole stream, and the manifest lacks cmix_full_corpus_bits_per_byte";

/// The options of [`sweep`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepOptions {
    /// The folder of the runs. Finished ones there are skipped, and unfinished ones resumed.
    pub out: PathBuf,
    /// Each key, and the values to try.
    pub grid: Vec<(String, Vec<String>)>,
    /// Runs of each combination, with seeds from `train.seed` up.
    pub seeds: usize,
    /// `(I, N)`, with `I` from 1: make only the `I`th of every `N` runs.
    pub shard: Option<(usize, usize)>,
    /// Devices to keep busy, a run on each at a time. With none, the context's.
    pub devices: Vec<Device>,
    /// How the combinations are ordered.
    pub rank: Rank,
    /// How their models are priced.
    pub pricing: Pricing,
}

impl SweepOptions {
    /// One seed of the config as it is, in `out`.
    pub fn new(out: impl Into<PathBuf>) -> Self {
        Self {
            out: out.into(),
            grid: Vec::new(),
            seeds: 1,
            shard: None,
            devices: Vec::new(),
            rank: Rank::default(),
            pricing: Pricing::default(),
        }
    }

    /// How many runs these options make of a config. It fails wherever [`sweep`] would before its first run.
    pub fn count_runs(&self, config: &Config) -> Result<usize> {
        Ok(plan(config, self)?.1.len())
    }
}

/// One run to train. Combinations that differ only in `adapt` and `online_after` share it.
struct Task {
    settings: Settings,
    out: PathBuf,
    /// Each of those combinations, with its keys of those two tables.
    uses: Vec<(usize, Vec<Assignment>)>,
}

/// Points each task that has no run yet at one that an earlier sweep made under another spelling of its values.
fn reuse_earlier_runs(tasks: &mut [Task], out: &Path) -> Result<()> {
    let inside = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: BTreeSet<PathBuf> = inside(out).flat_map(|combination| inside(&combination)).collect();
    for task in tasks.iter() {
        folders.remove(&task.out);
    }
    let read = |folder: PathBuf| Some((RunRecord::read(&folder).ok()?, folder));
    let mut earlier: Vec<(RunRecord, PathBuf)> = folders.into_iter().filter_map(read).collect();
    for task in tasks.iter_mut().filter(|task| !is_run(&task.out)) {
        if earlier.is_empty() {
            break;
        }
        let sets = Set::open_all(&task.settings)?;
        if let Some(at) = earlier.iter().position(|(record, _)| record.is_of(&task.settings, &sets)) {
            task.out = earlier.remove(at).1;
        }
    }
    Ok(())
}

fn with(config: &Config, set: &[Assignment]) -> Result<Config> {
    set.iter().try_fold(config.clone(), |config, (key, value)| config.set(key, value))
}

fn plan(config: &Config, options: &SweepOptions) -> Result<(Vec<Vec<Assignment>>, Vec<Task>)> {
    let combinations = grid::combinations(&options.grid, options.seeds)?;
    let mut tasks = Vec::<Task>::new();
    check_unclaimed(&options.out)?;
    let mut in_sample = None;
    for (at, combination) in combinations.iter().enumerate() {
        with(config, combination)?.resolve()?;
        let (tuning, fitting): (Vec<_>, Vec<_>) = combination
            .iter()
            .cloned()
            .partition(|(key, _)| key.starts_with("adapt.") || key.starts_with("online_after."));
        let mut settings = with(config, &fitting)?.resolve()?;
        let sets = Set::open_all(&settings)?;
        let has_val = sets.iter().any(|set| !set.val.is_empty());
        ensure!(has_val, "a sweep ranks on val, but data.train leaves no val block; keep one, or set train.in_sample");
        ensure!(
            *in_sample.get_or_insert(settings.train.in_sample) == settings.train.in_sample,
            "an in-sample score cannot be ranked against a held-out one; take train.in_sample out of the grid"
        );
        let knows_cost = |set: &Set| set.data.manifest().anchors.cmix_full_corpus_bits_per_byte.is_some();
        let has_net = sets.iter().find(|set| !set.val.is_empty()).is_some_and(knows_cost);
        ensure!(options.rank.by != By::Net || has_net, "{NEEDS_CORPUS_COST}");
        // The size of a layer that a program adds is known only once an engine is open.
        if settings.model.layers().is_ok_and(|layers| layers.iter().all(|layer| Kind::NATIVE.contains(&layer.kind))) {
            settings.spec(&manifests(&sets), |_, _, _| None).at(sets[0].data.path())?;
        }
        for _ in 0..options.seeds {
            let is_same = |old: RunRecord| {
                old.dataset_digest == sets[0].data.digest() && settings.changes_from(&old.config).is_empty()
            };
            let holds_run = |folder: &Path| RunRecord::read(folder).is_ok_and(is_same);
            let out = grid::folder(&options.out, &fitting, settings.train.seed, holds_run);
            match tasks.iter_mut().find(|task| task.out == out) {
                Some(task) => task.uses.push((at, tuning.clone())),
                None => tasks.push(Task { settings: settings.clone(), out, uses: vec![(at, tuning.clone())] }),
            }
            settings.train.seed = settings.train.seed.wrapping_add(1);
        }
    }
    reuse_earlier_runs(&mut tasks, &options.out)?;
    let (share, shards) = options.shard.unwrap_or((1, 1));
    ensure!((1..=shards).contains(&share), "`shard` is I/N, with I from 1 to N");
    Ok((combinations, tasks.into_iter().skip(share - 1).step_by(shards).collect()))
}

/// Trains a task's model, and gives its weight count, whether it is in-sample, and its run for each of its uses.
fn train_task(task: &Task, training: &TrainingContext) -> Result<(usize, bool, Vec<SweepRun>)> {
    let Task { settings, out, uses } = task;
    let engine = &training.engines[0];
    if training.progress.interrupted() {
        return Err(Error::Interrupted("interrupted; the same sweep goes on from here".into()));
    }
    tracing::info!("{}", out.display());
    let sets = Set::open_all(settings)?;
    let outcome = match training.run(settings, &sets, &TrainOptions::resuming(out)) {
        Err(error) if error.is_divergence() => {
            tracing::warn!("{error}");
            None
        }
        outcome => Some(outcome?),
    };
    let run = |(_, tuning): &(usize, Vec<Assignment>)| -> Result<SweepRun> {
        let score = match &outcome {
            Some(_) if !tuning.is_empty() => {
                let all = validate(&Trained::open(out, tuning)?.model, &sets, training.context)?.1;
                all.map(|all| (all.bpb, all.saved_percent))
            }
            outcome => outcome.as_ref().and_then(|outcome| outcome.val_bpb.zip(outcome.val_saved_percent)),
        };
        let (val_bpb, val_saved_percent) = score.unzip();
        let seed = settings.train.seed;
        let skipped = outcome.as_ref().is_some_and(|outcome| outcome.seconds_to_first_step.is_none());
        Ok(SweepRun { run: out.to_string_lossy().into(), seed, skipped, val_bpb, val_saved_percent })
    };
    let spec = settings.spec(&manifests(&sets), |kind, inputs, width| engine.foreign_maps(kind, inputs, width));
    let planned = spec.at(out)?.shape().parameters() * (1 + settings.regions.starts.len());
    let parameters = outcome.as_ref().map_or(planned, |outcome| outcome.parameters);
    let in_sample = outcome.as_ref().map_or(settings.train.in_sample, |outcome| outcome.in_sample);
    Ok((parameters, in_sample, uses.iter().map(run).collect::<Result<_>>()?))
}

/// Gives a combination the price of a model, and its net bytes. `scores` are of the rows of `selection`.
fn add_price(
    entry: &mut Combination,
    model: &Model,
    selection: &Selection,
    scores: &[BlockScore],
    pricing: &Pricing,
) -> Result<()> {
    entry.price = pricing.price(model, selection)?;
    let Some((saved, price)) = entry.val_saved_percent.zip(entry.price.as_ref()) else { return Ok(()) };
    // The projection is made from scores in which every block saves the mean of the combination's seeds.
    let mut scores = scores.to_vec();
    scores.iter_mut().for_each(|score| score.bpb = score.cmix_bpb * (1.0 - saved / 100.0));
    let projection = pricing.project(selection, &scores, Some(price));
    entry.net_bytes = projection.and_then(|projection| projection.net).map(|net| net.net_bytes);
    Ok(())
}

/// Prices the model that a task has trained, on the first of its data sets that has `val` blocks.
fn add_price_of_run(entry: &mut Combination, task: &Task, tuning: &[Assignment], pricing: &Pricing) -> Result<()> {
    let sets = Set::open_all(&task.settings)?;
    let Some(set) = sets.iter().find(|set| !set.val.is_empty()).filter(|_| entry.val_bpb.is_some()) else {
        return Ok(());
    };
    let sampled: Vec<usize> = set.val.iter().copied().step_by(set.val.len().div_ceil(PRICED_BLOCKS)).collect();
    let blocks = Blocks::of(set.data.clone(), &sampled, Some(Split::Val), None)?;
    let recorded = |block: &Block| {
        BlockScore::new(block, &Vec::from_iter(block.probabilities(0..block.rows())), blocks.warmup_rows)
    };
    let scores: Vec<BlockScore> = blocks.blocks.iter().map(recorded).collect();
    let model = Trained { path: task.out.clone(), model: Trained::open_model(&task.out)? }.tuned(tuning)?.model;
    add_price(entry, &model, &Selection::Blocks(blocks), &scores, pricing)
}

/// Trains every combination of some config values, and ranks them on `val`. Keys of `adapt` and `online_after`
/// need no run of their own.
pub fn sweep(config: &Config, options: &SweepOptions, context: &Context) -> Result<Ranking> {
    let (combinations, tasks) = plan(config, options)?;
    let engines = engines::open_each(context, &options.devices)?;
    let progress = &context.reporter();
    let found = engines::share_out(engines.len(), tasks.len(), |engine, task| {
        let engines = &engines[engine..=engine];
        train_task(&tasks[task], &TrainingContext { context, engines, progress, started: None })
    })?;
    let mut groups = vec![None; combinations.len()];
    for (task, (parameters, in_sample, runs)) in tasks.iter().zip(found) {
        for ((combination, tuning), run) in task.uses.iter().zip(runs) {
            groups[*combination].get_or_insert(((task, tuning, parameters, in_sample), Vec::new())).1.push(run);
        }
    }
    // Models are timed once all training is over, so that training does not slow them.
    let mut entries = Vec::new();
    for (settings, group) in combinations.iter().zip(groups) {
        let Some(((task, tuning, parameters, in_sample), runs)) = group else { continue };
        let mut entry =
            Combination { in_sample, ..Combination::new(settings, task.settings.model.mode, parameters, runs) };
        add_price_of_run(&mut entry, task, tuning, &options.pricing)?;
        entries.push(entry);
    }
    let first_sets = tasks.first().map(|task| Set::open_all(&task.settings)).transpose()?;
    let manifest = first_sets.as_ref().map(|sets| sets[0].data.manifest());
    let prize = manifest.is_some_and(|manifest| manifest.is_in_prize());
    let has_text = manifest.is_none_or(|manifest| manifest.kind().is_text());
    Ok(Ranking::new(entries, options.rank, options.seeds, prize, has_text))
}
