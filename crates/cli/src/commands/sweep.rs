//! `mixtrain sweep`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use mixtrain_data::DataSet;
use mixtrain_data::progress::Progress;
use mixtrain_train::config::Config;
use mixtrain_train::{Error, Job, Splits, train};
use serde::Serialize;
use serde_json::json;

use crate::args::{Assignment, DeviceArgs, assignment};
use crate::context::Context;
use crate::output::{Output, bpb, count, percent, table};
use crate::settings::ConfigArgs;
use crate::terminal::{self, Terminal};

const MAX_RUNS: usize = 10_000;

/// Train every combination of some config values, and rank them on val
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mixtrain sweep replace.toml --data blocks --grid model.width=32,48 features.words=true,false --seeds 3"
)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// A config key and the values to try
    #[arg(long, value_name = "KEY=V1,V2", required = true, num_args = 1.., value_parser = assignment)]
    grid: Vec<Assignment>,
    /// Runs of each combination, with seeds from train.seed up
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    seeds: u16,
    /// The folder of the runs; finished ones there are skipped [default: runs/<the config's name>-sweep]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Serialize)]
struct Run {
    run: String,
    seed: u64,
    skipped: bool,
    /// These are missing when the run diverged.
    val_bpb: Option<f64>,
    val_saved_percent: Option<f64>,
}

/// A combination's runs. Means are missing when one of them diverged.
#[derive(Serialize)]
struct Entry {
    name: String,
    settings: serde_json::Map<String, serde_json::Value>,
    mode: String,
    parameters: usize,
    val_bpb: Option<f64>,
    val_saved_percent: Option<f64>,
    /// The standard deviation over seeds.
    spread: Option<f64>,
    runs: Vec<Run>,
}

impl Entry {
    fn new(settings: &[Assignment], config: &Config, data: &DataSet, runs: Vec<Run>) -> Self {
        let seeds = runs.len() as f64;
        let mean = |of: &dyn Fn(&Run) -> Option<f64>| runs.iter().map(of).sum::<Option<f64>>().map(|sum| sum / seeds);
        let saved = mean(&|run| run.val_saved_percent);
        let variance = mean(&|run| Some((run.val_saved_percent? - saved?).powi(2))).filter(|_| seeds > 1.0);
        Self {
            name: name(settings),
            settings: settings.iter().map(|(key, value)| (key.clone(), json!(value))).collect(),
            mode: config.model.mode.to_string(),
            parameters: config.spec(data.manifest()).layout().parameters(),
            val_bpb: mean(&|run| run.val_bpb),
            val_saved_percent: saved,
            spread: variance.map(|variance| (variance * seeds / (seeds - 1.0)).sqrt()),
            runs,
        }
    }

    fn cells(&self) -> [String; 6] {
        let (cost, saved) =
            (self.val_bpb.map_or("diverged".into(), bpb), self.val_saved_percent.map_or("-".into(), percent));
        let spread = self.spread.map_or("-".into(), |spread| format!("{spread:.3}"));
        [self.name.clone(), self.mode.clone(), count(self.parameters), cost, saved, spread]
    }
}

fn name(settings: &[Assignment]) -> String {
    settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// A run's folder, which does not depend on the order of the grid's keys.
fn folder(out: &Path, settings: &[Assignment], seed: u64) -> PathBuf {
    let mut sorted = settings.to_vec();
    sorted.sort();
    out.join(name(&sorted).replace(|c: char| !c.is_alphanumeric() && !"=,._+-".contains(c), "_"))
        .join(format!("seed{seed}"))
}

impl Args {
    fn combinations(&self) -> Result<Vec<Vec<Assignment>>> {
        let mut combinations = vec![Vec::new()];
        for (at, (key, values)) in self.grid.iter().enumerate() {
            ensure!(
                self.grid[..at].iter().all(|(other, _)| other != key),
                "--grid names {key} twice; list its values once"
            );
            let runs = combinations.len() * values.split(',').count() * usize::from(self.seeds);
            ensure!(
                runs <= MAX_RUNS,
                "the sweep is over the limit of {MAX_RUNS} runs; shorten --grid or lower --seeds"
            );
            let extend = |earlier: Vec<Assignment>| {
                values.split(',').map(move |value| [&earlier[..], &[(key.clone(), value.trim().to_owned())]].concat())
            };
            combinations = combinations.into_iter().flat_map(extend).collect();
        }
        Ok(combinations)
    }

    pub fn run(&self, context: &Context) -> Result<Output> {
        let mut plans = Vec::new();
        for settings in self.combinations()? {
            let config = self.config.load(&settings)?;
            let data = self.config.open_data(&config)?;
            ensure!(
                !Splits::new(&data, &config.data)?.val.is_empty(),
                "a sweep ranks on val, but data.train leaves no val block; keep one"
            );
            plans.push((settings, config, data));
        }
        let (out, device, cache) = (
            self.out.clone().unwrap_or(self.config.default_out("-sweep")),
            context.device(&self.device)?,
            context.cache()?,
        );
        terminal::catch_interrupts()?;
        let mut entries = Vec::new();
        for (settings, config, data) in &plans {
            let fit = |offset: u16| -> Result<Run> {
                ensure!(!Terminal.interrupted(), "interrupted; the same command goes on from here");
                let mut config = config.clone();
                config.train.seed = config.train.seed.wrapping_add(offset.into());
                let out = folder(&out, settings, config.train.seed);
                tracing::info!("{}", out.display());
                let (device, cache, started) = (&device, &cache, Instant::now());
                let job = Job {
                    config: &config,
                    data,
                    out: &out,
                    resume: true,
                    init: None,
                    device,
                    cache,
                    progress: &Terminal,
                    started,
                };
                let outcome = match train(job) {
                    Err(error @ Error::Diverged(_)) => {
                        tracing::warn!("{error}");
                        None
                    }
                    outcome => Some(outcome?),
                };
                Ok(Run {
                    run: out.to_string_lossy().into(),
                    seed: config.train.seed,
                    skipped: outcome.as_ref().is_some_and(|outcome| outcome.seconds_to_first_step.is_none()),
                    val_bpb: outcome.as_ref().and_then(|outcome| outcome.val_bpb),
                    val_saved_percent: outcome.and_then(|outcome| outcome.val_saved_percent),
                })
            };
            entries.push(Entry::new(settings, config, data, (0..self.seeds).map(fit).collect::<Result<_>>()?));
        }
        let rank = |entry: &Entry| -entry.val_saved_percent.unwrap_or(f64::NEG_INFINITY);
        entries.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let skipped = entries.iter().flat_map(|entry| &entry.runs).filter(|run| run.skipped).count();
        let paragraphs = [
            table(["", "mode", "weights", "val bits/byte", "saved", "sd over seeds"], entries.iter().map(Entry::cells)),
            format!("Seeds: {}. Skipped {skipped} finished runs. The runs are in {}.", self.seeds, out.display()),
        ];
        Ok(Output::new(
            json!({"split": "val", "seeds": self.seeds, "skipped": skipped, "entries": entries}),
            paragraphs,
        ))
    }
}
