//! The commands that fit one config: `train`, and `prune`, which fits it again with fewer and fewer experts.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::support::{Guard, replace};
use mixtrain::{Device, Outcome, PruneOptions, PruneStep, SetScore, TrainOptions, Training};
use serde_json::json;

use crate::args::{Common, ConfigArgs, DeviceArgs, EngineArgs};
use crate::notes::unproved_note;
use crate::output::{Output, cost_heading, count, percent, rate, table};
use crate::{report, terminal};

/// Fit a mixer on the train blocks, and keep the weights that do best on val
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain train replace.toml --data blocks --out runs/first --set train.epochs=4")]
pub struct Train {
    #[command(flatten)]
    config: ConfigArgs,
    /// The run folder [default: runs/<the config's name>]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Go on with the run in that folder
    #[arg(long)]
    resume: bool,
    /// Start from the weights of a run, a model file, or cmix-lex
    #[arg(long, value_name = "MODEL")]
    init: Option<PathBuf>,
    /// Where it trains: auto (a GPU if there is one), gpu, gpu:N as `devices` lists it, wgpu (any adapter) or cpu.
    /// Regions train at once on a list such as gpu:0,gpu:1
    #[arg(long, default_value = "auto", value_delimiter = ',')]
    device: Vec<Device>,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Train {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let mut options = TrainOptions::new(self.out.clone().unwrap_or(self.config.default_out("")));
        options.resume = self.resume;
        options.init = self.init.clone();
        options.devices.clone_from(&self.device);
        terminal::catch_interrupts()?;
        let found = mixtrain::train(&self.config.load()?, &options, &self.engine.context(common))?;
        let Training { run, baseline, outcome: outcome @ Outcome { mode, seconds, best_epoch, .. }, .. } = &found;
        let weights = count(outcome.parameters);
        let rows = count(outcome.rows_trained);
        let speed = outcome.rows_per_second / 1e6;
        let cost = |bpb: f64| rate(bpb, found.has_text);
        let split = if outcome.in_sample { "in-sample, on blocks with text that it trained on" } else { "on val" };
        let verdict = match (outcome.val_bpb.map(cost), outcome.val_cmix_bpb.map(cost), outcome.val_saved_percent) {
            (Some(own), Some(other), Some(saved)) => format!(
                "Best {split}, at epoch {best_epoch:.2}: {own:#} against {other} for {baseline}, {} saved.",
                percent(saved)
            ),
            _ => "There are no val blocks, so the last weights are kept.".into(),
        };
        let frozen =
            outcome.val_frozen_bpb.map(|bpb| format!(" It learns as it goes; frozen, it costs {}.", cost(bpb)));
        let text = format!(
            "Trained {weights} weights in {mode} mode on {rows} rows in {seconds:.1} s ({speed:.2} M rows/s).\n\
             {verdict}{}\nThe run is in {run}.",
            frozen.unwrap_or_default()
        );
        let row = |set: &SetScore| {
            let [own, other] = [set.val_bpb, set.val_cmix_bpb].map(|bpb| cost(bpb).to_string());
            [set.data.clone(), own, other, percent(set.val_saved_percent)]
        };
        let header = [if outcome.in_sample { "in-sample" } else { "val of" }, "model", baseline, "saved"];
        let sets = (outcome.sets.len() > 1).then(|| table(header, outcome.sets.iter().map(row)));
        Ok(Output::new(&found, [text, sets.unwrap_or_default(), unproved_note(found.proof).unwrap_or_default()]))
    }
}

/// Remove experts step by step, training again after each, and write the config of those that stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain prune replace.toml --data blocks --keep 12 --out pruned")]
pub struct Prune {
    #[command(flatten)]
    config: ConfigArgs,
    /// How many experts stay
    #[arg(long, value_name = "N")]
    keep: usize,
    /// The folder of the runs, the plot and the config; finished runs are kept [default: runs/<the config's name>-prune]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Prune {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let options = PruneOptions::new(self.out.clone().unwrap_or(self.config.default_out("-prune")), self.keep);
        let plot = options.out.join("pruning.svg");
        Guard::new([&self.config.config]).check_output(&plot, &report::PLOT)?;
        terminal::catch_interrupts()?;
        let pruned = mixtrain::prune(&self.config.load()?, &options, &self.device.context(common))?;
        replace(&plot, report::pruning(&pruned)?)?;
        let row = |step: &PruneStep| {
            let cost = rate(step.val_bpb, pruned.has_text).to_string();
            [step.dropped.join(", "), count(step.experts), cost, percent(step.val_saved_percent)]
        };
        let heading = format!("val {}", cost_heading(pruned.has_text));
        let paragraphs = [
            table(["dropped", "experts kept", &heading, "saved"], pruned.steps.iter().map(row)),
            format!("Kept: {}.\nConfig: {}\nPlot: {}", pruned.kept.join(", "), pruned.config, plot.display()),
        ];
        let mut keys = json!(pruned);
        keys["plot"] = json!(plot.to_string_lossy());
        Ok(Output::new(keys, paragraphs))
    }
}
