//! Starting a run, or taking one up again. Whatever can be refused is refused before any long work.

use std::path::Path;
use std::time::Instant;

use mixtrain_data::files::lock_folder;
use mixtrain_data::progress::Progress;
use mixtrain_data::{At, DataSet};
use mixtrain_runtime::Provenance;
use mixtrain_runtime::layout::SEQUENCE_ROWS;
use mixtrain_runtime::spec::Spec;
use mixtrain_simd::OptimizerState;

use crate::Result;
use crate::cache::Cache;
use crate::checkpoint::{Checkpoint, Position};
use crate::config::Config;
use crate::device::Device;
use crate::engine::State;
use crate::fit::{Fit, Outcome};
use crate::prepared::Corpus;
use crate::run::{self, Record};
use crate::schedule::Schedule;
use crate::splits::Splits;

/// A run to make, or to go on with.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Job<'a> {
    pub config: &'a Config,
    pub data: &'a DataSet,
    pub out: &'a Path,
    pub resume: bool,
    pub init: Option<&'a Path>,
    pub device: &'a Device,
    pub cache: &'a Cache,
    pub progress: &'a dyn Progress,
    /// When the command began.
    pub started: Instant,
}

/// The weights of a trained model, for a new run of `spec`.
fn inherit(path: &Path, spec: &Spec, start: &mut Checkpoint) -> Result<()> {
    let model = run::open_model(path)?;
    let parts = |spec: &Spec| {
        let (layout, features) = (spec.layout(), &spec.features);
        [
            ("model.mode", spec.mode.to_string()),
            ("model.body", spec.body.to_string()),
            ("model.width", spec.width.to_string()),
            ("the columns", format!("{:?}", spec.columns.slots)),
            (
                "[features]",
                format!("{:?}", (layout.means, layout.byte_inputs, &features.tables, features.spread, features.spans)),
            ),
        ]
    };
    if let Some(((name, _), _)) = parts(spec).into_iter().zip(parts(model.spec())).find(|(own, other)| own != other) {
        return Ok(Err(format!("--init needs a model of this run's shape, but differs in {name}; make them agree"))
            .at(path)?);
    }
    start.state.weights = model.weights().to_vec();
    start.provenance.trained_on.extend(model.provenance().trained_on.iter().cloned());
    Ok(())
}

/// The checkpoint in the run folder, or else the state before the first step.
fn starting_point(
    job: &Job,
    spec: &Spec,
    splits: &Splits,
    schedule: &Schedule,
    init: Option<&Path>,
) -> Result<Checkpoint> {
    let (Job { config, data, .. }, layout) = (job, spec.layout());
    let weights = schedule.initial_weights(&layout);
    let mut start = Checkpoint {
        position: Position::default(),
        provenance: Provenance {
            dataset_digest: data.digest(),
            trained_on: splits.train.iter().map(|&index| data.manifest().blocks[index].fingerprint()).collect(),
            moved: splits.moved.clone(),
            config: serde_json::json!({"model": config.model, "features": config.features, "train": config.train}),
        },
        best: weights.clone(),
        state: State { weights, optimizer: OptimizerState::new(&layout, config.train.precondition_every > 0) },
    };
    match (job.out.join(run::CHECKPOINT), init) {
        (path, _) if path.exists() => start.load(&path)?,
        (_, Some(path)) => inherit(path, spec, &mut start)?,
        _ => {}
    }
    Ok(start)
}

/// Trains to the end of the schedule, keeping the weights that do best on `val`.
pub fn train(job: Job) -> Result<Outcome> {
    let Job { config, data, out, .. } = job;
    let (spec, splits) = (config.spec(data.manifest()), Splits::new(data, &config.data)?);
    let sequences = splits.train.len() * data.manifest().block_bits.div_ceil(SEQUENCE_ROWS);
    u32::try_from(sequences)
        .map_err(|_| "the train split is over the limit of 2^38 rows; set data.train_fraction")
        .at(data.path())?;
    let blocks = data.open_blocks(&[&splits.train[..], &splits.val].concat())?;
    let schedule = Schedule::new(&config.train, sequences);
    let record = Record::new(config, data, [&splits.train, &splits.val], job.init)?;
    let admit = || -> Result<(Record, Checkpoint)> {
        let init = record.admit(out, data, job.resume)?.map_or(record.init.clone(), |old| old.init);
        let (start, mut record) = (starting_point(&job, &spec, &splits, &schedule, init.as_deref())?, record.clone());
        record.init = init;
        Ok((record, start))
    };
    // Once before the lock, so that a refused run leaves nothing behind, and once under it.
    admit()?;
    let _lock = lock_folder(out)?;
    let (record, checkpoint) = admit()?;

    let is_finished = checkpoint.position.step == schedule.last_step && !checkpoint.position.log.is_empty();
    let blocks = if is_finished { Vec::new() } else { job.cache.prepare(data, blocks, &spec, job.progress)? };
    record.write(out)?;
    let (train, val) = blocks.split_at(splits.train.len().min(blocks.len()));
    let mut fit = Fit::new(job, spec, schedule, Corpus(train), val, checkpoint);
    if is_finished {
        fit.publish()?;
    } else {
        // On a worker, so that no step has to wake the pool from outside.
        rayon::scope(|_| fit.run(record.init.is_some()))?;
    }
    Ok(fit.outcome())
}
