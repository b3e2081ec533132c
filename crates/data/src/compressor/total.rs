//! The check that an archive is its trace's cost, plus a small header.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::layout::{Coverage, Layout};

/// The bytes that a header may have, beside the file's path.
const HEADER_BYTES: f64 = 128.0;
/// A coder's rounding moves its output by up to this share, and its last bits by a few bytes.
const ROUNDING_SHARE: f64 = 1e-3;
const LAST_BYTES: f64 = 4.0;

/// What one run's archive says of its trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Total {
    /// The archive's size, if the compressor left one.
    pub archive_bytes: Option<u64>,
    /// Whether that is the cost of all the stream's bits, which shows that `final_p` is what the coder used.
    pub confirms_final_p: bool,
    pub problem: Option<String>,
}

impl Total {
    /// The most bytes that an archive of `input` may have beside its coded bits.
    pub fn most_header_bytes(input: &Path) -> f64 {
        HEADER_BYTES + std::path::absolute(input).map_or(0, |path| path.as_os_str().len()) as f64
    }

    /// `bits` is the cost of the trace.
    pub(super) fn new(input: &Path, archive_bytes: Option<u64>, bits: f64, layout: &Layout) -> Self {
        let Some(archive) = archive_bytes else {
            return Self { archive_bytes, confirms_final_p: false, problem: None };
        };
        let cost = bits / 8.0;
        let excess = archive as f64 - cost;
        let rounding = LAST_BYTES + ROUNDING_SHARE * cost;
        // With a rival the archive is that stage's, and without a record for every bit the trace is only a part of it.
        let should_agree = layout.rival.is_none();
        let has_every_bit = layout.rows == Coverage::All;
        let cause = if excess < -rounding {
            Some("final_p is not what the coder used, but worse, so any model will seem to save the difference")
        } else if excess > Self::most_header_bytes(input) + rounding && has_every_bit {
            Some("bits are missing from the trace, or final_p is not what the coder used")
        } else {
            None
        };
        let describe = |cause| {
            format!("the archive of {} has {archive} bytes, but its trace costs {cost:.0}: {cause}", input.display())
        };
        let confirms_final_p = should_agree && has_every_bit && cause.is_none();
        Self { archive_bytes, confirms_final_p, problem: cause.filter(|_| should_agree).map(describe) }
    }
}
