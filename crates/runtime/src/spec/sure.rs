//! The rows that skip the network, because their reference is all but certain.

use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Which rows are sure, and how a replace model codes them. A residual model leaves them to `final_p`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sure {
    /// A row is sure when its reference's logit is beyond plus or minus this.
    pub logit: f32,
    /// The bias of a sure row's margin, then the weights of the reference's margin and of the specialist's lead.
    pub weights: [f32; 3],
}

impl Sure {
    /// Codes the rows beyond `logit` with their reference as it is.
    pub fn beyond(logit: f32) -> Self {
        Self { logit, weights: [0.0, 1.0, 0.0] }
    }

    /// A sure row's logit, times its reference's sign.
    #[inline(always)]
    pub fn margin(&self, reference: f32, specialist_lead: f32) -> f32 {
        self.weights[0] + self.weights[1] * reference + self.weights[2] * specialist_lead
    }

    pub fn check(&self) -> Result<()> {
        let Self { logit, weights } = self;
        let is_within = (0.1..=1000.0).contains(logit);
        ensure!(is_within, "model.sure_logit is {logit}, but must be 0, or from 0.1 to 1000; correct it");
        ensure!(weights.iter().all(|weight| weight.abs() <= 1024.0), "the weights of its sure rows are out of bounds");
        Ok(())
    }
}
