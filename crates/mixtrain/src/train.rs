//! A whole run: the common weights, those of each region, and the score that the compressor would get.

use std::path::{Path, PathBuf};
use std::time::Instant;

use mixtrain_data::Split;
use mixtrain_runtime::Model;
use mixtrain_runtime::file::Precision;
use mixtrain_runtime::spec::{Selector, Spec};
use mixtrain_score::Summary;
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::replace;
use mixtrain_support::stores::run::MODEL;
use mixtrain_support::{At, Result, ensure};
use mixtrain_train::config::{Config as Settings, Regions};
use mixtrain_train::engine::Engine;
use mixtrain_train::plan::FeaturePlan;
use mixtrain_train::regions::region_values;
use mixtrain_train::sets::Set;
use mixtrain_train::{Job, Outcome, SetScore, run};
use serde::Serialize;

use crate::config::Config;
use crate::context::{Context, Device};
use crate::engines;
use crate::proof::Proof;
use crate::scoring::{Runner, score};
use crate::selection::{Blocks, Selection};
use crate::trained::Trained;

/// The options of [`train`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainOptions {
    /// The run folder.
    pub out: PathBuf,
    /// Go on with the run in that folder.
    pub resume: bool,
    /// A run, a model file or `cmix-lex`, whose weights to start from.
    pub init: Option<PathBuf>,
    /// The first device trains the common weights, and then each takes a region at a time. If empty, the context's.
    pub devices: Vec<Device>,
}

impl TrainOptions {
    /// A new run in `out`.
    pub fn new(out: impl Into<PathBuf>) -> Self {
        Self { out: out.into(), resume: false, init: None, devices: Vec::new() }
    }

    pub(crate) fn resuming(out: impl Into<PathBuf>) -> Self {
        Self { resume: true, ..Self::new(out) }
    }
}

/// What [`train`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Training {
    /// The run folder.
    pub run: String,
    /// The recorded compressor.
    pub baseline: String,
    /// Whether the streams have text. If not, each `bpb` is the cost of eight rows.
    pub has_text: bool,
    /// What shows that no recorded value knows its own bit.
    #[serde(rename = "proved")]
    pub proof: Proof,
    /// The run's figures.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// Open engines, and what else the runs of one call share.
pub(crate) struct TrainingContext<'a> {
    pub context: &'a Context,
    /// The common weights train on the first engine, and the regions on all of them.
    pub engines: &'a [Box<dyn Engine>],
    pub progress: &'a dyn Progress,
    /// When the call began, if its whole time counts as the run's. Otherwise each run times itself.
    pub started: Option<Instant>,
}

/// The run that fine-tunes one region.
struct Region {
    /// The offset at which it starts, or its value in the column that chooses it.
    key: u64,
    settings: Settings,
    sets: Vec<Set>,
}

/// What the runs of all regions share.
fn fine_tuning(settings: &Settings) -> Settings {
    let mut own = Settings { regions: Regions::default(), adapt: None, online_after: None, ..settings.clone() };
    own.train.epochs = settings.regions.epochs;
    own.train.learning_rate = settings.regions.learning_rate;
    own
}

/// The regions of `regions.starts`, each on the part of it that `data.within` allows.
fn regions_by_offset(settings: &Settings) -> Result<Vec<Region>> {
    let starts = &settings.regions.starts;
    let [first, last] = settings.data.within.unwrap_or([0, Selector::MAX_STREAM_BYTES]);
    let region = |(at, &start): (usize, &u64)| {
        let mut own = fine_tuning(settings);
        own.data.within = Some([start.max(first), starts.get(at + 1).map_or(last, |&next| next.min(last))]);
        Ok(Region { key: start, sets: Set::open_all(&own)?, settings: own })
    };
    starts.iter().enumerate().map(region).collect()
}

/// The regions of `regions.by`: one for each value that its column takes in the training blocks.
fn regions_by_column(settings: &Settings, sets: &[Set], spec: &Spec, context: &Context) -> Result<Vec<Region>> {
    let open = |set: &Set| {
        context.cache()?.add_online_logits(
            &set.moved_data(),
            set.data.open_blocks(&set.train)?,
            spec,
            &context.reporter(),
        )
    };
    let blocks = sets.iter().map(open).collect::<Result<Vec<_>>>()?;
    let region = |value: u64| {
        let mut own = fine_tuning(settings);
        own.regions.by.clone_from(&settings.regions.by);
        own.regions.only = Some(value);
        Region { key: value, settings: own, sets: sets.to_vec() }
    };
    let values = region_values(&FeaturePlan::all(blocks.concat(), spec)?, spec).at(sets[0].data.path())?;
    Ok(values.into_iter().map(region).collect())
}

/// A model's score on the `val` blocks of each set that has any, and on all of them, through the runtime.
pub(crate) fn validate(model: &Model, sets: &[Set], context: &Context) -> Result<(Vec<SetScore>, Option<Summary>)> {
    let mut each = Vec::new();
    let mut all = Vec::new();
    for Set { data, val, .. } in sets.iter().filter(|set| !set.val.is_empty()) {
        let selection = Selection::Blocks(Blocks::of(data.clone(), val, Some(Split::Val), None)?);
        let scores = score(model, &selection, &Runner::Runtime, None, context)?.blocks;
        let summary = Summary::new(&scores);
        each.push(SetScore::new(data, summary.bpb, summary.cmix_bpb));
        all.extend(scores);
    }
    Ok((each, (!all.is_empty()).then(|| Summary::new(&all))))
}

impl TrainingContext<'_> {
    /// Fits one set of weights, on the first engine.
    fn fit(&self, config: &Settings, sets: &[Set], options: &TrainOptions, is_region: bool) -> Result<Outcome> {
        mixtrain_train::train(Job {
            config,
            sets,
            out: &options.out,
            resume: options.resume,
            init: options.init.as_deref(),
            is_region,
            open: Trained::open_model,
            engine: &*self.engines[0],
            choices: &self.context.choices(),
            cache: &self.context.cache()?,
            progress: self.progress,
            started: self.started.unwrap_or_else(Instant::now),
        })
    }

    /// Fine-tunes the run's model for each region, and stores the differences with it.
    fn add_regions(&self, regions: &[Region], out: &Path, all: &mut Outcome) -> Result<()> {
        let common = run::open_model(out)?;
        let mut weights = vec![common.weights().to_vec()];
        let mut provenance = common.provenance().clone();
        let outcomes = engines::share_out(self.engines.len(), regions.len(), |engine, at| {
            let Region { key, settings, sets } = &regions[at];
            let place = settings.regions.by.as_ref().map_or("from byte".into(), |column| format!("where {column} is"));
            tracing::info!("region {} of {}, {place} {key}", at + 1, regions.len());
            let mut options = TrainOptions::resuming(run::region_folder(out, at));
            // The run may have been moved since this region began.
            options.init = (!run::is_run(&options.out)).then(|| out.into());
            let training = TrainingContext { engines: &self.engines[engine..=engine], started: None, ..*self };
            Ok((engine, training.fit(settings, sets, &options, true)?))
        })?;
        let mut busy_seconds = vec![0.0; self.engines.len()];
        for (at, (engine, own)) in outcomes.into_iter().enumerate() {
            busy_seconds[engine] += own.seconds;
            all.rows_trained += own.rows_trained;
            all.parameters += own.parameters;
            let tuned = run::open_model(&run::region_folder(out, at))?;
            // Under `data.train_fraction`, a region may take blocks that the common weights left out.
            provenance.inherit(tuned.provenance());
            weights.push(tuned.weights().iter().zip(common.weights()).map(|(own, common)| own - common).collect());
        }
        all.seconds += busy_seconds.into_iter().fold(0.0, f64::max);
        all.rows_per_second = all.rows_trained as f64 / all.seconds;
        let selector = common.spec().selector.with_regions(regions.iter().map(|region| region.key).collect());
        let spec = Spec { selector, ..common.spec().clone() };
        let model = Model::new(&spec, &weights, Precision::F32, &provenance).at(out)?;
        replace(&out.join(MODEL), model.to_bytes())
    }

    /// Makes or finishes a run.
    pub fn run(&self, settings: &Settings, sets: &[Set], options: &TrainOptions) -> Result<Outcome> {
        let mut regions = regions_by_offset(settings)?;
        let mut outcome = self.fit(settings, sets, options, false)?;
        if settings.regions.by.is_some() && settings.regions.are_wanted() {
            regions = regions_by_column(settings, sets, run::open_model(&options.out)?.spec(), self.context)?;
        }
        if !regions.is_empty() {
            self.add_regions(&regions, &options.out, &mut outcome)?;
        }
        let model = run::open_model(&options.out)?;
        if model.spec().plain() != *model.spec()
            && let (each, Some(all)) = validate(&model, sets, self.context)?
        {
            outcome.val_bpb = Some(all.bpb);
            outcome.val_saved_percent = Some(all.saved_percent);
            outcome.val_frozen_bpb = all.frozen_bpb;
            outcome.sets = each;
        }
        Ok(outcome)
    }
}

/// Fits a mixer on the `train` blocks, and keeps the weights that do best on `val`.
pub fn train(config: &Config, options: &TrainOptions, context: &Context) -> Result<Training> {
    let started = Some(Instant::now());
    let settings = config.resolve()?;
    ensure!(
        options.devices.len() <= 1 || settings.regions.are_wanted(),
        "only regions train on several devices at once, and this config has none; give one device, or use `sweep`"
    );
    let sets = Set::open_all(&settings)?;
    let engines = engines::open_each(context, &options.devices)?;
    let training = TrainingContext { context, engines: &engines, progress: &context.reporter(), started };
    let outcome = training.run(&settings, &sets, options)?;
    let baseline = sets[0].data.manifest().baseline().into();
    let has_text = sets[0].data.manifest().kind().is_text();
    let proof = sets.iter().map(|set| Proof::of_blocks(set.data.manifest())).fold(Proof::Twins, Proof::min);
    Ok(Training { run: options.out.to_string_lossy().into(), baseline, has_text, proof, outcome })
}
