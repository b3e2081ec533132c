//! `mixtrain train`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_train::{Job, Outcome, train};
use serde_json::json;

use crate::args::DeviceArgs;
use crate::context::Context;
use crate::output::{Output, bpb, count, merged, percent};
use crate::settings::ConfigArgs;
use crate::terminal::{self, Terminal};

/// Fit a mixer on the train blocks, and keep the weights that do best on val
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain train replace.toml --data blocks --out runs/first --set train.epochs=4")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The run folder [default: runs/<the config's name>]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Go on with the run in that folder
    #[arg(long)]
    resume: bool,
    /// Start from the weights of a run or a model file
    #[arg(long, value_name = "MODEL")]
    init: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(&self, context: &Context) -> Result<Output> {
        let config = self.config.load(&[])?;
        let (data, out) = (self.config.open_data(&config)?, self.out.clone().unwrap_or(self.config.default_out("")));
        terminal::catch_interrupts()?;
        let outcome = train(Job {
            config: &config,
            data: &data,
            out: &out,
            resume: self.resume,
            init: self.init.as_deref(),
            device: &context.device(&self.device)?,
            cache: &context.cache()?,
            progress: &Terminal,
            started: context.started,
        })?;
        let (Outcome { mode, seconds, best_epoch, .. }, baseline) = (&outcome, data.manifest().baseline());
        let (weights, rows, rate) =
            (count(outcome.parameters), count(outcome.rows_trained), outcome.rows_per_second / 1e6);
        let verdict = match (outcome.val_bpb, outcome.val_cmix_bpb, outcome.val_saved_percent) {
            (Some(own), Some(other), Some(saved)) => format!(
                "Best on val, at epoch {best_epoch:.2}: {} bits per byte against {} for {baseline}, {} saved.",
                bpb(own),
                bpb(other),
                percent(saved)
            ),
            _ => "There are no val blocks, so the last weights are kept.".into(),
        };
        let text = format!(
            "Trained {weights} weights in {mode} mode on {rows} rows in {seconds:.1} s ({rate:.2} M rows/s).\n\
             {verdict}\nThe run is in {}.",
            out.display()
        );
        Ok(Output::new(merged(&outcome, json!({"run": out.to_string_lossy(), "baseline": baseline})), [text]))
    }
}
