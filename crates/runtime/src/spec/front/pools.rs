//! The shape for hundreds or thousands of experts, of which only a few can have a gate of their own.
//!
//! All experts feed a few **pools**. A pool is a learnt weighted sum of them, like one of a compressor's first-layer
//! mixers, and the network reads it and gates it as it does an expert's lead.

use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::spec::{Columns, Role};

/// How a wide model reads its experts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pools {
    pub count: usize,
    /// The places of the experts that also have a gate of their own, ascending.
    pub gated: Vec<usize>,
    /// A replace model's reference is the sum of each expert's int8 times its weight here, times `unit`. The plain
    /// mean would not do, since most of so many experts say little. A model with another reference has no such weights.
    pub reference: Vec<i16>,
    /// The logit that one unit of that sum is worth.
    pub unit: f32,
}

impl Pools {
    /// What a pooled expert's quantised value is multiplied by, beside the reference's sign.
    pub const INPUT_SCALE: f32 = 1.0 / 32.0;
    pub const MAX: usize = 256;
    /// The largest weight in the reference.
    pub const MAX_REFERENCE_WEIGHT: i16 = 511;

    pub(super) fn check(&self, columns: &Columns, gives_reference: bool, hidden_layers: usize) -> Result<()> {
        let Self { count, gated, reference, unit } = self;
        ensure!((1..=Self::MAX).contains(count), "model.pools is {count}, outside the limits of 1 to {}", Self::MAX);
        ensure!(hidden_layers != 0, "model.pools needs a hidden layer to gate the pools; set it to 0, or add a layer");
        let is_expert = |&at: &usize| columns.get(at).is_some_and(|column| column.role == Role::Expert);
        let ascend = !gated.is_empty() && gated.is_sorted_by(|a, b| a < b);
        ensure!(ascend && gated.iter().all(is_expert), "its gated columns are not experts in ascending order");
        let weights = if gives_reference { columns.experts().len() } else { 0 };
        let is_within = reference.len() == weights && (1e-12..=1e3).contains(unit);
        ensure!(is_within, "its reference's weights are out of bounds");
        Ok(())
    }
}
