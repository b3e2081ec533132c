//! Cutting a trace into a block data set.

mod cut;
mod describe;
mod plan;

use std::ops::Range;
use std::path::Path;

use mixtrain_support::files::{holds_files, lock_folder, read_json};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::replace_json;
use mixtrain_support::stores::{MANIFEST, PACK_JOB, Store, check_unclaimed};
use mixtrain_support::{At, Error, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::cut::Cut;
pub use self::plan::{Options, Plan};
use crate::dataset::DataSet;
use crate::layout::DEAD_SLOT;
use crate::manifest::{Manifest, Split};
use crate::trace::Trace;

/// What `pack` did.
#[derive(Debug, Serialize)]
pub struct Packed {
    /// Where it put the blocks.
    #[serde(flatten)]
    pub plan: Plan,
    /// Blocks in the data set.
    pub blocks: usize,
    /// Those of them that an earlier attempt had finished.
    pub skipped: usize,
    /// What looks miswritten in the trace.
    pub warnings: Vec<String>,
}

/// Says which job a folder belongs to.
#[derive(Serialize, Deserialize)]
struct Job {
    plan: Plan,
}

/// The `val` and `test` blocks of a data set of the same text as `trace`, with `margin` bytes on each side.
pub fn held_out_ranges(trace: &Trace, data: &DataSet, margin: Option<u64>) -> Vec<Range<u64>> {
    let manifest = data.manifest();
    if !manifest.stream().is_same(&trace.identity()) {
        let (data, trace) = (data.root().display(), trace.path().display());
        tracing::warn!(
            "{data} seems to be cut from another stream than {trace}; its offsets are kept out all the same"
        );
    }
    let margin = margin.unwrap_or(manifest.ctx_bytes as u64);
    let held_out = [Split::Val, Split::Test].into_iter().flat_map(|split| data.indices(split));
    let widen = |bytes: Range<u64>| bytes.start.saturating_sub(margin)..bytes.end.saturating_add(margin);
    held_out.map(|index| widen(manifest.bytes(index))).collect()
}

/// Refuses a folder in which anything would be replaced by other content.
fn admit(out: &Path, plan: &Plan, cuts: &[Cut]) -> Result<()> {
    let refuse = |what: &str| Err(Error::new(out, format!("holds {what}; choose another --out, or delete this one")));
    check_unclaimed(out)?;
    if let Some(store) = Store::of(out).filter(|&store| store != Store::DataSet) {
        return refuse(&format!("a {}", store.name()));
    }
    let (job, manifest) = (out.join(PACK_JOB), out.join(MANIFEST));
    let has_content = manifest.exists() || holds_files(&out.join("blocks"));
    let is_other = match read_json::<Job>(&job, "record") {
        Ok(old) => old.plan != *plan && has_content,
        Err(_) => job.exists() || has_content,
    };
    let old = Manifest::read(&manifest).ok();
    let listed = |cut: &Cut| Some(&old.as_ref()?.blocks.get(cut.index)?.files);
    let has_other_columns = old.as_ref().is_some_and(|old| old.columns() != cuts[0].trace.columns());
    let changes = || cuts.par_iter().map(|cut| cut.would_change(listed(cut))).collect::<Result<Vec<bool>>>();
    if is_other || has_other_columns || changes()?.contains(&true) {
        return refuse("a data set from another trace, layout or choice of blocks");
    }
    Ok(())
}

/// Cuts `trace` into the folder `out`, keeping the blocks there that verify.
pub fn pack(trace: &Trace, out: &Path, options: &Options, progress: &dyn Progress) -> Result<Packed> {
    let plan = Plan::new(trace.bytes, options).at(trace.path())?;
    let cut = |index: usize| Cut { trace, plan: &plan, index, folder: out.join("blocks").join(Plan::id(index)) };
    let cuts: Vec<Cut> = (0..plan.splits.len()).map(cut).collect();
    admit(out, &plan, &cuts)?;
    // This pass checks every record, so it comes before anything is written.
    let skip_anchor = options.skip_anchor && trace.byte_costs.is_none();
    let anchor = if skip_anchor { None } else { Some(trace.bits_per_byte(progress)?) };
    let _lock = lock_folder(out)?;
    replace_json(&out.join(PACK_JOB), &Job { plan: plan.clone() })?;

    let lengths = cuts.iter().map(|cut| plan.bytes(cut.index)).map(|bytes| bytes.end - bytes.start);
    progress.start("packing", lengths.sum(), "bytes");
    let (receipts, kept): (Vec<_>, Vec<bool>) =
        cuts.par_iter().map(|cut| cut.write(progress)).collect::<Result<_>>()?;
    if trace.meta.slots.is_none() && receipts.iter().any(|receipt| receipt.dead_slot_peak > 0.01) {
        tracing::warn!(
            "slot {DEAD_SLOT} is not about 0, but is dropped. cmix's LSTM belongs in slot 24 and its final mixer in \
             25. If this is another expert, list it under `slots=` in the trace's .meta file"
        );
    }
    replace_json(&out.join(MANIFEST), &describe::manifest(trace, &plan, &receipts, anchor))?;
    let skipped = kept.iter().filter(|&&kept| kept).count();
    Ok(Packed { blocks: receipts.len(), plan, skipped, warnings: trace.warnings.clone() })
}
