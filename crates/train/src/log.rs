//! A run's validations.

use mixtrain_score::saved_percent;
use serde::{Deserialize, Serialize};

/// The score on one data set's `val` blocks. Costs are in bits per eight rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SetScore {
    /// The data set's folder.
    pub data: String,
    /// The model's cost.
    pub val_bpb: f64,
    /// The baseline's cost on the same rows.
    pub val_cmix_bpb: f64,
    /// The percent saved.
    pub val_saved_percent: f64,
}

impl SetScore {
    /// From the model's and the baseline's cost on one data set.
    pub fn new(data: &mixtrain_data::DataSet, val_bpb: f64, val_cmix_bpb: f64) -> Self {
        let data = data.root().display().to_string();
        Self { data, val_bpb, val_cmix_bpb, val_saved_percent: saved_percent(val_bpb, val_cmix_bpb) }
    }
}

/// A line of the log. A final fit has no validation figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// Epochs done, in part too.
    pub epoch: f64,
    /// Steps done.
    pub step: usize,
    /// The run's time so far.
    pub seconds: f64,
    /// The mean training loss since the last entry, under dropout and with warm-up rows.
    pub train_bpb: Option<f64>,
    /// The baseline's cost on all training rows.
    pub train_cmix_bpb: f64,
    /// The model's cost on `val`.
    pub val_bpb: Option<f64>,
    /// The baseline's cost on the same rows.
    pub val_cmix_bpb: Option<f64>,
    /// Whether these weights became the run's model.
    pub best: bool,
    /// Whether the model is fitted on text of any block behind the `val` figures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_sample: bool,
    /// The score on each data set that has `val` blocks.
    #[serde(default)]
    pub sets: Vec<SetScore>,
}

impl LogEntry {
    /// The percent saved on `val`.
    pub fn val_saved_percent(&self) -> Option<f64> {
        Some(saved_percent(self.val_bpb?, self.val_cmix_bpb?))
    }
}
