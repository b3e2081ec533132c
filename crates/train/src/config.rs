//! A run's settings, their defaults and their limits.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use mixtrain_data::manifest::Manifest;
use mixtrain_runtime::features::Groups;
use mixtrain_runtime::layout::SEQUENCE_ROWS;
use mixtrain_runtime::spec::{Body, Mode, Spec};
use serde::{Deserialize, Serialize};

/// A whole config. `docs/training.md` describes each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Config {
    pub data: Data,
    pub model: Model,
    pub features: Groups,
    pub train: Train,
}

/// Which blocks to use, and for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Data {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    pub train: Vec<String>,
    pub val: Vec<String>,
    pub test: Vec<String>,
    pub train_fraction: f64,
}

impl Default for Data {
    fn default() -> Self {
        Self { path: None, train: Vec::new(), val: Vec::new(), test: Vec::new(), train_fraction: 1.0 }
    }
}

/// The model's kind and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Model {
    pub mode: Mode,
    pub body: Body,
    pub width: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_bytes: Option<usize>,
}

impl Default for Model {
    fn default() -> Self {
        Self { mode: Mode::Replace, body: Body::Recurrent, width: 48, reset_bytes: None }
    }
}

/// How the weights are fitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Train {
    pub epochs: usize,
    pub batch_rows: usize,
    pub seed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<usize>,
    pub learning_rate: f64,
    pub warmup: f64,
    pub weight_decay: f64,
    pub dropout: f64,
    pub clip: f64,
    pub precondition_every: usize,
    pub checkpoint_seconds: f64,
}

impl Default for Train {
    fn default() -> Self {
        Self {
            epochs: 6,
            batch_rows: 8192,
            seed: 0,
            max_steps: None,
            learning_rate: 6e-3,
            warmup: 0.03,
            weight_decay: 0.2,
            dropout: 0.1,
            clip: 1.0,
            precondition_every: 20,
            checkpoint_seconds: 180.0,
        }
    }
}

fn within<T: PartialOrd + Display>(key: &str, value: T, limits: RangeInclusive<T>) -> Result<(), String> {
    if limits.contains(&value) {
        return Ok(());
    }
    Err(format!("{key} is {value}, outside the limits of {} to {}; correct it", limits.start(), limits.end()))
}

impl Config {
    /// Names the first key that is out of bounds.
    pub fn check(&self) -> Result<(), String> {
        let Self { data, model, features, train } = self;
        within("data.train_fraction", data.train_fraction, 1e-4..=1.0)?;
        within("model.width", model.width, usize::from(model.body != Body::Linear)..=Spec::MAX_WIDTH)?;
        within("model.reset_bytes", model.reset_bytes.unwrap_or(1), 1..=Spec::MAX_PERIOD)?;
        features.features().check().map_err(|problem| format!("features.{problem}; correct it"))?;
        within("train.epochs", train.epochs, 1..=1_000_000)?;
        within("train.batch_rows", train.batch_rows, 1..=1 << 24)?;
        within("train.max_steps", train.max_steps.unwrap_or(0), 0..=1 << 50)?;
        within("train.learning_rate", train.learning_rate, 0.0..=1e30)?;
        within("train.warmup", train.warmup, 0.0..=0.9)?;
        within("train.weight_decay", train.weight_decay, 0.0..=100.0)?;
        within("train.dropout", train.dropout, 0.0..=0.9)?;
        within("train.clip", train.clip, 1e-6..=1e6)?;
        within("train.checkpoint_seconds", train.checkpoint_seconds, 0.0..=1e6)
    }

    /// The model that this config describes for a data set.
    pub fn spec(&self, manifest: &Manifest) -> Spec {
        let Model { mode, body, width, reset_bytes } = self.model;
        Spec {
            mode,
            body,
            width: if body == Body::Linear { 0 } else { width },
            columns: manifest.columns(),
            features: self.features.features(),
            reset_bytes: reset_bytes.unwrap_or(manifest.block_bytes).next_multiple_of(SEQUENCE_ROWS / 8),
            prime_bytes: manifest.ctx_bytes,
        }
    }

    /// Each key whose value would give other weights than `old` does, with both values.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let [new, old] = [self, old].map(|config| serde_json::json!(config));
        let keys = [&new, &old]
            .into_iter()
            .flat_map(|config| config.as_object().into_iter().flatten())
            .flat_map(|(table, keys)| keys.as_object().into_iter().flatten().map(move |(key, _)| (table, key)));
        let changed = |(table, key): (&String, &String)| {
            let (was, is) = (&old[table][key], &new[table][key]);
            let matters = was != is && !["path", "checkpoint_seconds"].contains(&key.as_str());
            matters.then(|| format!("{table}.{key} was {was} and is now {is}"))
        };
        keys.collect::<std::collections::BTreeSet<_>>().into_iter().filter_map(changed).collect()
    }
}
