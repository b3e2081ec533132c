//! Starting a run, or taking one up again. Whatever can be refused is refused before any long work.

use std::path::Path;

use mixtrain_data::seen::{TrainingText, passages};
use mixtrain_data::{Block, Split};
use mixtrain_runtime::Model;
use mixtrain_runtime::file::Provenance;
use mixtrain_runtime::file::container::MAX_HEADER_BYTES;
use mixtrain_runtime::spec::{Binding, Features, Role, Spec};
use mixtrain_support::files::lock_folder;
use mixtrain_support::stores::run::CHECKPOINT;
use mixtrain_support::{At, Result, bail, bail_at, first_few};

use crate::calibrate::{fit_front, fit_sure_rows};
use crate::checkpoint::{Checkpoint, Position, stored_spec};
use crate::config::{Train, check_size};
use crate::engine::State;
use crate::fit::{Fit, Outcome};
use crate::job::Job;
use crate::optimizer::OptimizerState;
use crate::plan::FeaturePlan;
use crate::prepared::Corpus;
use crate::regions::{check_regions_are_distinct, region_values};
use crate::run::{RunRecord, is_run, open_model};
use crate::schedule::Schedule;
use crate::sets::{Set, manifests};

/// A refresh of the preconditioner takes the cube of a matrix's side, which past this is more than the steps take.
const MOST_PRECONDITIONED_INPUTS: usize = 1536;

/// Checks that a new run of `spec` can start from a model, and takes over how that model reads its columns.
fn adopt(spec: &mut Spec, model: &Model) -> Result<()> {
    spec.features.has_signed_sides &= model.spec().features.has_signed_sides;
    // Where each expert has a gate, another number of gates is a difference in the columns.
    let front_size = |spec: &Spec| spec.shape().front_matrix().map(|matrix| (matrix.units, spec.gated().len()));
    let parts = |spec: &Spec| {
        let columns: Vec<_> = spec.columns.iter().map(|column| (&column.name, column.role)).collect();
        [
            ("model.mode", spec.mode.to_string()),
            ("model.layers, or model.body and model.width", format!("{:?}", spec.layers)),
            ("model.pools or model.gates", format!("{:?}", front_size(spec))),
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

/// Warns of each setting that changes no weight, and in which a run departs from the model that it starts from.
fn announce_changes(spec: &Spec, old: &Spec) {
    let settings = |spec: &Spec| {
        [
            ("the reset period, model.reset_bytes,", format!("{} bytes", spec.reset_bytes)),
            ("the context that a reset reads, the data's ctx_bytes,", format!("{} bytes", spec.prime_bytes)),
            ("model.sequence_rows", spec.sequence_rows.to_string()),
            ("features.table_bits", spec.features.table_bits.to_string()),
            ("model.sure_logit", spec.sure.map_or(0.0, |sure| sure.logit).to_string()),
            ("model.weight_bits", spec.weight_bits.map_or("not set".into(), |bits| bits.get().to_string())),
            ("adapt.rate", spec.adapt.as_ref().map_or(0.0, |adapt| adapt.rate).to_string()),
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
            provenance.add_block(
                &manifest.blocks[index].fingerprint(),
                &manifest.stream_of(index).identity,
                manifest.bytes(index),
            );
        }
    }
    provenance
}

/// Checks that the job takes a run on from `position` as it has come so far.
fn check_resumable(job: &Job, schedule: &Schedule, position: &Position) -> Result<()> {
    if position.step > schedule.last_step {
        bail!(
            "cannot resume: the run is at step {}, past the {} that train.max_steps and train.epochs allow; raise \
             train.max_steps, or choose another `out`",
            position.step,
            schedule.last_step
        );
    }
    let device = job.engine.describe().device.name();
    let changes = position.arithmetic.as_ref().map(|old| old.changes(job.choices, device)).unwrap_or_default();
    if changes.is_empty() {
        return Ok(());
    }
    bail!("cannot resume: {}; restore that, or choose another `out`", changes.join(", and "))
}

/// The spec of the run in the folder, or else that of a new one, which is fitted to the training blocks.
fn spec_of(job: &Job, record: &RunRecord, mut spec: Spec, train: &[Block]) -> Result<Spec> {
    let first = &job.sets[0].data;
    let path = job.out.join(CHECKPOINT);
    let init = record.clone().admit(job.out, job.sets, job.resume)?.init;
    if path.exists() {
        return stored_spec(&path, spec, job.config, first.manifest().ctx_bytes);
    }
    let is_inherited = match &init {
        Some(init) => {
            let model = (job.open)(init)?;
            adopt(&mut spec, &model).at(init)?;
            // The regions of a model share its sure rows, whatever their weights.
            spec.sure == model.spec().sure
        }
        None => {
            fit_front(&mut spec, train);
            false
        }
    };
    if !is_inherited {
        fit_sure_rows(&mut spec, train)?;
    }
    Ok(spec)
}

/// The checkpoint in the run folder, or else the state before the first step.
fn starting_point(
    job: &Job,
    spec: &Spec,
    schedule: &Schedule,
    record: RunRecord,
    provenance: Provenance,
) -> Result<Checkpoint> {
    let shape = spec.shape();
    let path = job.out.join(CHECKPOINT);
    let weights = schedule.initial_weights(&shape);
    let optimizer = OptimizerState::new(&shape, fitting(job, spec).precondition_every > 0);
    let mut start = Checkpoint {
        spec: spec.clone(),
        record,
        position: Position::default(),
        provenance,
        best: weights.clone(),
        state: State { weights, optimizer },
    };
    if path.exists() {
        start.load(&path)?;
        check_resumable(job, schedule, &start.position).at(job.out)?;
    } else if let Some(init) = &start.record.init {
        let model = (job.open)(init)?;
        start.state.weights = model.weights().to_vec();
        start.provenance.inherit(model.provenance());
    }
    Ok(start)
}

/// The config's `[train]` table, with plain AdamW for a model that has too many inputs to precondition.
fn fitting(job: &Job, spec: &Spec) -> Train {
    let is_too_wide = spec.shape().inputs().max(spec.shape().front.inputs) > MOST_PRECONDITIONED_INPUTS;
    let own = job.config.train.clone();
    Train { precondition_every: if is_too_wide { 0 } else { own.precondition_every }, ..own }
}

/// Warns of held-out blocks whose text the model is fitted on, through another data set or an earlier model.
/// No test block is opened for it.
fn announce_leaks(sets: &[Set], seen_val: &[Vec<usize>], training_text: &TrainingText) {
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

/// Opens the training blocks of all sets, and each set's validation blocks.
fn open_blocks(sets: &[Set], spec: &Spec, region: Option<u64>) -> Result<(Vec<Block>, Vec<Vec<Block>>)> {
    let mut train = Vec::new();
    let mut val = Vec::new();
    for Set { data, train: train_indices, val: val_indices, .. } in sets {
        Binding::new(spec, data.manifest().columns(), !data.manifest().lacks_text).at(data.path())?;
        let blocks = data.open_sound_blocks(&[&train_indices[..], val_indices].concat())?.0;
        let mut blocks = blocks.into_iter().map(|block| block.restricted_to(region));
        train.extend(blocks.by_ref().take(train_indices.len()));
        val.push(blocks.collect::<Vec<_>>());
    }
    let has_rows = |block: &Block| block.coded_rows(block.warmup_rows()..block.rows()) > 0;
    let all_val: Vec<&Block> = val.iter().flatten().collect();
    if region.is_none() && !all_val.is_empty() && !all_val.into_iter().any(has_rows) {
        bail_at!(
            sets[0].data.path(),
            "no val block has a coded row past its warm-up; name others in data.val, or pack with other `splits`"
        );
    }
    Ok((train, val))
}

/// Trains to the end of the schedule, keeping the weights that do best on `val`.
pub fn train(job: Job) -> Result<Outcome> {
    let Job { config, sets, out, engine, .. } = job;
    let first = &sets[0].data;
    // A name that is no path is a built-in model's.
    let absolute = |path: &Path| std::path::absolute(path).ok().filter(|_| path.exists()).unwrap_or(path.into());
    let record = RunRecord::new(config, sets, job.init.map(absolute))?;
    record.clone().admit(out, sets, job.resume)?;
    let foreign = |kind: &str, inputs: usize, width: usize| engine.foreign_maps(kind, inputs, width);
    let spec = config.spec(&manifests(sets), foreign).at(first.path())?;
    if !is_run(out) && !job.is_region {
        config.features.check_unambiguous(&spec.columns).at(first.path())?;
    }
    let (train, val) = open_blocks(sets, &spec, config.regions.only)?;
    let spec = spec_of(&job, &record, spec, &train)?;
    let is_rounded = spec.weight_bits.is_some() && config.train.rounded_share > 0.0;
    let needs_substitute = !engine.supports(spec.shape().front.kind, is_rounded);
    let substitute_engine = needs_substitute.then(job.substitute_engine).transpose()?;
    let engine = substitute_engine.as_deref().unwrap_or(engine);
    let job = Job { engine, ..job };
    let plans = FeaturePlan::all(train.clone(), &spec)?;
    let sequences: usize = plans.iter().map(|plan| plan.lengths().count()).sum();
    if !(1..=u32::MAX as usize).contains(&sequences) {
        bail_at!(
            first.path(),
            "the train split must have from 1 to 2^32 sequences; see to skip and model.sure_logit, or set data.train_fraction"
        );
    }
    if spec.key_column().is_some() && config.regions.are_wanted() {
        if !is_run(out) {
            check_regions_are_distinct(&plans, &spec).at(first.path())?;
        }
        region_values(&plans, &spec).and_then(|values| check_size(&spec, values.len())).at(first.path())?;
    }
    let schedule = Schedule::new(&fitting(&job, &spec), sequences, spec.sequence_rows);
    let provenance = provenance(&job, &train);
    // A checkpoint's header holds the provenance with its quotes escaped, beside the spec and the log.
    if serde_json::json!(provenance).to_string().len() as u64 > MAX_HEADER_BYTES / 4 * 3 {
        bail_at!(
            first.path(),
            "a model file could not list so many streams; train on fewer data sets, or set data.train_fraction"
        );
    }
    let admit =
        || starting_point(&job, &spec, &schedule, record.clone().admit(out, sets, job.resume)?, provenance.clone());
    // Once before the lock, so that a refused run leaves nothing behind, and once under it.
    admit()?;
    let _lock = lock_folder(out)?;
    let checkpoint = admit()?;

    let training_text = TrainingText::new(&checkpoint.provenance);
    let seen_among = |blocks: &Vec<Block>| -> Vec<usize> {
        blocks
            .iter()
            .zip(training_text.among(blocks))
            .filter(|(_, is_seen)| *is_seen)
            .map(|(block, _)| block.index())
            .collect()
    };
    let seen_val: Vec<Vec<usize>> = val.iter().map(seen_among).collect();
    let in_sample = seen_val.iter().any(|seen| !seen.is_empty());
    if checkpoint.position.log.last().is_some_and(|entry| entry.step == schedule.last_step) {
        if RunRecord::read(out)?.config.train.max_steps != config.train.max_steps {
            checkpoint.record.write(out)?;
        }
        // A model that has its regions is complete, and the checkpoint holds its common weights alone.
        let common = spec.stored_weights(checkpoint.best_weights());
        let has_regions = |model: Model| model.spec().selector.sets() > 1 && model.weights() == common;
        let is_complete = open_model(out).is_ok_and(has_regions);
        let corpus = Corpus::new(Vec::new());
        let fit = Fit::new(job, schedule, &corpus, &[], in_sample, checkpoint);
        if !is_complete {
            fit.publish()?;
        }
        return Ok(fit.outcome());
    }
    if let Some(init) = job.init.filter(|_| checkpoint.position.step == 0 && !job.is_region) {
        announce_changes(&checkpoint.spec, (job.open)(init)?.spec());
    }
    if !config.train.in_sample {
        announce_leaks(sets, &seen_val, &training_text);
    }
    if first.manifest().lacks_text && config.regions.only.is_none() {
        tracing::warn!(
            "the rows spell no text, so the inputs of bytes, words and their contexts are off; on cmix they about \
             double the saving: give the layout each bit's position, and pack with `text`"
        );
    }
    let mut val: Vec<Vec<FeaturePlan>> =
        val.into_iter().map(|blocks| FeaturePlan::all(blocks, &spec)).collect::<Result<_>>()?;
    // A region is validated on the blocks that have a row of it.
    val.iter_mut()
        .for_each(|plans| plans.retain(|plan| config.regions.only.is_none() || plan.lengths().next().is_some()));
    let counts: Vec<usize> = val.iter().map(Vec::len).collect();
    let plans = val.into_iter().flatten().chain(plans).collect();
    let mut prepared = job.cache.prepare_planned(plans, &checkpoint.spec, job.progress)?.into_iter();
    let val: Vec<Vec<_>> = counts.into_iter().map(|count| prepared.by_ref().take(count).collect()).collect();
    let corpus = Corpus::new(prepared.collect());
    let mut fit = Fit::new(job, schedule, &corpus, &val, in_sample, checkpoint);
    // CPU steps start on a worker, so that none has to wake the pool. A card's would only keep one waiting.
    if engine.describe().device == crate::engine::DeviceKind::Cpu { rayon::scope(|_| fit.run()) } else { fit.run() }?;
    Ok(fit.outcome())
}
