//! The benchmark: whether a device's engines agree with the CPU, and how fast they train.

mod rows;
mod subjects;
mod workload;

use std::time::Duration;

use mixtrain_cpu::Cpu;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::progress::Progress;
use mixtrain_support::{Result, ensure};
use mixtrain_train::config::Train;
use mixtrain_train::engine::Engine;
use mixtrain_train::trial::{Trial, TrialErrors, TrialResults};
use serde::Serialize;

use self::rows::{Case, USUAL_EXPERTS};
use self::subjects::Subject;
use self::workload::Workload;
use crate::config::Config;
use crate::context::Context;

/// The inputs of a mixer in cmix's first layer.
const WIDE_EXPERTS: usize = 590;
/// A card is also timed at the batch that a large data set gets, and at one in which the cost of a dispatch is small.
const LARGE_BATCH_ROWS: [usize; 2] = [1 << 16, 1 << 18];

/// The options of [`bench()`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BenchOptions {
    /// The models to measure, each with a name. With none, the shipped configs.
    pub configs: Vec<(String, Config)>,
    /// The experts that those models read, if not cmix's 24.
    pub experts: Option<usize>,
    /// Take fewer shapes, rows and steps. The checks are as strict, but the speeds are rough.
    pub quick: bool,
}

/// A model, and the engine that trains it. Fields have the names of JSON keys.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Setup {
    /// The model's name.
    pub config: String,
    /// `fused` or `burn`.
    pub engine: &'static str,
    /// The fused engine's kernels on an adapter: `fused` or `general`.
    pub kernel: Option<&'static str>,
    /// `f32`, `int16` or `f16`.
    pub products: &'static str,
}

/// An engine's loss, gradient and optimiser steps, compared with the CPU's in f32.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    #[serde(flatten)]
    pub setup: Setup,
    /// Whether it ran, and differs by no more than rounding.
    pub agrees: bool,
    /// By how much it differs, if it ran.
    #[serde(flatten)]
    pub errors: Option<TrialErrors>,
    /// Why it did not run.
    pub failure: Option<String>,
}

/// A part of a step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageTime {
    /// What it does.
    pub name: String,
    /// Its time in one step.
    pub seconds: f64,
}

/// The speed of some training steps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BenchRun {
    /// The model and the engine.
    #[serde(flatten)]
    pub setup: Setup,
    /// The model's weights.
    pub parameters: usize,
    /// The rows of a step.
    pub batch_rows: usize,
    /// Whether the device held a quarter of the rows, and not all.
    pub streamed: bool,
    /// The rows trained on in a second.
    pub rows_per_second: f64,
    /// The products' operations a second, as a share of what the device can do in the same precision.
    pub share_of_peak: Option<f64>,
    /// The parts of a step. A streamed run has none, since they are those of the resident one.
    pub stages: Vec<StageTime>,
}

/// What [`bench()`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Benchmark {
    /// `cpu` or `wgpu`.
    pub device: &'static str,
    /// The adapter's name, or the CPU's instruction set.
    pub adapter: String,
    /// The host's threads.
    pub threads: usize,
    /// Whether every check agrees.
    pub agrees: bool,
    /// A check for each model and engine.
    pub checks: Vec<Check>,
    /// How fast the host hands the first model's shuffled rows to a device that does nothing with them.
    pub feed_rows_per_second: f64,
    /// How fast the same threads copy as many bytes in order.
    pub memcpy_rows_per_second: f64,
    /// The runs of every engine that agrees.
    pub runs: Vec<BenchRun>,
}

fn cases(options: &BenchOptions) -> Result<Vec<Case>> {
    let experts = options.experts.unwrap_or(USUAL_EXPERTS);
    ensure!((1..=1023).contains(&experts), "a benchmark has from 1 to 1023 experts, beside the final mixer");
    if !options.configs.is_empty() {
        return options.configs.iter().map(|(name, config)| Case::new(name, config.clone(), experts)).collect();
    }
    let shipped = |name: &&str| Case::new(name, Config::shipped(name)?, experts);
    if options.quick {
        return ["replace", "cmix-lex"].iter().map(shipped).collect();
    }
    let names = ["replace", "cmix-lex", "enwik9", "residual", "dense", "linear"];
    names.iter().map(shipped).chain([Case::new("wide", Config::shipped("wide")?, WIDE_EXPERTS)]).collect()
}

/// Compares an engine's results in a trial with the CPU's.
fn check(config: &str, engine: &dyn Engine, trial: &Trial, expected: &TrialResults) -> Check {
    let name = engine.describe().engine.name();
    let mut setup = Setup { config: config.into(), engine: name, kernel: None, products: "f32" };
    let found =
        engine.trainer(trial.shape, trial.corpus, trial.whole_batch.len(), &trial.start).and_then(|mut trainer| {
            setup.kernel = trainer.kernel().map(|kernel| kernel.name);
            setup.products = trainer.products();
            trial.run(&mut *trainer)
        });
    let errors = found.as_ref().ok().map(|found| trial.errors(found, expected));
    let agrees = errors.is_some_and(|errors| errors.are_rounding(setup.products));
    Check { setup, agrees, errors, failure: found.err().map(|error| error.to_string()) }
}

/// A multiply and an add for each weight: forward, for its gradient and, above the first layer, for its input's.
fn operations_per_row(shape: &Shape) -> f64 {
    let weights = shape.matrices.iter().map(|matrix| (matrix.layer, (matrix.inputs + 1) * matrix.parts * matrix.units));
    weights.map(|(layer, weights)| if layer == 0 { 4 * weights } else { 6 * weights }).sum::<usize>() as f64
}

/// Times a subject with its rows resident, and then streamed if it keeps them in device memory.
fn time(setup: &Setup, subject: &dyn Subject, workload: &Workload, least_time: Duration) -> Result<Vec<BenchRun>> {
    let Workload { shape, corpus, schedule, .. } = workload;
    let peak = subject.peak(setup.products)?;
    let run = |streamed: bool, rows_per_second: f64, stages: Vec<(String, f64)>| BenchRun {
        setup: setup.clone(),
        parameters: shape.parameters(),
        batch_rows: schedule.batch * shape.sequence_rows,
        streamed,
        rows_per_second,
        share_of_peak: peak.map(|peak| rows_per_second * operations_per_row(shape) / peak),
        stages: stages.into_iter().map(|(name, seconds)| StageTime { name, seconds }).collect(),
    };
    let (rows_per_second, host_stages) = workload.time(subject, least_time)?;
    let mut runs = vec![run(false, rows_per_second, subject.stages(workload)?.unwrap_or(host_stages))];
    if let Some(engine) = subject.with_memory(workload::bytes(corpus) as u64 / 4) {
        runs.push(run(true, workload.time(&*engine, least_time)?.0, Vec::new()));
    }
    Ok(runs)
}

/// Checks the engines of the context's device against the CPU, and then times them, on rows that it makes up.
/// Every engine is measured, whatever the context's choice of engine, kernel and products.
pub fn bench(options: &BenchOptions, context: &Context) -> Result<Benchmark> {
    let cases = cases(options)?;
    // A full benchmark's rows outgrow a processor's cache.
    let rows = if options.quick { 1 << 16 } else { 1 << 22 };
    let most_batch_rows = if options.quick { 2048 } else { usize::MAX };
    let least_time = Duration::from_millis(if options.quick { 50 } else { 500 });
    let [usual, others] = subjects::open(context)?;
    let described = usual[0].describe();
    tracing::info!("device: {} ({})", described.device, described.adapter);
    let progress = context.reporter();
    // Scalar code shares the least with any engine under test.
    let reference = Cpu::exact(Isa::available().pop().expect("scalar code runs anywhere"));
    let mut checks = Vec::new();
    let mut feed = [0.0; 2];
    let mut runs = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        tracing::info!("checking and timing {}", case.name);
        // A report is the callback's only chance to ask for a stop.
        progress.advance(0);
        ensure!(!progress.interrupted(), "the benchmark was interrupted");
        let (_folder, spec, corpus) = case.prepare(context, rows)?;
        let shape = spec.shape();
        if index == 0 {
            feed = workload::feed(&corpus, least_time, |order, window| usual[0].feed_rate(&corpus, order, window))?;
        }
        let own_batch = case.settings.train.batch().min(most_batch_rows);
        let sequences = own_batch.div_ceil(shape.sequence_rows).min(corpus.sequences());
        let trial = Trial::new(&shape, &corpus, sequences, case.settings.train.precondition_every > 0);
        let expected = trial.run_on(&reference)?;
        for subject in usual.iter().chain(others.iter().filter(|_| index == 0)) {
            let check = check(&case.name, &**subject, &trial, &expected);
            let is_timed = |&rows: &usize| subject.is_card() && !options.quick && own_batch < rows;
            let batches = [own_batch].into_iter().chain(LARGE_BATCH_ROWS.into_iter().filter(is_timed));
            for batch_rows in batches.filter(|_| check.agrees) {
                let workload = Workload::new(
                    &shape,
                    spec.weight_bits,
                    &corpus,
                    &Train { batch_rows: Some(batch_rows), ..case.settings.train.clone() },
                );
                runs.extend(time(&check.setup, &**subject, &workload, least_time)?);
            }
            checks.push(check);
        }
    }
    Ok(Benchmark {
        device: described.device.name(),
        adapter: described.adapter,
        threads: rayon::current_num_threads(),
        agrees: checks.iter().all(|check| check.agrees),
        checks,
        feed_rows_per_second: feed[0],
        memcpy_rows_per_second: feed[1],
        runs,
    })
}

#[cfg(test)]
mod tests {
    use mixtrain_train::engine::{BoxedTrainer, Description, Scorer, State};
    use mixtrain_train::prepared::Corpus;

    use super::*;

    /// The CPU, with weights that are off by a factor. With a factor of zero it refuses to start.
    struct Flawed(f32);

    impl Engine for Flawed {
        fn describe(&self) -> Description {
            Cpu::exact(Isa::best()).describe()
        }

        fn trainer<'a>(
            &self,
            shape: &Shape,
            corpus: &'a Corpus,
            size: usize,
            state: &State,
        ) -> Result<BoxedTrainer<'a>> {
            ensure!(self.0 != 0.0, "the driver refused");
            let weights = state.weights.iter().map(|weight| self.0 * weight).collect();
            Cpu::exact(Isa::best()).trainer(shape, corpus, size, &State { weights, ..state.clone() })
        }

        fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
            Cpu::exact(Isa::best()).scorer(shape, weights)
        }
    }

    #[test]
    fn an_engine_that_is_wrong_or_does_not_run_fails_its_check() {
        let case = Case::new("dense", Config::shipped("dense").unwrap(), 3).unwrap();
        let (_folder, spec, corpus) = case.prepare(&Context::default(), 4096).unwrap();
        let shape = spec.shape();
        let trial = Trial::new(&shape, &corpus, 8, true);
        let expected = trial.run_on(&Cpu::exact(Isa::best())).unwrap();
        let [sound, wrong, refused] = [1.0, 1.01, 0.0].map(|factor| check("dense", &Flawed(factor), &trial, &expected));
        assert!(sound.agrees && !wrong.agrees && !refused.agrees);
        assert!(wrong.errors.is_some() && refused.failure.unwrap().contains("the driver refused"));
    }
}
