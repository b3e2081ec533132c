//! A run's settings, their defaults and their limits. The manual describes each key.
#![allow(missing_docs)]

mod features;
mod model;
mod regions;
mod spec;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub use mixtrain_runtime::spec::Body;
use mixtrain_runtime::spec::{Adapt, Columns, Layer, Mixers, Pools, Spec, StreamKind, Sure, in_table};
use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::features::{Context, Groups, KeyPart, Letters};
pub use self::model::Model;
pub use self::regions::Regions;
pub use self::spec::Recordings;
pub(crate) use self::spec::{MAX_WEIGHT_BYTES, check_size};

/// The keys that may change when a run is resumed, because they affect none of its steps.
const FREE_KEYS: [&str; 5] = ["path", "more", "val_only", "checkpoint_seconds", "max_steps"];

/// A batch grows to at most this many rows, which keep a card busy, and only while the run has this many steps.
const MAX_GROWN_BATCH_ROWS: usize = 1 << 16;
const LEAST_STEPS: usize = 2048;

/// A whole config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data: Data,
    pub model: Model,
    pub features: Groups,
    pub train: Train,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapt: Option<Adapt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub online_before: Option<Mixers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub online_after: Option<Mixers>,
    pub regions: Regions,
}

/// Which blocks to use, and for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    pub more: Vec<PathBuf>,
    pub val_only: Vec<PathBuf>,
    pub train: Vec<String>,
    pub val: Vec<String>,
    pub test: Vec<String>,
    pub train_fraction: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credit: Option<String>,
}

impl Default for Data {
    fn default() -> Self {
        let ([more, val_only], [train, val, test]) = Default::default();
        Self { path: None, more, val_only, train, val, test, train_fraction: 1.0, within: None, credit: None }
    }
}

/// How the weights are fitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Train {
    pub epochs: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_rows: Option<usize>,
    pub min_batch_rows: usize,
    pub seed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<usize>,
    pub learning_rate: f64,
    pub warmup: f64,
    pub weight_decay: f64,
    pub dropout: f64,
    pub clip: f64,
    pub precondition_every: usize,
    pub window_rows: usize,
    pub window_passes: usize,
    pub checkpoint_seconds: f64,
    pub rounded_share: f64,
    pub in_sample: bool,
}

impl Default for Train {
    fn default() -> Self {
        Self {
            epochs: 6,
            batch_rows: None,
            min_batch_rows: 8192,
            seed: 0,
            max_steps: None,
            learning_rate: 6e-3,
            warmup: 0.03,
            weight_decay: 0.2,
            dropout: 0.1,
            clip: 1.0,
            precondition_every: 20,
            window_rows: 1 << 25,
            window_passes: 1,
            checkpoint_seconds: 180.0,
            rounded_share: 0.3,
            in_sample: false,
        }
    }
}

impl Train {
    /// The defaults of an in-sample fit. It is scored on its training rows, so regularisation would only hurt it.
    pub const IN_SAMPLE_DEFAULTS: [(&str, f64); 2] = [("dropout", 0.0), ("weight_decay", 0.01)];

    /// The settings of a run with `rows` rows in an epoch. Without `batch_rows`, the batch doubles from `min_batch_rows` for
    /// as long as the run keeps enough steps, and the settings that count in steps follow it.
    pub fn for_rows(&self, rows: usize) -> Self {
        let leaves_enough = |batch: &usize| *batch <= MAX_GROWN_BATCH_ROWS && self.epochs * rows / batch >= LEAST_STEPS;
        let doubled = std::iter::successors(Some(2 * self.min_batch_rows), |batch| Some(2 * batch));
        let grown = doubled.take_while(leaves_enough).last().filter(|_| self.batch_rows.is_none());
        let Some(batch) = grown else { return self.clone() };
        // This is the cube root of the growth, written out so that every machine has the same.
        // Adam's steps grow with the square root of the batch. A weight decay that grew faster would shrink the weights more
        // than the config asks, where more data needs less.
        let factor = [1.0, 1.26, 1.587, 2.0][(batch / self.min_batch_rows).ilog2().min(3) as usize];
        Self {
            batch_rows: Some(batch),
            learning_rate: self.learning_rate * factor,
            weight_decay: self.weight_decay * factor,
            warmup: (self.warmup * factor).min(self.warmup.max(0.5)),
            precondition_every: (self.precondition_every as f64 / factor).ceil() as usize,
            ..self.clone()
        }
    }

    /// The rows of a step.
    pub fn batch(&self) -> usize {
        self.batch_rows.unwrap_or(self.min_batch_rows)
    }

    /// Takes over the fixed batch of the run that is being resumed, unless these settings have their own.
    pub(crate) fn inherit_batch(&mut self, old: &Self) {
        if self.batch_rows.is_none() && old.batch_rows.is_some() {
            self.batch_rows = old.batch_rows;
            self.min_batch_rows = old.min_batch_rows;
        }
    }
}

fn within<T: PartialOrd + Display>(key: &str, value: T, limits: RangeInclusive<T>) -> Result<()> {
    let (low, high) = (limits.start(), limits.end());
    ensure!(limits.contains(&value), "{key} is {value}, outside the limits of {low} to {high}; correct it");
    Ok(())
}

impl Config {
    /// Names the first key that is out of bounds.
    pub fn check(&self) -> Result<()> {
        let Self { data, model, features, train, adapt, online_before, online_after, regions } = self;
        within("data.train_fraction", data.train_fraction, 1e-4..=1.0)?;
        within("model.width", model.width, usize::from(model.body != Body::Linear)..=Layer::MAX_WIDTH)?;
        within("model.reset_bytes", model.reset_bytes.unwrap_or(1), 1..=Spec::MAX_PERIOD)?;
        within("model.sequence_rows", model.sequence_rows, Spec::SEQUENCE_ROWS)?;
        within("model.pools", model.pools.unwrap_or(0), 0..=Pools::MAX)?;
        within("model.gates", model.gates.unwrap_or(1), 1..=Columns::MAX)?;
        model.sure_logit.filter(|&logit| logit != 0.0).map_or(Ok(()), |logit| Sure::beyond(logit as f32).check())?;
        let layers = model.layers().map_err(in_table("model"))?;
        features.features(&Columns(Vec::new()), StreamKind::Text, None).map_err(in_table("features"))?;
        adapt.as_ref().map_or(Ok(()), |adapt| adapt.check(layers.len()))?;
        online_before.iter().try_for_each(Mixers::check_numbers).map_err(in_table("online_before"))?;
        online_after.iter().try_for_each(Mixers::check_numbers).map_err(in_table("online_after"))?;
        regions.check()?;
        within("train.epochs", train.epochs, 1..=1_000_000)?;
        within("train.batch_rows", train.batch_rows.unwrap_or(1), 1..=1 << 24)?;
        within("train.min_batch_rows", train.min_batch_rows, 1..=1 << 24)?;
        within("train.max_steps", train.max_steps.unwrap_or(0), 0..=1 << 50)?;
        within("train.learning_rate", train.learning_rate, 0.0..=1e30)?;
        within("train.warmup", train.warmup, 0.0..=0.9)?;
        within("train.weight_decay", train.weight_decay, 0.0..=100.0)?;
        within("train.dropout", train.dropout, 0.0..=0.9)?;
        within("train.rounded_share", train.rounded_share, 0.0..=1.0)?;
        within("train.clip", train.clip, 1e-6..=1e6)?;
        within("train.window_rows", train.window_rows, 1..=1 << 40)?;
        within("train.window_passes", train.window_passes, 1..=1000)?;
        within("train.checkpoint_seconds", train.checkpoint_seconds, 0.0..=1e6)
    }

    /// Describes each key that differs from `old` and affects the training steps, with both values.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let [new, old] = [self, old].map(|config| serde_json::json!(config));
        let keys = [&new, &old]
            .into_iter()
            .flat_map(|config| config.as_object().into_iter().flatten())
            .flat_map(|(table, keys)| keys.as_object().into_iter().flatten().map(move |(key, _)| (table, key)));
        let changed = |(table, key): (&String, &String)| {
            let was = &old[table][key];
            let is = &new[table][key];
            let matters = was != is && !FREE_KEYS.contains(&key.as_str());
            matters.then(|| format!("{table}.{key} was {was} and is now {is}"))
        };
        keys.collect::<std::collections::BTreeSet<_>>().into_iter().filter_map(changed).collect()
    }
}
