//! `mixtrain sweep`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use mixtrain::{
    By, Combination, Config, Device, Pricing, Rank, Ranking, SweepOptions, TraceOptions, is_model, is_trace,
};

use crate::args::{Assignment, Common, ConfigArgs, EngineArgs, assignment, named, scope};
use crate::notes::{PRICE_HEADER, labelled, price_cells};
use crate::output::{Output, cost_heading, count, percent, rate, signed_count, table};
use crate::slurm::SlurmArgs;
use crate::terminal;

/// Train every combination of some config values, and rank them on val
///
/// Given a trained model in place of a config, it ranks values of the keys that change no stored weight, with no
/// training. Given a trace and a config of online mixers alone, it ranks their rates, schedules and selectors.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    mixtrain sweep replace.toml --data blocks --grid model.width=32,48 features.words=true,false --seeds 3\n  \
    mixtrain sweep runs/first --grid adapt.rate=0,3e-5,1e-4\n  \
    mixtrain sweep mixers.toml --data inputs.trace --layout inputs.toml --grid online_before.last_rate=1e-3,2e-3,4e-3")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// A config key and the values to try
    #[arg(long, value_name = "KEY=V1,V2", num_args = 1.., value_parser = assignment)]
    grid: Vec<Assignment>,
    /// Runs of each combination, with seeds from train.seed up
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    seeds: u16,
    /// The folder of the runs; finished ones there are skipped [default: runs/<the config's name>-sweep]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Make only the Ith of every N runs, with I from 1; shards may run at once on one --out
    #[arg(long, value_name = "I/N", value_parser = shard, conflicts_with = "slurm")]
    shard: Option<(usize, usize)>,
    /// Where the runs go, one on each at a time: auto, gpu, wgpu, cpu, or cards such as gpu:0,gpu:1
    #[arg(long, default_value = "auto", value_delimiter = ',')]
    device: Vec<Device>,
    /// What counts: the percent saved, or the bytes saved on the whole stream less twice the packed weights and code
    #[arg(long, default_value = "saved", ignore_case = true, value_parser = named::<By>(&["saved", "net"]))]
    rank: By,
    /// Rank the models that take more microseconds than this for a bit after all others
    #[arg(long, value_name = "MICROSECONDS", value_parser = microseconds)]
    max_time: Option<f64>,
    #[command(flatten)]
    pricing: Pricing,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    trace: TraceOptions,
    #[command(flatten)]
    slurm: SlurmArgs,
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let pair = text.split_once('/').and_then(|(share, all)| share.trim().parse().ok().zip(all.trim().parse().ok()));
    pair.filter(|(share, all)| (1..=*all).contains(share)).ok_or("write it as I/N with I from 1 to N, such as 1/4")
}

fn microseconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|time: &f64| *time > 0.0 && time.is_finite()).ok_or("write a number above 0, such as 1.5")
}

/// The values between the commas that no bracket or quote encloses.
fn values(list: &str) -> Vec<String> {
    let mut depth = 0;
    let mut is_quoted = false;
    let ends_value = |c: char| {
        is_quoted ^= c == '"';
        depth += if is_quoted { 0 } else { i32::from("[{".contains(c)) - i32::from("]}".contains(c)) };
        c == ',' && depth == 0 && !is_quoted
    };
    list.split(ends_value).map(|value| value.trim().to_owned()).collect()
}

fn describe(ranking: &Ranking, note: String) -> Output {
    let shows_net = ranking.prize || ranking.rank.by == By::Net;
    let cells = |entry: &Combination| {
        let cost = entry.val_bpb.map_or("diverged".into(), |cost| rate(cost, ranking.has_text).to_string());
        let saved = entry.val_saved_percent.map_or("-".into(), percent);
        let spread = entry.spread.map(|spread| format!("{spread:.3}"));
        let spread = entry.saved_percent_in_last_quarter.map(percent).or(spread).unwrap_or("-".into());
        let name = labelled(&entry.name, entry.in_sample) + if entry.too_slow { " (too slow)" } else { "" };
        let net = shows_net.then(|| entry.net_bytes.map(signed_count).unwrap_or_default());
        let scores = [name, entry.mode.to_string(), count(entry.parameters), cost, saved, spread];
        Vec::from_iter(scores.into_iter().chain(price_cells(entry.price.as_ref())).chain(net))
    };
    let split = if ranking.split == "val" { "val" } else { "in-sample" };
    let cost = format!("{split} {}", cost_heading(ranking.has_text));
    // A sweep that trains nothing has no seeds, and shows the last quarter in their place.
    let has_quarters = ranking.entries.iter().any(|entry| entry.saved_percent_in_last_quarter.is_some());
    let header = ["", "mode", "weights", &cost, "saved", if has_quarters { "last quarter" } else { "sd over seeds" }];
    let header = header.into_iter().chain(PRICE_HEADER).chain(shows_net.then_some("net bytes"));
    let is_none_in_time = ranking.entries.first().is_some_and(|best| best.too_slow);
    let verdict = if is_none_in_time { "No model is within --max-time." } else { "" };
    Output::new(ranking, [table(header, ranking.entries.iter().map(cells)), verdict.into(), note])
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let grid = self.grid.iter().map(|(key, list)| (key.clone(), values(list))).collect::<Vec<_>>();
        let ConfigArgs { config, data, val_data, set } = &self.config;
        let context = self.engine.context(common);
        let mut rank = Rank::default();
        rank.by = self.rank;
        rank.max_ns_per_bit = self.max_time.map(|microseconds| 1e3 * microseconds);
        let is_model = is_model(config)?;
        if is_model || data.first().is_some_and(|path| is_trace(path)) {
            ensure!(
                val_data.is_empty() && self.seeds == 1 && self.shard.is_none() && !self.slurm.is_requested(),
                "a sweep of a trained model, or along a trace, takes no --val-data, --seeds, --shard or --slurm"
            );
            let mut scope = scope(data, &self.trace, set);
            scope.pricing = self.pricing.clone();
            let ranking = match is_model {
                true => mixtrain::sweep_model_by(config, &grid, &scope, rank, &context)?,
                false => mixtrain::sweep_mixers(&Config::read(config)?, &grid, &scope, rank, &context)?,
            };
            return Ok(describe(&ranking, "Nothing was trained.".into()));
        }
        let has_no_trace = self.trace.is_empty();
        ensure!(has_no_trace, "a config trains on blocks; give --layout, --second and --text to `mixtrain pack`");
        let mut options = SweepOptions::new(self.out.clone().unwrap_or(self.config.default_out("-sweep")));
        options.grid = grid;
        options.seeds = self.seeds.into();
        options.shard = self.shard;
        options.devices = self.device.clone();
        options.rank = rank;
        options.pricing = self.pricing.clone();
        let config = self.config.load()?;
        if self.slurm.is_requested() {
            let words: Vec<OsString> = std::env::args_os().skip(1).collect();
            return self.slurm.submit(options.count_runs(&config)?, common.threads, &words);
        }
        terminal::catch_interrupts()?;
        let ranking = mixtrain::sweep(&config, &options, &context)?;
        let out = options.out.display();
        let mut note =
            format!("Seeds: {}. Skipped {} finished runs. The runs are in {out}.", self.seeds, ranking.skipped);
        if let Some((shard, all)) = self.shard {
            note += &format!("\nThis is shard {shard} of {all}; without --shard, the same command ranks all.");
        }
        Ok(describe(&ranking, note))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_is_one_value() {
        let found = super::values(r#"["dense:8", "dense:4"], [], "a,]", 3"#);
        assert_eq!(found, [r#"["dense:8", "dense:4"]"#, "[]", r#""a,]""#, "3"]);
    }
}
