//! The `[regions]` table.

use mixtrain_runtime::spec::Selector;
use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::within;

/// Sets of weights for parts of the stream, each fine-tuned from the common one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Regions {
    pub starts: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// In the run that fine-tunes one region, that region's value in the column `by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<u64>,
    pub epochs: usize,
    pub learning_rate: f64,
}

impl Default for Regions {
    fn default() -> Self {
        Self { starts: Vec::new(), by: None, only: None, epochs: 1, learning_rate: 5e-4 }
    }
}

impl Regions {
    /// Whether a run goes on to fine-tune further sets of weights.
    pub fn are_wanted(&self) -> bool {
        !self.starts.is_empty() || (self.by.is_some() && self.only.is_none())
    }

    /// The selector of the common weights' run, which has no regions yet.
    pub fn selector(&self) -> Selector {
        Selector { regions: Vec::new(), column: self.by.clone() }
    }

    /// Names the first key that is out of bounds.
    pub(super) fn check(&self) -> Result<()> {
        within("the number of regions.starts", self.starts.len(), 0..=Selector::MAX_REGIONS)?;
        let last = self.starts.last().copied().unwrap_or(0);
        within("the last of regions.starts", last, 0..=Selector::MAX_STREAM_BYTES - 1)?;
        ensure!(self.starts.is_sorted_by(|a, b| a < b), "regions.starts must ascend; correct it");
        let has_one_selector = self.by.is_none() || self.starts.is_empty();
        ensure!(has_one_selector, "regions.by and regions.starts both choose the set of weights; keep one");
        ensure!(self.only.is_none() || self.by.is_some(), "regions.only needs regions.by; name the column");
        within("regions.epochs", self.epochs, 1..=1_000_000)?;
        within("regions.learning_rate", self.learning_rate, 0.0..=1.0)
    }
}
