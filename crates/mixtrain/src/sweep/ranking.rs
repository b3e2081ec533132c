//! A sweep's result.

use mixtrain_runtime::spec::Mode;
use serde::Serialize;
use serde_json::{Map, Value};

use super::grid::{Assignment, name};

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
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Combination {
    /// Its settings, as `KEY=VALUE` between commas.
    pub name: String,
    /// The text of each key's value.
    pub settings: Map<String, Value>,
    /// Whether its model replaces the final mixer or corrects it.
    pub mode: Mode,
    /// That model's weights.
    pub parameters: usize,
    /// The mean cost on `val`.
    pub val_bpb: Option<f64>,
    /// The mean percent saved there.
    pub val_saved_percent: Option<f64>,
    /// Its standard deviation over seeds.
    pub spread: Option<f64>,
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
        }
    }
}

/// What a sweep found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// Always `val`.
    pub split: &'static str,
    /// Runs of each combination.
    pub seeds: usize,
    /// Runs that had been trained already.
    pub skipped: usize,
    /// Whether the rows are all the bits of a text. If not, each cost in bits per byte is that of eight rows.
    pub has_text: bool,
    /// The combinations, the best first. A shard has only its own runs.
    pub entries: Vec<Combination>,
}

impl Ranking {
    pub(super) fn new(mut entries: Vec<Combination>, seeds: usize, has_text: bool) -> Self {
        let rank = |entry: &Combination| -entry.val_saved_percent.unwrap_or(f64::NEG_INFINITY);
        entries.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let skipped = entries.iter().flat_map(|entry| &entry.runs).filter(|run| run.skipped).count();
        Self { split: "val", seeds, skipped, has_text, entries }
    }
}
