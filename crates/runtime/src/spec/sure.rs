//! The rows that skip the network, because their reference is all but certain.

use mixtrain_support::{Result, bail};
use serde::{Deserialize, Serialize};

/// Which rows are sure, and how a replace model codes them. A residual model leaves them to `final_p`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sure {
    /// A row is sure when its reference's logit is beyond plus or minus this.
    pub logit: f32,
    /// What 1, the reference's margin and the specialist's lead each add to such a row's margin.
    pub weights: [f32; 3],
}

impl Sure {
    /// The limits of `logit`.
    pub const LOGITS: std::ops::RangeInclusive<f32> = 0.1..=1000.0;

    /// Codes the rows beyond `logit` with their reference as it is.
    pub fn beyond(logit: f32) -> Self {
        Self { logit, weights: [0.0, 1.0, 0.0] }
    }

    /// A sure row's logit, times its reference's sign.
    #[inline(always)]
    pub fn margin(&self, reference: f32, specialist_lead: f32) -> f32 {
        self.weights[0] + self.weights[1] * reference + self.weights[2] * specialist_lead
    }

    /// Says what is out of bounds.
    pub fn check(&self) -> Result<()> {
        if !Self::LOGITS.contains(&self.logit) {
            bail!("model.sure_logit is {}, but must be 0, or from 0.1 to 1000; correct it", self.logit);
        }
        if !self.weights.iter().all(|weight| weight.abs() <= 1024.0) {
            bail!("the weights of its sure rows are out of bounds");
        }
        Ok(())
    }
}
