//! The training loop.

use std::f64::consts::LN_2;
use std::time::Instant;

use mixtrain_data::At;
use mixtrain_data::cost::total_bits;
use mixtrain_data::files::replace;
use mixtrain_runtime::Model;
use mixtrain_runtime::layout::{Layout, SEQUENCE_ROWS};
use mixtrain_runtime::precision::Precision;
use mixtrain_runtime::spec::{Mode, Spec};
use rayon::prelude::*;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Position};
use crate::engine::Engine;
use crate::job::Job;
use crate::prepared::{Corpus, Prepared};
use crate::run::{self, LogEntry};
use crate::schedule::Schedule;
use crate::{Error, Result};

/// The loss is collected about this often, which also bounds how far the host runs ahead of a GPU.
const LOSS_ROWS: usize = 1 << 22;
const LOSS_STEPS: usize = 64;

/// A finished run. Fields have the names of `train`'s JSON keys.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Outcome {
    pub mode: Mode,
    pub device: &'static str,
    pub adapter: String,
    pub parameters: usize,
    pub steps: usize,
    pub rows_trained: u64,
    pub seconds: f64,
    pub rows_per_second: f64,
    /// These three describe this process, and are missing when it found the run finished.
    pub seconds_to_first_step: Option<f64>,
    pub step_rows_per_second: Option<f64>,
    pub scoring_rows_per_second: Option<f64>,
    pub best_epoch: f64,
    pub val_bpb: Option<f64>,
    pub val_cmix_bpb: Option<f64>,
    pub val_saved_percent: Option<f64>,
}

/// Rows, and the time that they took.
#[derive(Default)]
struct Pace {
    rows: usize,
    seconds: f64,
}

impl Pace {
    fn add(&mut self, rows: usize, since: Instant) {
        self.rows += rows;
        self.seconds += since.elapsed().as_secs_f64();
    }

    fn rate(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.rows as f64 / self.seconds)
    }
}

pub struct Fit<'a> {
    job: Job<'a>,
    spec: Spec,
    layout: Layout,
    schedule: Schedule,
    train: Corpus<'a>,
    val: &'a [Prepared],
    /// The baseline's bits per byte on the training and on the validation rows.
    baselines: [f64; 2],
    checkpoint: Checkpoint,
    earlier_seconds: f64,
    saved: Instant,
    first_step: Option<f64>,
    stepping: Pace,
    scoring: Pace,
}

impl<'a> Fit<'a> {
    pub fn new(
        job: Job<'a>,
        spec: Spec,
        schedule: Schedule,
        train: Corpus<'a>,
        val: &'a [Prepared],
        checkpoint: Checkpoint,
    ) -> Self {
        Self {
            earlier_seconds: checkpoint.position.seconds,
            layout: spec.layout(),
            baselines: [0.0; 2],
            saved: Instant::now(),
            first_step: None,
            stepping: Pace::default(),
            scoring: Pace::default(),
            job,
            spec,
            schedule,
            train,
            val,
            checkpoint,
        }
    }

    /// Trains to the last step. Weights that come from another run are validated first.
    pub fn run(&mut self, is_inherited: bool) -> Result<()> {
        let cost = |blocks: &[Prepared], first: usize| {
            let bits =
                |Prepared { block, .. }: &Prepared| total_bits(&block.final_p()[first..], &block.labels()[first..]);
            self.per_byte(blocks.par_iter().map(bits).collect(), first)
        };
        self.baselines = [cost(self.train.0, 0), cost(self.val, self.warmup_rows())];
        let mut engine =
            self.job.device.engine(&self.layout, self.train, self.schedule.batch, &self.checkpoint.state)?;
        let Schedule { last_step, batch, .. } = self.schedule;
        let rows_left = (last_step - self.checkpoint.position.step).saturating_mul(batch * SEQUENCE_ROWS);
        self.job.progress.start("training", rows_left as u64, "rows");
        if self.checkpoint.position.log.is_empty()
            && self.checkpoint.position.step == 0
            && (is_inherited || last_step == 0)
        {
            self.validate()?;
            self.save()?;
        }
        while self.checkpoint.position.step < last_step {
            self.epoch(&mut *engine)?;
            self.validate()?;
            self.save()?;
        }
        Ok(())
    }

    /// Steps to the end of the epoch, or of the run.
    fn epoch(&mut self, engine: &mut dyn Engine) -> Result<()> {
        let (mut began, order) = (Instant::now(), self.schedule.order(self.checkpoint.position.step));
        let loss_steps = (LOSS_ROWS / (self.schedule.batch * SEQUENCE_ROWS)).clamp(1, LOSS_STEPS);
        let mut timed_rows = self.train.rows(&order);
        engine.plan(&order);
        let mut batches = order.chunks(self.schedule.batch).peekable();
        while let Some(batch) = batches.next() {
            let (rows, position) = (self.train.rows(batch), &mut self.checkpoint.position);
            engine.step(batch, self.schedule.dropout(position.step), &self.schedule.update(position.step, rows))?;
            position.step += 1;
            position.rows += rows as u64;
            position.rows_trained += rows as u64;
            if self.first_step.is_none() {
                position.nats += engine.loss(true)?;
                self.first_step = Some(self.job.started.elapsed().as_secs_f64());
                // The first step compiles a GPU's kernels, so it does not count towards the pace.
                (began, timed_rows) = (Instant::now(), timed_rows - rows);
            }
            if position.step % loss_steps == 0 {
                self.collect_loss(engine, false)?;
            }
            self.job.progress.advance(rows as u64);
            let interrupted = self.job.progress.interrupted();
            let is_due = self.saved.elapsed().as_secs_f64() >= self.job.config.train.checkpoint_seconds;
            // A checkpoint at the end of an epoch must hold that epoch's validation.
            if (interrupted || is_due) && batches.peek().is_some() {
                self.collect_state(engine)?;
                self.save()?;
            }
        }
        self.collect_state(engine)?;
        self.stepping.add(timed_rows, began);
        Ok(())
    }

    fn diverged(&self, cause: &str) -> Error {
        let step = self.checkpoint.position.step;
        Error::Diverged(format!(
            "{cause} by step {step}; the last good checkpoint is kept; start a run with a lower train.learning_rate"
        ))
    }

    fn collect_loss(&mut self, engine: &mut dyn Engine, all: bool) -> Result<()> {
        self.checkpoint.position.nats += engine.loss(all)?;
        if self.checkpoint.position.nats.is_finite() { Ok(()) } else { Err(self.diverged("the loss is not finite")) }
    }

    fn collect_state(&mut self, engine: &mut dyn Engine) -> Result<()> {
        self.collect_loss(engine, true)?;
        self.checkpoint.state = engine.state()?;
        let verdict = self.model(&self.checkpoint.state.weights);
        verdict.map(drop).map_err(|error| self.diverged(&format!("training has diverged: {error}")))
    }

    fn model(&self, weights: &[f32]) -> std::result::Result<Model, mixtrain_runtime::Error> {
        Model::new(&self.spec, weights, Precision::F32, &self.checkpoint.provenance)
    }

    fn warmup_rows(&self) -> usize {
        8 * self.job.data.manifest().warmup_bytes
    }

    /// From each block's bits on the rows from `first` on.
    fn per_byte(&self, bits: Vec<f64>, first: usize) -> f64 {
        8.0 * bits.iter().sum::<f64>() / (bits.len() * (self.job.data.manifest().block_bits - first)) as f64
    }

    fn validate(&mut self) -> Result<()> {
        let (began, first) = (Instant::now(), self.warmup_rows());
        let mut scorer = self.job.device.scorer(&self.layout, &self.checkpoint.state.weights)?;
        let bits = |block: &Prepared| Ok(total_bits(&scorer(block)?[first..], &block.block.labels()[first..]));
        let bits: Vec<f64> = self.val.iter().map(bits).collect::<Result<_>>()?;
        let val_bpb = (!bits.is_empty()).then(|| self.per_byte(bits, first));
        self.scoring.add(self.val.len() * self.job.data.manifest().block_bits, began);

        let (seconds, Checkpoint { position, state, best, .. }) = (self.seconds(), &mut self.checkpoint);
        let entry = LogEntry {
            epoch: position.step as f64 / self.schedule.epoch_steps as f64,
            step: position.step,
            seconds,
            train_bpb: (position.rows > 0).then(|| 8.0 * position.nats / LN_2 / position.rows as f64),
            train_cmix_bpb: self.baselines[0],
            val_bpb,
            val_cmix_bpb: val_bpb.and(Some(self.baselines[1])),
            best: val_bpb.is_none()
                || position.log.iter().rfind(|old| old.best).is_none_or(|old| val_bpb < old.val_bpb),
        };
        if entry.best {
            best.clone_from(&state.weights);
        }
        match entry.val_saved_percent().zip(val_bpb) {
            Some((saved, bpb)) => {
                tracing::info!("epoch {:.2}: val {bpb:.6} bits per byte, {saved:+.3}% saved", entry.epoch)
            }
            None => tracing::info!("epoch {:.2}: no val blocks, so the latest weights are kept", entry.epoch),
        }
        (position.nats, position.rows) = (0.0, 0);
        position.log.push(entry);
        Ok(())
    }

    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.job.started.elapsed().as_secs_f64()
    }

    /// Saves the run, and then stops it if the user has asked for that.
    fn save(&mut self) -> Result<()> {
        self.checkpoint.position.seconds = self.seconds();
        self.checkpoint.save(&self.job.out.join(run::CHECKPOINT))?;
        self.publish()?;
        self.saved = Instant::now();
        let step = self.checkpoint.position.step;
        if self.job.progress.interrupted() && step < self.schedule.last_step {
            return Err(Error::Other(format!("interrupted and saved at step {step}; go on with --resume")));
        }
        Ok(())
    }

    /// Writes the files that follow from the checkpoint.
    pub fn publish(&self) -> Result<()> {
        let (log, path) = (&self.checkpoint.position.log, self.job.out.join(run::MODEL));
        if !log.is_empty() {
            replace(&path, self.model(&self.checkpoint.best).at(&path)?.to_bytes())?;
        }
        Ok(run::write_log(self.job.out, log)?)
    }

    pub fn outcome(&self) -> Outcome {
        let Position { step, rows_trained, seconds, ref log, .. } = self.checkpoint.position;
        let best = log.iter().rfind(|entry| entry.best).expect("the first validation is the best so far");
        Outcome {
            mode: self.spec.mode,
            device: self.job.device.name(),
            adapter: self.job.device.adapter(),
            parameters: self.layout.parameters(),
            steps: step,
            rows_trained,
            seconds,
            rows_per_second: rows_trained as f64 / seconds,
            seconds_to_first_step: self.first_step,
            step_rows_per_second: self.stepping.rate(),
            scoring_rows_per_second: self.scoring.rate(),
            best_epoch: best.epoch,
            val_bpb: best.val_bpb,
            val_cmix_bpb: best.val_cmix_bpb,
            val_saved_percent: best.val_saved_percent(),
        }
    }
}
