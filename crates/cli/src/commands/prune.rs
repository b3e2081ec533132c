//! `mixtrain prune`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::support::{Guard, replace};
use mixtrain::{PruneOptions, PruneStep};
use serde_json::json;

use crate::args::{Common, ConfigArgs, DeviceArgs};
use crate::output::{Output, cost_heading, count, percent, rate, table};
use crate::{report, terminal};

/// Remove experts step by step, training again after each, and write the config of those that stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain prune replace.toml --data blocks --keep 12 --out pruned")]
pub struct Args {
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

impl Args {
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
        let paragraphs = [
            table(
                ["dropped", "experts kept", &format!("val {}", cost_heading(pruned.has_text)), "saved"],
                pruned.steps.iter().map(row),
            ),
            format!("Kept: {}.\nConfig: {}\nPlot: {}", pruned.kept.join(", "), pruned.config, plot.display()),
        ];
        let mut keys = json!(pruned);
        keys["plot"] = json!(plot.to_string_lossy());
        Ok(Output::new(keys, paragraphs))
    }
}
