//! Starting or resuming a run: check the folder, open the data, prepare the features, fit.
//!
//! Whatever can be refused is refused before the features are prepared, and before a new run's folder is made.

use std::fs::File;
use std::path::Path;

use mixtrain_data::seen::{TrainingText, passages};
use mixtrain_data::{Block, Split};
use mixtrain_runtime::Model;
use mixtrain_runtime::file::Provenance;
use mixtrain_runtime::file::container::MAX_HEADER_BYTES;
use mixtrain_runtime::spec::{Features, Mixers, Role, Spec};
use mixtrain_support::files::{holds_files, lock_folder};
use mixtrain_support::stores::check_unclaimed;
use mixtrain_support::stores::run::CHECKPOINT;
use mixtrain_support::{At, Result, bail, ensure, ensure_at, first_few};

use crate::calibrate::{fit_front, fit_sure_rows};
use crate::checkpoint::{Checkpoint, CheckpointFile, Position};
use crate::config::check_size;
use crate::engine::{DeviceKind, State};
use crate::fit::{Fit, Outcome};
use crate::job::Job;
use crate::optimizer::OptimizerState;
use crate::plan::FeaturePlan;
use crate::prepared::{Corpus, Prepared};
use crate::regions::{check_regions_are_distinct, region_values};
use crate::run::{RunRecord, is_run, open_model};
use crate::schedule::Schedule;
use crate::sets::{Set, manifests};

/// Refreshing the preconditioner takes time cubic in the inputs, and with more than this it would outlast the steps.
const MOST_PRECONDITIONED_INPUTS: usize = 1536;

/// Checks that `spec` has the shape of the `init` model, and copies what was fitted for that model before its first
/// step: the pools' reference, the formula for rows that skip the network, and the side columns' ranges.
fn inherit_spec(spec: &mut Spec, model: &Model) -> Result<()> {
    spec.features.has_signed_sides &= model.spec().features.has_signed_sides;
    // Without a front matrix every expert has a gate, so a different number of gates is reported under "the columns".
    let gates = |spec: &Spec| spec.gated().into_iter().filter(|&column| column < spec.columns.given()).count();
    let front_size = |spec: &Spec| spec.shape().front_matrix().map(|matrix| (matrix.units, gates(spec)));
    let parts = |spec: &Spec| {
        let columns: Vec<_> = spec.columns.iter().map(|column| (&column.name, column.role)).collect();
        [
            ("model.mode", spec.mode.to_string()),
            ("model.layers, or model.body and model.width", format!("{:?}", spec.layers)),
            ("model.pools or model.gates", format!("{:?}", front_size(spec))),
            ("the number of online_before.selectors", (spec.columns.len() - spec.columns.given()).to_string()),
            ("the columns", format!("{columns:?}")),
            ("[features]", format!("{:?}", Features { table_bits: 0, ..spec.features.clone() })),
        ]
    };
    if let Some(((name, _), _)) = parts(spec).into_iter().zip(parts(model.spec())).find(|(own, other)| own != other) {
        bail!("`init` needs a model of this run's shape, but differs in {name}; make them agree");
    }
    spec.front.clone_from(&model.spec().front);
    if spec.sure.map(|sure| sure.logit) == model.spec().sure.map(|sure| sure.logit) {
        spec.sure = model.spec().sure;
    }
    for (own, other) in spec.columns.0.iter_mut().zip(model.spec().columns.iter()) {
        if own.role == Role::Side {
            own.offset = other.offset;
            own.scale = other.scale;
        }
    }
    Ok(())
}

/// Warns of each setting that differs from the `init` model's without changing the shape of the weights.
fn warn_of_changes(spec: &Spec, old: &Spec) {
    let table =
        |mixers: &Option<Mixers>| mixers.as_ref().map_or("not set".into(), |own| serde_json::json!(own).to_string());
    let settings = |spec: &Spec| {
        [
            ("the reset period, model.reset_bytes,", format!("{} bytes", spec.reset_bytes)),
            ("the context that a reset reads, the data's ctx_bytes,", format!("{} bytes", spec.prime_bytes)),
            ("model.sequence_rows", spec.sequence_rows.to_string()),
            ("features.table_bits", spec.features.table_bits.to_string()),
            ("model.sure_logit", spec.sure.map_or(0.0, |sure| sure.logit).to_string()),
            ("model.weight_bits", spec.weight_bits.map_or("not set".into(), |bits| bits.get().to_string())),
            ("adapt.rate", spec.adapt.as_ref().map_or(0.0, |adapt| adapt.rate).to_string()),
            ("[online_before]", table(&spec.online.before)),
            ("[online_after]", table(&spec.online.after)),
            ("the number of regions", spec.selector.regions().len().to_string()),
        ]
    };
    for ((name, is), (_, was)) in settings(spec).into_iter().zip(settings(old)).filter(|(own, other)| own != other) {
        tracing::warn!("`init`: {name} was {was} in that model, and is {is} in this run");
    }
}

fn provenance(job: &Job, train: &[Block]) -> Provenance {
    let Job { config, sets, .. } = job;
    let mut provenance = Provenance::default();
    provenance.dataset_digest = sets[0].data.digest();
    provenance.moved = sets[0].moved.clone();
    provenance.config =
        serde_json::json!({"model": config.model.provenance(), "features": config.features, "train": config.train});
    provenance.credit.clone_from(&config.data.credit);
    provenance.passages.extend(passages(train));
    for Set { data, train, .. } in *sets {
        let manifest = data.manifest();
        for &index in train {
            let fingerprint = manifest.blocks[index].fingerprint();
            provenance.add_block(&fingerprint, &manifest.stream_of(index).identity, manifest.bytes(index));
        }
    }
    provenance
}

/// The run that a job resumes.
struct EarlierRun {
    _lock: File,
    record: RunRecord,
    checkpoint: Option<CheckpointFile>,
}

/// Checks that the job may write to its folder. A run there is locked and read, and `record` inherits its `init` and
/// its batch.
fn check_folder(job: &Job, record: &mut RunRecord) -> Result<Option<EarlierRun>> {
    let out = job.out;
    if !job.is_region {
        check_unclaimed(out)?;
    }
    if !is_run(out) {
        ensure_at!(!holds_files(out), out, "holds other files; choose an empty folder for `out`");
        return Ok(None);
    }
    ensure_at!(job.resume, out, "holds another run; go on with it with `resume`, or choose another `out`");
    let _lock = lock_folder(out)?;
    let old = RunRecord::read(out)?;
    record.init = record.init.take().or(old.init.clone());
    record.config.train.inherit_batch(&old.config.train);
    record.check_resumable(&old, out, job.sets)?;
    let checkpoint = Some(out.join(CHECKPOINT)).filter(|path| path.exists()).map(CheckpointFile::read).transpose()?;
    Ok(Some(EarlierRun { _lock, record: old, checkpoint }))
}

/// Checks that the job can go on from `position` with the same schedule and arithmetic.
fn check_position(job: &Job, last_step: usize, Position { step, arithmetic, .. }: &Position) -> Result<()> {
    ensure!(
        *step <= last_step,
        "cannot resume: the run is at step {step}, past the {last_step} that train.max_steps and train.epochs allow; \
         raise train.max_steps, or choose another `out`"
    );
    let device = job.engine.describe().device.name();
    let changes = arithmetic.as_ref().map(|old| old.changes(job.choices, device)).unwrap_or_default();
    ensure!(changes.is_empty(), "cannot resume: {}; restore that, or choose another `out`", changes.join(", and "));
    Ok(())
}

/// Fits a new run's front and sure rows to the training blocks, unless it has inherited them from an `init` model.
fn calibrate(spec: &mut Spec, init: Option<&Model>, train: &[Block]) -> Result<()> {
    if init.is_none() {
        fit_front(spec, train);
    }
    // Every region must have the same sure rows as the common weights, so inherited ones are not fitted again.
    if init.is_none_or(|model| spec.sure != model.spec().sure) { fit_sure_rows(spec, train) } else { Ok(()) }
}

/// The state has random weights. A checkpoint or an `init` model then replaces them.
fn schedule_and_initial_state(
    job: &Job,
    spec: &Spec,
    record: RunRecord,
    train: &[Block],
    plans: &[FeaturePlan],
) -> Result<(Schedule, Checkpoint)> {
    let data = job.sets[0].data.path();
    let sequences: usize = plans.iter().map(|plan| plan.lengths().count()).sum();
    ensure_at!(
        (1..=u32::MAX as usize).contains(&sequences),
        data,
        "the train split must have from 1 to 2^32 sequences; check the layout's skip and model.sure_logit, \
         or set data.train_fraction"
    );
    let provenance = provenance(job, train);
    // A checkpoint's header holds the provenance with its quotes escaped, beside the spec and the log.
    let fits = serde_json::json!(provenance).to_string().len() as u64 <= MAX_HEADER_BYTES / 4 * 3;
    ensure_at!(
        fits,
        data,
        "a model file could not list so many streams; train on fewer data sets, or set data.train_fraction"
    );
    let shape = spec.shape();
    let mut settings = record.config.train.clone();
    if shape.inputs().max(shape.front.inputs) > MOST_PRECONDITIONED_INPUTS {
        settings.precondition_every = 0;
    }
    let schedule = Schedule::new(&settings, sequences, spec.sequence_rows);
    let best = schedule.initial_weights(&shape);
    let state =
        State { weights: best.clone(), optimizer: OptimizerState::new(&shape, settings.precondition_every > 0) };
    Ok((schedule, Checkpoint { spec: spec.clone(), record, position: Position::default(), provenance, best, state }))
}

/// Warns of held-out blocks whose text the model is fitted on, through another data set or an earlier model.
/// Test blocks are not opened: they are checked by their entries in the manifest.
fn warn_of_leaks(sets: &[Set], seen_val: &[Vec<usize>], training_text: &TrainingText) {
    for (Set { data, train, val, moved }, seen_val) in sets.iter().zip(seen_val) {
        let blocks = &data.manifest().blocks;
        let is_unopened_and_held_out = |index: &usize| {
            let split = moved.get(&blocks[*index].id).cloned().unwrap_or(blocks[*index].split.to_string());
            split != Split::Train.to_string() && [train, val].iter().all(|own| own.binary_search(index).is_err())
        };
        let is_listed = |index: &usize| is_unopened_and_held_out(index) && training_text.lists(data.manifest(), *index);
        let seen = (0..blocks.len()).filter(|index| seen_val.binary_search(index).is_ok() || is_listed(index));
        let ids: Vec<&str> = seen.map(|index| blocks[index].id.as_str()).collect();
        if !ids.is_empty() {
            tracing::warn!(
                "{}: the model is trained on text of {}, so no score there is held out; use `keep_out` when you pack",
                data.root().display(),
                first_few(&ids, 48)
            );
        }
    }
}

/// Opens the training blocks of all sets, and each set's validation blocks, with the logits of the online mixers.
fn open_blocks(job: &Job, spec: &Spec) -> Result<(Vec<Block>, Vec<Vec<Block>>)> {
    let Job { sets, cache, progress, .. } = *job;
    let region = job.config.regions.only;
    let open = |Set { data, train, val, .. }: &Set| {
        data.manifest().bind(spec).at(data.path())?;
        Ok(data.open_sound_blocks(&[&train[..], val].concat())?.0)
    };
    let opened: Vec<Vec<Block>> = sets.iter().map(open).collect::<Result<_>>()?;
    let mut train = Vec::new();
    let mut val = Vec::new();
    for (set, blocks) in sets.iter().zip(opened) {
        let blocks = cache.add_online_logits(&set.moved_data(), blocks, spec, progress)?;
        let mut blocks = blocks.into_iter().map(|block| block.restricted_to(region));
        train.extend(blocks.by_ref().take(set.train.len()));
        val.push(blocks.collect::<Vec<_>>());
    }
    let has_rows = |block: &Block| block.coded_rows(block.warmup_rows()..block.rows()) > 0;
    ensure_at!(
        region.is_some() || val.iter().all(Vec::is_empty) || val.iter().flatten().any(has_rows),
        sets[0].data.path(),
        "no val block has a coded row past its warm-up; name others in data.val, or pack with other `splits`"
    );
    Ok((train, val))
}

/// Prepares the features of the training blocks, and of each set's validation blocks.
fn prepare(
    job: &Job,
    spec: &Spec,
    train: Vec<FeaturePlan>,
    val: Vec<Vec<Block>>,
) -> Result<(Corpus, Vec<Vec<Prepared>>)> {
    let mut plans = Vec::new();
    let mut counts = Vec::new();
    for blocks in val {
        let mut own = FeaturePlan::all(blocks, spec)?;
        // A region's run validates only on the blocks that hold at least one of that region's rows.
        own.retain(|plan| job.config.regions.only.is_none() || plan.lengths().next().is_some());
        counts.push(own.len());
        plans.extend(own);
    }
    plans.extend(train);
    let mut prepared = job.cache.prepare_planned(plans, spec, job.progress)?.into_iter();
    let val = counts.into_iter().map(|count| prepared.by_ref().take(count).collect()).collect();
    Ok((Corpus::new(prepared.collect()), val))
}

/// Trains to the end of the schedule, keeping the weights that do best on `val`.
pub fn train(job: Job) -> Result<Outcome> {
    let Job { config, sets, out, engine, .. } = job;
    let first = &sets[0].data;
    // An `init` that is not an existing path names a built-in model, and is stored as it was written.
    let absolute = |path: &Path| std::path::absolute(path).ok().filter(|_| path.exists()).unwrap_or(path.into());
    let mut record = RunRecord::new(config, sets, job.init.map(absolute))?;
    let mut earlier = check_folder(&job, &mut record)?;
    let saved = earlier.as_mut().and_then(|earlier| earlier.checkpoint.take());

    let foreign = |kind: &str, inputs: usize, width: usize| engine.foreign_maps(kind, inputs, width);
    let mut spec = config.spec(&manifests(sets), foreign).at(first.path())?;
    if earlier.is_none() && !job.is_region {
        config.features.check_unambiguous(&spec.columns).at(first.path())?;
    }
    let init = record.init.as_deref().filter(|_| saved.is_none()).map(job.open).transpose()?;
    if let Some(file) = &saved {
        spec = file.spec(spec, config, first.manifest().ctx_bytes)?;
    } else if let Some((path, model)) = record.init.as_deref().zip(init.as_ref()) {
        inherit_spec(&mut spec, model).at(path)?;
    }
    let (train, val) = open_blocks(&job, &spec)?;
    if saved.is_none() {
        calibrate(&mut spec, init.as_ref(), &train)?;
    }
    let plans = FeaturePlan::all(train.clone(), &spec)?;
    let (schedule, mut checkpoint) = schedule_and_initial_state(&job, &spec, record, &train, &plans)?;
    if spec.key_column().is_some() && config.regions.are_wanted() {
        if earlier.is_none() {
            check_regions_are_distinct(&plans, &spec).at(first.path())?;
        }
        region_values(&plans, &spec).and_then(|values| check_size(&spec, values.len())).at(first.path())?;
    }
    if let Some(file) = saved {
        checkpoint.load(&file)?;
        check_position(&job, schedule.last_step, &checkpoint.position).at(out)?;
    } else if let Some(model) = init {
        checkpoint.state.weights = model.weights().to_vec();
        checkpoint.provenance.inherit(model.provenance());
        if job.init.is_some() && !job.is_region {
            warn_of_changes(&spec, model.spec());
        }
    }
    // A new run's folder is made last, so that a refused run leaves nothing behind.
    let new_lock = earlier.is_none().then(|| lock_folder(out)).transpose()?;
    let was_overtaken = new_lock.is_some() && holds_files(out);
    ensure_at!(!was_overtaken, out, "another process has just written here; try again, or choose another `out`");

    let training_text = TrainingText::new(&checkpoint.provenance);
    let seen_among = |blocks: &Vec<Block>| -> Vec<usize> {
        let seen = blocks.iter().zip(training_text.among(blocks));
        seen.filter_map(|(block, is_seen)| is_seen.then_some(block.index())).collect()
    };
    let seen_val: Vec<Vec<usize>> = val.iter().map(seen_among).collect();
    let in_sample = seen_val.iter().any(|seen| !seen.is_empty());
    if checkpoint.position.log.last().is_some_and(|entry| entry.step == schedule.last_step) {
        if earlier.as_ref().is_some_and(|earlier| earlier.record.config.train.max_steps != config.train.max_steps) {
            checkpoint.record.write(out)?;
        }
        // The checkpoint holds only the common weights, so publishing it would erase a finished model's regions.
        let common = spec.stored_weights(checkpoint.best_weights());
        let has_regions = |model: Model| model.spec().selector.sets() > 1 && model.weights() == common;
        let corpus = Corpus::new(Vec::new());
        let fit = Fit::new(job, schedule, &corpus, &[], in_sample, checkpoint);
        if !open_model(out).is_ok_and(has_regions) {
            fit.publish()?;
        }
        return Ok(fit.outcome());
    }
    if !config.train.in_sample {
        warn_of_leaks(sets, &seen_val, &training_text);
    }
    if !first.manifest().kind().is_text() && config.regions.only.is_none() {
        tracing::warn!(
            "the rows spell no text, so the inputs of bytes, words and their contexts are off; on cmix they about \
             double the saving: give the layout each bit's position, and pack with `text`"
        );
    }
    let (corpus, val) = prepare(&job, &spec, plans, val)?;
    let mut fit = Fit::new(job, schedule, &corpus, &val, in_sample, checkpoint);
    // CPU steps run on one of the pool's workers, so that no step has to wake the pool. GPU steps run on this thread,
    // since a worker would only block on the device.
    if engine.describe().device == DeviceKind::Cpu { rayon::scope(|_| fit.run()) } else { fit.run() }?;
    Ok(fit.outcome())
}
