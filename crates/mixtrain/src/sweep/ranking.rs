//! A sweep's result.

use mixtrain_runtime::spec::Mode;
use mixtrain_score::projection::Price;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::grid::{Assignment, name};

/// What a sweep ranks by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum By {
    /// The percent saved.
    #[default]
    Saved,
    /// The bytes saved on the whole stream, less twice the packed weights and code.
    Net,
}

/// How a sweep orders its combinations.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Rank {
    /// The figure that decides the order.
    pub by: By,
    /// Combinations that take longer than this for a bit come after all others.
    pub max_ns_per_bit: Option<f64>,
}

/// One seed of one combination.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SweepRun {
    /// Its run folder, or the model that was scored.
    pub run: String,
    /// Its seed.
    pub seed: u64,
    /// Whether it had been trained already.
    pub skipped: bool,
    /// Its cost on `val`; missing if it diverged.
    pub val_bpb: Option<f64>,
    /// The percent that it saves there.
    pub val_saved_percent: Option<f64>,
}

/// A combination's runs. Means are missing when one of them diverged.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Combination {
    /// Its settings, as `KEY=VALUE` between commas.
    pub name: String,
    /// The text of each key's value.
    pub settings: Map<String, Value>,
    /// Whether its model replaces the final mixer or corrects it.
    pub mode: Mode,
    /// The number of weights in its model.
    pub parameters: usize,
    /// The mean cost on `val`.
    pub val_bpb: Option<f64>,
    /// The mean percent saved there.
    pub val_saved_percent: Option<f64>,
    /// The percent saved in the stream's last quarter, in a sweep that trains nothing.
    pub saved_percent_in_last_quarter: Option<f64>,
    /// The standard deviation of the percent saved, over seeds.
    pub spread: Option<f64>,
    /// The packed size and the time of its first seed's model.
    pub price: Option<Price>,
    /// The mean bytes saved on the whole stream, less twice that size. It needs the whole stream's cost.
    pub net_bytes: Option<f64>,
    /// Whether its model's time for a bit is over the limit.
    pub too_slow: bool,
    /// Whether its model was fitted on the rows that it is scored on.
    pub in_sample: bool,
    /// Each seed's run.
    pub runs: Vec<SweepRun>,
}

impl Combination {
    pub(super) fn new(settings: &[Assignment], mode: Mode, parameters: usize, runs: Vec<SweepRun>) -> Self {
        let seeds = runs.len() as f64;
        let mean =
            |of: &dyn Fn(&SweepRun) -> Option<f64>| runs.iter().map(of).sum::<Option<f64>>().map(|sum| sum / seeds);
        let saved = mean(&|run| run.val_saved_percent);
        let variance = mean(&|run| Some((run.val_saved_percent? - saved?).powi(2))).filter(|_| seeds > 1.0);
        Self {
            name: name(settings),
            settings: settings.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect(),
            mode,
            parameters,
            val_bpb: mean(&|run| run.val_bpb),
            val_saved_percent: saved,
            spread: variance.map(|variance| (variance * seeds / (seeds - 1.0)).sqrt()),
            runs,
            ..Self::default()
        }
    }
}

/// What a sweep found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// `val`, or `train` where every combination is an in-sample fit.
    pub split: &'static str,
    /// The order of the combinations.
    pub rank: Rank,
    /// Whether weights and code count twice for this compressor, as in the Hutter Prize.
    pub prize: bool,
    /// Runs of each combination.
    pub seeds: usize,
    /// Runs that had been trained already.
    pub skipped: usize,
    /// Whether the streams have text. If not, each `bpb` is the cost of eight rows.
    pub has_text: bool,
    /// The combinations, the best first. A shard has only its own runs.
    pub entries: Vec<Combination>,
}

impl Ranking {
    pub(super) fn new(mut entries: Vec<Combination>, rank: Rank, seeds: usize, prize: bool, has_text: bool) -> Self {
        for entry in &mut entries {
            let time = entry.price.as_ref().map_or(f64::INFINITY, |price| price.ns_per_bit);
            entry.too_slow = entry.val_bpb.is_some() && rank.max_ns_per_bit.is_some_and(|limit| time > limit);
        }
        let merit = |entry: &Combination| match rank.by {
            By::Saved => entry.val_saved_percent.unwrap_or(f64::NEG_INFINITY),
            By::Net => entry.net_bytes.unwrap_or(f64::NEG_INFINITY),
        };
        let class = |entry: &Combination| (entry.val_bpb.is_none(), entry.too_slow);
        entries.sort_by(|a, b| class(a).cmp(&class(b)).then(merit(b).total_cmp(&merit(a))));
        let skipped = entries.iter().flat_map(|entry| &entry.runs).filter(|run| run.skipped).count();
        let split = if !entries.is_empty() && entries.iter().all(|entry| entry.in_sample) { "train" } else { "val" };
        Self { split, rank, prize, seeds, skipped, has_text, entries }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_over_the_time_limit_comes_last_whatever_it_saves() {
        let entry = |(name, saved, ns_per_bit): (&str, f64, f64)| Combination {
            name: name.into(),
            val_bpb: Some(2.0),
            val_saved_percent: Some(saved),
            price: Some(Price::new(0, 0, ns_per_bit, None)),
            ..Combination::new(&[], Mode::Replace, 0, Vec::new())
        };
        let entries = [("slow", 3.0, 900.0), ("poor", 1.0, 100.0), ("good", 2.0, 500.0)].map(entry);
        let ranking = Ranking::new(entries.into(), Rank { by: By::Saved, max_ns_per_bit: Some(500.0) }, 1, false, true);
        let found = ranking.entries.iter().map(|entry| (entry.name.as_str(), entry.too_slow));
        assert_eq!(Vec::from_iter(found), [("good", false), ("poor", false), ("slow", true)]);
    }
}
