//! Cutting a trace into a block data set.

mod cut;
mod describe;
mod plan;

use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use plan::{Options, Plan};

use crate::error::{At, Error, Result};
use crate::files::{holds_files, lock_folder, read_json, replace_json, sha256};
use crate::progress::Progress;
use crate::trace::{DEAD_SLOT, Trace};

/// What `pack` did.
#[derive(Debug, Serialize)]
pub struct Packed {
    /// The layout that it used.
    #[serde(flatten)]
    pub plan: Plan,
    /// Blocks in the data set.
    pub blocks: usize,
    /// Those of them that an earlier attempt had finished.
    pub skipped: usize,
}

/// Says which job a folder belongs to, so that `pack` never writes over another data set.
#[derive(PartialEq, Serialize, Deserialize)]
struct Job {
    plan: Plan,
    trace_bytes: u64,
    trace_start_sha256: String,
}

/// Cuts `trace` into the folder `out`, keeping the blocks there that verify.
pub fn pack(trace: &Trace, out: &Path, options: &Options, progress: &dyn Progress) -> Result<Packed> {
    let plan = Plan::new(trace.bytes, options).at(trace.path())?;
    let mut job = Job { plan: plan.clone(), trace_bytes: trace.bytes, trace_start_sha256: String::new() };
    trace.stream(0..trace.bytes.min(1024), |records| {
        job.trace_start_sha256 = sha256(bytemuck::cast_slice(records));
        Ok(())
    })?;
    let job_path = out.join("pack.json");
    let is_ours = read_json::<Job>(&job_path, "record").is_ok_and(|old| old == job);
    if !is_ours && (out.join("manifest.json").exists() || holds_files(&out.join("blocks"))) {
        return Err(Error::new(
            out,
            "holds a data set from another trace or layout; choose another --out, or delete this one",
        ));
    }
    let _lock = lock_folder(out)?;
    replace_json(&job_path, &job)?;

    let blocks = plan.splits.len();
    progress.start("packing", blocks as u64 * plan.block_bytes, "bytes");
    let cut = |index: usize| cut::block(trace, &plan, index, &out.join("blocks").join(Plan::id(index)), progress);
    let (receipts, kept): (Vec<_>, Vec<bool>) = (0..blocks).into_par_iter().map(cut).collect::<Result<_>>()?;
    if receipts.iter().any(|receipt| receipt.dead_slot_peak > 0.01) {
        tracing::warn!(
            "slot {DEAD_SLOT} is not about 0, but is dropped; to keep it, list it under `slots=` in the trace's .meta file"
        );
    }
    let skip_anchor = options.skip_anchor && trace.byte_costs.is_none();
    let anchor = if skip_anchor { None } else { Some(trace.bits_per_byte(progress)?) };
    replace_json(&out.join("manifest.json"), &describe::manifest(trace, &plan, &receipts, anchor))?;
    Ok(Packed { plan, blocks, skipped: kept.iter().filter(|&&kept| kept).count() })
}
