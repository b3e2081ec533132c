//! `mixtrain bench`.

use std::path::Path;

use anyhow::Result;
use mixtrain::{BenchOptions, BenchRun, Benchmark, Check, Config, Device, Setup};

use crate::args::Common;
use crate::output::{Output, count, table};
use crate::terminal;

/// Check a device's engines against the CPU, and measure how fast they train; needs no data
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mixtrain bench --device gpu\n  mixtrain bench mine.toml --experts 39")]
pub struct Args {
    /// Config files, or the names of shipped configs [default: the shipped shapes, and a wide model]
    configs: Vec<String>,
    /// The experts that the models read [default: 24, as in cmix]
    #[arg(long, value_name = "N")]
    experts: Option<usize>,
    /// Take two shapes and a few steps: short enough for a software adapter, but the speeds are rough
    #[arg(long)]
    quick: bool,
    /// What to measure: auto (a GPU if there is one), gpu, gpu:N as `devices` lists it, wgpu (any adapter) or cpu
    #[arg(long, default_value = "auto")]
    device: Device,
}

fn read_config(name: &String) -> Result<(String, Config)> {
    let shipped = Config::shipped(name).ok().filter(|_| !Path::new(name).is_file());
    Ok((name.clone(), shipped.map_or_else(|| Config::read(name), Ok)?))
}

fn label(Setup { config, engine, kernel, products, .. }: &Setup) -> String {
    format!("{config}, {}, {products}", kernel.unwrap_or(engine))
}

fn checks_table(checks: &[Check]) -> String {
    let row = |check: &Check| {
        let errors = check.errors.map(|errors| [errors.loss_error, errors.gradient_error, errors.step_error]);
        let [loss, gradient, step] =
            errors.map(|errors| errors.map(|error| format!("{error:.1e}"))).unwrap_or_default();
        [label(&check.setup), loss, gradient, step, if check.agrees { "yes" } else { "NO" }.into()]
    };
    table(["error against the CPU", "loss", "gradient", "optimiser", "agrees"], checks.iter().map(row))
}

/// A resident run shares its row with the streamed one that follows it.
fn runs_table(runs: &[BenchRun]) -> String {
    let rate = |run: &BenchRun| format!("{:.3}", run.rows_per_second / 1e6);
    let row = |runs: &[BenchRun]| {
        let resident = &runs[0];
        let share = resident.share_of_peak.map(|share| format!("{:.1}%", 100.0 * share));
        let sizes = [resident.parameters, resident.batch_rows].map(count);
        let figures = [Some(rate(resident)), runs.get(1).map(rate), share].map(|figure| figure.unwrap_or("-".into()));
        [label(&resident.setup)].into_iter().chain(sizes).chain(figures).collect::<Vec<_>>()
    };
    let header = ["M rows/s", "weights", "rows a step", "resident", "streamed", "of the peak"];
    table(header, runs.chunk_by(|_, next| next.streamed).map(row))
}

/// The stages of one setup, with a column for each batch.
fn stages_table(runs: &[BenchRun]) -> String {
    let runs: Vec<&BenchRun> = runs.iter().filter(|run| !run.streamed).collect();
    let title = format!("{}: microseconds at", label(&runs[0].setup));
    let header: Vec<String> = runs.iter().map(|run| format!("{} rows", count(run.batch_rows))).collect();
    let row = |stage: usize| {
        let times = runs.iter().map(|run| count((1e6 * run.stages[stage].seconds).round() as u64));
        [runs[0].stages[stage].name.clone()].into_iter().chain(times).collect::<Vec<_>>()
    };
    table([&title].into_iter().chain(&header).map(String::as_str), (0..runs[0].stages.len()).map(row))
}

fn failure(checks: &[Check]) -> Option<String> {
    let describe = |check: &Check| match &check.failure {
        Some(failure) => format!("{} did not run: {failure}", label(&check.setup)),
        None => format!("{} disagrees with the CPU", label(&check.setup)),
    };
    let faults: Vec<String> = checks.iter().filter(|check| !check.agrees).map(describe).collect();
    (!faults.is_empty()).then(|| faults.join("; "))
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let mut options = BenchOptions::default();
        options.configs = self.configs.iter().map(read_config).collect::<Result<_>>()?;
        options.experts = self.experts;
        options.quick = self.quick;
        let mut context = common.context();
        context.device = self.device;
        terminal::catch_interrupts()?;
        let found = mixtrain::bench(&options, &context)?;
        let Benchmark { adapter, threads, checks, runs, feed_rows_per_second: feed, .. } = &found;
        let summary = format!(
            "mixtrain {} on {adapter}.\nThe host's {threads} threads feed {:.1} M rows/s, which is {:.0}% of memcpy.",
            env!("CARGO_PKG_VERSION"),
            feed / 1e6,
            100.0 * feed / found.memcpy_rows_per_second
        );
        let stages = runs.chunk_by(|run, next| run.setup == next.setup).map(stages_table);
        let paragraphs = stages.chain([checks_table(checks), runs_table(runs), summary]);
        Ok(Output::new(&found, paragraphs).failing(failure(checks)))
    }
}
