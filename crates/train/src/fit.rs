//! The training loop.

use std::f64::consts::LN_2;
use std::time::Instant;

use mixtrain_data::Block;
use mixtrain_data::cost::{BitRate, Cost};
use mixtrain_runtime::Model;
use mixtrain_runtime::file::Precision;
use mixtrain_runtime::spec::{Mode, Shape};
use mixtrain_support::replace::replace;
use mixtrain_support::stores::run::{CHECKPOINT, MODEL};
use mixtrain_support::{At, Error, Result};
use rayon::prelude::*;
use serde::Serialize;

use crate::arithmetic::Arithmetic;
use crate::checkpoint::{Checkpoint, Position};
use crate::engine::{Description, EngineKind, Kernel, Scorer, Trainer};
use crate::job::Job;
use crate::log::{LogEntry, SetScore};
use crate::prepared::{Corpus, Prepared};
use crate::run;
use crate::schedule::Schedule;

/// A finished run. Fields have the names of `train`'s JSON keys.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Outcome {
    pub mode: Mode,
    pub engine: &'static str,
    pub device: &'static str,
    pub adapter: String,
    /// On an adapter, the kernels that this process ran and their dispatches.
    pub kernel: Option<&'static str>,
    pub dispatches_per_step: Option<usize>,
    /// What this process's steps multiplied: `f32`, `int16` or `f16`.
    pub products: Option<&'static str>,
    pub parameters: usize,
    pub steps: usize,
    pub rows_trained: u64,
    pub seconds: f64,
    pub rows_per_second: f64,
    /// This time and the next two rates are measured by this process, and are missing if the run was already finished.
    pub seconds_to_first_step: Option<f64>,
    pub step_rows_per_second: Option<f64>,
    pub scoring_rows_per_second: Option<f64>,
    /// The share of the training rows that the network codes. The others are so predictable that they skip it.
    pub network_share: Option<f64>,
    /// Whether the model was fitted on text of any block behind the `val` figures.
    pub in_sample: bool,
    pub best_epoch: f64,
    pub val_bpb: Option<f64>,
    pub val_cmix_bpb: Option<f64>,
    pub val_saved_percent: Option<f64>,
    /// For a model that learns, its cost when it does not.
    pub val_frozen_bpb: Option<f64>,
    /// The score on each data set that has `val` blocks.
    pub sets: Vec<SetScore>,
}

impl EngineKind {
    /// Its name in results.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        if self == Self::Burn { "burn" } else { "fused" }
    }
}

/// Rows, and the time that they took.
#[derive(Default)]
struct Throughput {
    rows: usize,
    seconds: f64,
}

impl Throughput {
    fn add(&mut self, rows: usize, since: Instant) {
        self.rows += rows;
        self.seconds += since.elapsed().as_secs_f64();
    }

    fn rate(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.rows as f64 / self.seconds)
    }
}

/// The cost of some blocks after their warm-up. While the engine takes a block, other threads add up the earlier ones.
fn validation_cost(scorer: &mut Scorer, blocks: &[Prepared]) -> Result<Cost> {
    let mut costs = vec![Cost::default(); blocks.len()];
    // No more logits wait in memory than there are threads to take them.
    let threads = rayon::current_num_threads();
    for (blocks, costs) in blocks.chunks(threads).zip(costs.chunks_mut(threads)) {
        rayon::in_place_scope(|scope| -> Result<()> {
            for (prepared, cost) in blocks.iter().zip(costs) {
                let logits = scorer(prepared)?;
                scope.spawn(move |_| {
                    let probabilities = prepared.probabilities(&logits);
                    *cost = prepared.block.cost(|row| probabilities[row], prepared.block.warmup_rows());
                });
            }
            Ok(())
        })?;
    }
    Ok(costs.into_iter().sum())
}

pub struct Fit<'a> {
    job: Job<'a>,
    shape: Shape,
    schedule: Schedule,
    train: &'a Corpus,
    /// Each data set's validation blocks.
    val: &'a [Vec<Prepared>],
    /// Whether the model is fitted on text of any of those blocks.
    in_sample: bool,
    /// The baseline's cost on the training rows, and on each set's validation rows.
    train_baseline: Cost,
    val_baselines: Vec<Cost>,
    /// The cost of the sure training rows, which skip the network and so are in no batch.
    train_sure: Cost,
    kernel: Option<Kernel>,
    products: Option<&'static str>,
    checkpoint: Checkpoint,
    earlier_seconds: f64,
    last_saved: Instant,
    seconds_to_first_step: Option<f64>,
    stepping: Throughput,
    scoring: Throughput,
}

impl<'a> Fit<'a> {
    pub fn new(
        job: Job<'a>,
        schedule: Schedule,
        train: &'a Corpus,
        val: &'a [Vec<Prepared>],
        in_sample: bool,
        checkpoint: Checkpoint,
    ) -> Self {
        let baseline = |blocks: &[Prepared], first_row: fn(&Block) -> usize| -> Cost {
            let costs = blocks.par_iter().map(|own| own.block.recorded_cost(first_row(&own.block)));
            costs.collect::<Vec<_>>().into_iter().sum()
        };
        Self {
            earlier_seconds: checkpoint.position.seconds,
            shape: checkpoint.spec.shape(),
            train_baseline: baseline(train.blocks(), |_| 0),
            val_baselines: val.iter().map(|blocks| baseline(blocks, Block::warmup_rows)).collect(),
            train_sure: train.blocks().iter().map(|own| own.plan.sure_cost).sum(),
            kernel: None,
            products: None,
            last_saved: Instant::now(),
            seconds_to_first_step: None,
            stepping: Throughput::default(),
            scoring: Throughput::default(),
            job,
            schedule,
            train,
            val,
            in_sample,
            checkpoint,
        }
    }

    /// Trains to the last step. An error says whether a checkpoint is left to resume from.
    pub fn run(&mut self) -> Result<()> {
        let result = self.steps();
        let fate = match self.job.out.join(CHECKPOINT).exists() {
            true => "the last good checkpoint is kept",
            false => "no checkpoint had been written",
        };
        result.map_err(|error| match error {
            Error::Diverged(cause) => Error::Diverged(format!(
                "{cause} by step {}; {fate}; start a run with a lower train.learning_rate",
                self.checkpoint.position.step
            )),
            Error::Device(cause) => Error::Device(format!(
                "{cause}; {fate}; go on with `resume`, if need be with a lower `gpu_memory` or on another `device`"
            )),
            other => other,
        })
    }

    /// Takes the remaining steps. Weights inherited through `init` are validated before the first step.
    fn steps(&mut self) -> Result<()> {
        let is_inherited = self.checkpoint.record.init.is_some();
        let mut trainer =
            self.job.engine.trainer(&self.shape, self.train, self.schedule.batch, &self.checkpoint.state)?;
        self.kernel = trainer.kernel();
        self.products = Some(trainer.products());
        self.note_arithmetic(&*trainer);
        self.checkpoint.record.write(self.job.out)?;
        // Regions that were tuned before `max_steps` was raised belong to common weights that are about to change.
        if self.job.config.regions.are_wanted() {
            run::remove_regions(self.job.out)?;
        }
        if std::mem::take(&mut self.checkpoint.position.is_cut_short) {
            self.checkpoint.position.log.pop();
        }
        let Schedule { last_step, batch, .. } = self.schedule;
        let rows_left = (last_step - self.checkpoint.position.step).saturating_mul(batch * self.shape.sequence_rows);
        self.job.progress.start("training", rows_left as u64, "rows");
        let Position { step, ref log, .. } = self.checkpoint.position;
        if step == last_step || (step == 0 && is_inherited && log.is_empty()) {
            self.validate()?;
            self.save()?;
        }
        while self.checkpoint.position.step < last_step {
            self.epoch(&mut *trainer)?;
            self.validate()?;
            self.save()?;
        }
        Ok(())
    }

    /// Records the device, kernel and products in use, and warns if a resumed run has used others so far.
    fn note_arithmetic(&mut self, trainer: &dyn Trainer) {
        let now = Arithmetic {
            asked: self.job.choices.clone(),
            device: self.job.engine.describe().device.to_string(),
            kernel: trainer.kernel().map(|kernel| kernel.name.into()),
            products: trainer.products().into(),
        };
        if let Some(before) = &self.checkpoint.position.arithmetic
            && before.describe() != now.describe()
        {
            tracing::warn!(
                "the run took {} and goes on with {}, so it will not end with quite the weights of an undisturbed one",
                before.describe(),
                now.describe()
            );
        }
        self.checkpoint.position.arithmetic = Some(now);
    }

    /// Steps to the end of the epoch, or of the run.
    fn epoch(&mut self, trainer: &mut dyn Trainer) -> Result<()> {
        let mut began = Instant::now();
        let order = self.schedule.order(self.checkpoint.position.step);
        let mut timed_rows = 0;
        trainer.plan(&order);
        let mut batches = order.chunks(self.schedule.batch).peekable();
        while let Some(batch) = batches.next() {
            let rows = self.train.rows(batch);
            let position = &mut self.checkpoint.position;
            trainer
                .round_weights(self.checkpoint.spec.weight_bits.filter(|_| self.schedule.is_rounded(position.step)))?;
            trainer.backward(batch, self.schedule.dropout(position.step))?;
            trainer.descend(&self.schedule.update(position.step, rows))?;
            timed_rows += rows;
            position.step += 1;
            position.rows += rows as u64;
            position.rows_trained += rows as u64;
            if self.seconds_to_first_step.is_none() {
                position.nats += trainer.loss(true)?;
                self.seconds_to_first_step = Some(self.job.started.elapsed().as_secs_f64());
                // The first step compiles a GPU's kernels, so it is left out of the measured throughput.
                began = Instant::now();
                timed_rows = 0;
            }
            if position.step.is_multiple_of(self.schedule.loss_steps) {
                self.collect_loss(trainer, false)?;
            }
            self.job.progress.advance(rows as u64);
            let interrupted = self.job.progress.interrupted();
            let is_due = self.last_saved.elapsed().as_secs_f64() >= self.job.config.train.checkpoint_seconds;
            // A checkpoint at the end of an epoch must hold that epoch's validation.
            if (interrupted || is_due) && batches.peek().is_some() {
                self.collect_state(trainer)?;
                self.save()?;
            }
        }
        self.collect_state(trainer)?;
        self.stepping.add(timed_rows, began);
        Ok(())
    }

    fn collect_loss(&mut self, trainer: &mut dyn Trainer, all: bool) -> Result<()> {
        self.checkpoint.position.nats += trainer.loss(all)?;
        let is_finite = self.checkpoint.position.nats.is_finite();
        if is_finite { Ok(()) } else { Err(Error::Diverged("the loss is not finite".into())) }
    }

    fn collect_state(&mut self, trainer: &mut dyn Trainer) -> Result<()> {
        self.collect_loss(trainer, true)?;
        self.checkpoint.state = trainer.state()?;
        let verdict = self.model(&self.checkpoint.state.weights);
        verdict.map(drop).map_err(|error| Error::Diverged(format!("training has diverged: {error}")))
    }

    fn model(&self, weights: &[f32]) -> Result<Model> {
        Model::new(&self.checkpoint.spec, &[weights.to_vec()], Precision::F32, &self.checkpoint.provenance)
    }

    /// The cost on each set's validation rows, with the weights as the model file has them.
    fn score(&mut self) -> Result<Vec<Cost>> {
        let began = Instant::now();
        let Checkpoint { spec, state, .. } = &self.checkpoint;
        let weights = spec.stored_weights(&state.weights);
        let mut scorer = self.job.engine.scorer(&self.shape, &weights)?;
        let costs = self.val.iter().map(|blocks| validation_cost(&mut scorer, blocks)).collect();
        self.scoring.add(self.val.iter().flatten().map(|prepared| prepared.block.rows()).sum(), began);
        costs
    }

    fn validate(&mut self) -> Result<()> {
        let costs = self.score()?;
        let val_bpb = Some(costs.iter().copied().sum::<Cost>()).filter(|all| all.rows > 0).map(Cost::bpb);
        let sets = self.job.sets.iter().zip(costs.iter().zip(&self.val_baselines)).filter(|(_, (own, _))| own.rows > 0);
        let sets = sets.map(|(set, (own, baseline))| SetScore::new(&set.data, own.bpb(), baseline.bpb())).collect();

        let seconds = self.seconds();
        let Checkpoint { position, state, best, record, .. } = &mut self.checkpoint;
        position.is_cut_short = match position.step {
            0 => record.init.is_none(),
            step => step % self.schedule.epoch_steps != 0,
        };
        let entry = LogEntry {
            epoch: position.step as f64 / self.schedule.epoch_steps as f64,
            step: position.step,
            seconds,
            train_bpb: (position.rows > 0).then(|| {
                let Cost { bits, rows } = self.train_sure;
                let sure_share = rows as f64 / self.train_baseline.rows.max(1) as f64;
                let network_bpb = 8.0 * position.nats / LN_2 / position.rows as f64;
                network_bpb * (1.0 - sure_share) + 8.0 * bits / self.train_baseline.rows.max(1) as f64
            }),
            train_cmix_bpb: self.train_baseline.bpb(),
            val_bpb,
            val_cmix_bpb: val_bpb.and(Some(self.val_baselines.iter().copied().sum::<Cost>().bpb())),
            best: val_bpb.is_none()
                || position.log.iter().rfind(|old| old.best).is_none_or(|old| val_bpb < old.val_bpb),
            in_sample: self.in_sample,
            sets,
        };
        if !position.is_cut_short {
            position.nats = 0.0;
            position.rows = 0;
            if entry.best {
                best.clone_from(&state.weights);
            }
        }
        let split = if entry.in_sample { "in-sample" } else { "val" };
        let cost = val_bpb.map(|bpb| BitRate(bpb, self.job.sets[0].data.manifest().kind()));
        match entry.val_saved_percent().zip(cost) {
            Some((saved, cost)) => tracing::info!("epoch {:.2}: {split} {cost:#}, {saved:+.3}% saved", entry.epoch),
            None => tracing::info!("epoch {:.2}: no val blocks, so the latest weights are kept", entry.epoch),
        }
        position.log.push(entry);
        Ok(())
    }

    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.job.started.elapsed().as_secs_f64()
    }

    /// Saves the run, and then stops it if the user has asked for that.
    fn save(&mut self) -> Result<()> {
        self.checkpoint.position.seconds = self.seconds();
        self.checkpoint.save(&self.job.out.join(CHECKPOINT))?;
        self.publish()?;
        self.last_saved = Instant::now();
        let step = self.checkpoint.position.step;
        if self.job.progress.interrupted() && step < self.schedule.last_step {
            return Err(Error::Interrupted(format!("interrupted and saved at step {step}; go on with `resume`")));
        }
        Ok(())
    }

    /// Writes the model file and the log, both of which are derived from the checkpoint.
    pub fn publish(&self) -> Result<()> {
        let log = &self.checkpoint.position.log;
        let path = self.job.out.join(MODEL);
        if !log.is_empty() {
            replace(&path, self.model(self.checkpoint.best_weights()).at(&path)?.to_bytes())?;
        }
        run::write_log(self.job.out, log)
    }

    pub fn outcome(&self) -> Outcome {
        let Position { step, rows_trained, seconds, ref log, .. } = self.checkpoint.position;
        let best = log.iter().rfind(|entry| entry.best).expect("the first validation is the best so far");
        let Description { engine, device, adapter } = self.job.engine.describe();
        Outcome {
            mode: self.shape.mode,
            engine: engine.name(),
            device: device.name(),
            adapter,
            kernel: self.kernel.map(|kernel| kernel.name),
            dispatches_per_step: self.kernel.map(|kernel| kernel.dispatches_per_step),
            products: self.products,
            parameters: self.shape.parameters(),
            steps: step,
            rows_trained,
            seconds,
            rows_per_second: rows_trained as f64 / seconds,
            seconds_to_first_step: self.seconds_to_first_step,
            step_rows_per_second: self.stepping.rate(),
            scoring_rows_per_second: self.scoring.rate(),
            network_share: (self.train_baseline.rows > 0)
                .then(|| 1.0 - self.train_sure.rows as f64 / self.train_baseline.rows as f64),
            in_sample: self.in_sample,
            best_epoch: best.epoch,
            val_bpb: best.val_bpb,
            val_cmix_bpb: best.val_cmix_bpb,
            val_saved_percent: best.val_saved_percent(),
            val_frozen_bpb: None,
            sets: best.sets.clone(),
        }
    }
}
