//! Starting a run, or taking one up again. Whatever can be refused is refused before any long work.

use std::path::Path;

use mixtrain_data::{Block, Split};
use mixtrain_runtime::Model;
use mixtrain_runtime::file::Provenance;
use mixtrain_runtime::spec::{Binding, Features, Role, Spec};
use mixtrain_support::At;
use mixtrain_support::files::lock_folder;
use mixtrain_support::stores::run::CHECKPOINT;

use crate::checkpoint::{Checkpoint, Position};
use crate::engine::State;
use crate::error::Result;
use crate::fit::{Fit, Outcome};
use crate::job::Job;
use crate::optimizer::OptimizerState;
use crate::prepared::{Corpus, sequence_lengths};
use crate::run::{Record, open_model};
use crate::schedule::Schedule;
use crate::sets::{Set, has_seen};

/// Checks that a new run of `spec` can start from a model, and takes over that model's ranges of side columns.
fn adopt(spec: &mut Spec, model: &Model) -> std::result::Result<(), String> {
    let parts = |spec: &Spec| {
        let columns: Vec<_> = spec.columns.iter().map(|column| (&column.name, column.role)).collect();
        [
            ("model.mode", spec.mode.to_string()),
            ("model.layers, or model.body and model.width", format!("{:?}", spec.layers)),
            ("the columns", format!("{columns:?}")),
            ("[features]", format!("{:?}", Features { table_bits: 0, ..spec.features.clone() })),
        ]
    };
    if let Some(((name, _), _)) = parts(spec).into_iter().zip(parts(model.spec())).find(|(own, other)| own != other) {
        return Err(format!("--init needs a model of this run's shape, but differs in {name}; make them agree"));
    }
    for (own, other) in spec.columns.0.iter_mut().zip(model.spec().columns.iter()) {
        if own.role == Role::Side {
            (own.offset, own.scale) = (other.offset, other.scale);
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
            ("adapt.rate", spec.adapt.as_ref().map_or(0.0, |adapt| adapt.rate).to_string()),
            ("the number of regions", spec.regions.len().to_string()),
        ]
    };
    for ((name, is), (_, was)) in settings(spec).into_iter().zip(settings(old)).filter(|(own, other)| own != other) {
        tracing::warn!("--init: {name} was {was} in that model, and is {is} in this run");
    }
}

fn provenance(job: &Job) -> Provenance {
    let (Job { config, sets, .. }, mut provenance) = (job, Provenance::default());
    (provenance.dataset_digest, provenance.moved) = (sets[0].data.digest(), sets[0].moved.clone());
    provenance.config = serde_json::json!({"model": config.model, "features": config.features, "train": config.train});
    provenance.credit.clone_from(&config.data.credit);
    for Set { data, train, .. } in *sets {
        let manifest = data.manifest();
        for &index in train {
            provenance.add_block(&manifest.blocks[index].fingerprint(), &manifest.stream(), manifest.bytes(index));
        }
    }
    provenance
}

/// Checks that the job takes a run on from `position` as it has come so far.
fn check_resumable(job: &Job, schedule: &Schedule, position: &Position) -> std::result::Result<(), String> {
    if position.step > schedule.last_step {
        return Err(format!(
            "cannot resume: the run is at step {}, past the {} that train.max_steps and train.epochs allow; raise \
             train.max_steps, or choose another --out",
            position.step, schedule.last_step
        ));
    }
    let device = job.engine.describe().device;
    let changes = position.arithmetic.as_ref().map(|old| old.changes(job.choices, device)).unwrap_or_default();
    if changes.is_empty() {
        return Ok(());
    }
    Err(format!("cannot resume: {}; restore that, or choose another --out", changes.join(", and ")))
}

/// The checkpoint in the run folder, or else the state before the first step.
fn starting_point(job: &Job, spec: &Spec, schedule: &Schedule, record: Record) -> Result<Checkpoint> {
    let (shape, path) = (spec.shape(), job.out.join(CHECKPOINT));
    let (weights, optimizer) =
        (schedule.initial_weights(&shape), OptimizerState::new(&shape, job.config.train.precondition_every > 0));
    let mut start = Checkpoint {
        spec: spec.clone(),
        record,
        position: Position::default(),
        provenance: provenance(job),
        best: weights.clone(),
        state: State { weights, optimizer },
    };
    if path.exists() {
        start.load(&path)?;
        check_resumable(job, schedule, &start.position).at(job.out)?;
    } else if let Some(init) = &start.record.init {
        let model = (job.open)(init)?;
        adopt(&mut start.spec, &model).at(init)?;
        start.state.weights = model.weights().to_vec();
        start.provenance.inherit(model.provenance());
    }
    Ok(start)
}

/// Warns of held-out blocks whose text the model is fitted on, through another data set or an earlier model.
fn announce_leaks(sets: &[Set], provenance: &Provenance) {
    for Set { data, train, moved, .. } in sets {
        let blocks = &data.manifest().blocks;
        let is_held_out = |&index: &usize| {
            let split = moved.get(&blocks[index].id).cloned().unwrap_or(blocks[index].split.to_string());
            split != Split::Train.to_string() && !train.contains(&index)
        };
        let seen = (0..blocks.len()).filter(is_held_out).filter(|&index| has_seen(provenance, data, index));
        let ids: Vec<&str> = seen.map(|index| blocks[index].id.as_str()).collect();
        if !ids.is_empty() {
            tracing::warn!(
                "{}: the model is trained on text of {}, so no score there is held out; use `pack --keep-out`",
                data.root().display(),
                ids.join(", ")
            );
        }
    }
}

/// Opens the training blocks of all sets, and each set's validation blocks.
fn open_blocks(sets: &[Set], spec: &Spec) -> Result<(Vec<Block>, Vec<Vec<Block>>)> {
    let (mut train, mut val) = (Vec::new(), Vec::new());
    for set in sets {
        Binding::new(spec, set.data.manifest().columns()).at(set.data.path())?;
        let mut blocks = set.data.open_sound_blocks(&[&set.train[..], &set.val].concat())?.0;
        val.push(blocks.split_off(set.train.len()));
        train.extend(blocks);
    }
    Ok((train, val))
}

/// Trains to the end of the schedule, keeping the weights that do best on `val`.
pub fn train(job: Job) -> Result<Outcome> {
    let (Job { config, sets, out, engine, .. }, first) = (job, &job.sets[0].data);
    let spec = config.spec(first.manifest(), |kind, inputs, width| engine.foreign_maps(kind, inputs, width));
    let spec = spec.at(first.path())?;
    let (train, val) = open_blocks(sets, &spec)?;
    let sequences: usize = train.iter().map(|block| sequence_lengths(block, &spec).len()).sum();
    if !(1..=u32::MAX as usize).contains(&sequences) {
        let problem = "the train split must have from 1 to 2^32 sequences; see to skip, or set data.train_fraction";
        return Ok(Err(problem).at(first.path())?);
    }
    let schedule = Schedule::new(&config.train, sequences, spec.sequence_rows);
    // A name that is no path is a built-in model's.
    let absolute = |path: &Path| std::path::absolute(path).ok().filter(|_| path.exists()).unwrap_or(path.into());
    let record = Record::new(config, sets, job.init.map(absolute))?;
    let admit = || starting_point(&job, &spec, &schedule, record.clone().admit(out, sets, job.resume)?);
    // Once before the lock, so that a refused run leaves nothing behind, and once under it.
    admit()?;
    let _lock = lock_folder(out)?;
    let checkpoint = admit()?;

    if checkpoint.position.log.last().is_some_and(|entry| entry.step == schedule.last_step) {
        if Record::read(out)?.config.train.max_steps != config.train.max_steps {
            checkpoint.record.write(out)?;
        }
        // A model that has its regions is complete, and the checkpoint holds its common weights alone.
        let has_regions =
            |model: Model| !model.spec().regions.is_empty() && model.weights() == checkpoint.best_weights();
        let is_complete = open_model(out).is_ok_and(has_regions);
        let corpus = Corpus::new(Vec::new());
        let fit = Fit::new(job, schedule, &corpus, &[], checkpoint);
        if !is_complete {
            fit.publish()?;
        }
        return Ok(fit.outcome());
    }
    if let Some(init) = job.init.filter(|_| checkpoint.position.step == 0) {
        announce_changes(&checkpoint.spec, (job.open)(init)?.spec());
    }
    announce_leaks(sets, &checkpoint.provenance);
    let (counts, blocks) = (val.iter().map(Vec::len).collect::<Vec<_>>(), [val.concat(), train].concat());
    let mut prepared = job.cache.prepare(blocks, &checkpoint.spec, job.progress)?.into_iter();
    let val: Vec<Vec<_>> = counts.into_iter().map(|count| prepared.by_ref().take(count).collect()).collect();
    let corpus = Corpus::new(prepared.collect());
    let mut fit = Fit::new(job, schedule, &corpus, &val, checkpoint);
    // CPU steps start on a worker, so that none has to wake the pool. A card's would only keep one waiting.
    if engine.describe().device == "cpu" { rayon::scope(|_| fit.run()) } else { fit.run() }?;
    Ok(fit.outcome())
}
