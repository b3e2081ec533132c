//! How far a recording is known to be free of leaks.

use mixtrain_data::layout::Layout;
use mixtrain_data::manifest::Manifest;
use serde::Serialize;

/// What shows that no recorded value knows its own bit, the weakest first. In JSON it is whether twins have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "bool")]
pub enum Proof {
    /// Nothing does, and the layout is the user's own.
    Missing,
    /// The trace is cmix's `res_v3`, whose writer is known.
    KnownWriter,
    /// The traces of twins agreed up to the bit at which they part.
    Twins,
}

impl Proof {
    fn new(is_proved: bool, is_res_v3: bool) -> Self {
        match (is_proved, is_res_v3) {
            (true, _) => Self::Twins,
            (false, true) => Self::KnownWriter,
            (false, false) => Self::Missing,
        }
    }

    pub(crate) fn of_blocks(manifest: &Manifest) -> Self {
        Self::new(manifest.proved, !manifest.columns().slots().is_empty())
    }

    pub(crate) fn of_trace(layout: &Layout) -> Self {
        Self::new(layout.proved, layout.is_res_v3())
    }
}

impl From<Proof> for bool {
    fn from(proof: Proof) -> Self {
        proof == Proof::Twins
    }
}
