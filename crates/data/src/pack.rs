//! Cutting traces into a block data set.

mod cut;
mod describe;
mod files;
mod online;
mod pipe;
mod plan;
mod recorded;
mod sides;
mod slicer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use mixtrain_runtime::spec::{Mixers, StreamKind};
use mixtrain_support::files::{holds_files, lock_folder, read_json, sha256};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::{replace_json, sync_file_system};
use mixtrain_support::stores::{MANIFEST, PACK_JOB, Store, check_unclaimed};
use mixtrain_support::{At, Error, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::cut::Cut;
use self::files::Receipt;
pub use self::pipe::pack_pipe;
pub use self::plan::{Options, PackPlan};
pub use self::recorded::pack_recorded;
use crate::dataset::DataSet;
use crate::layout::DEAD_SLOT;
use crate::manifest::{Manifest, Split, StreamEntry};
use crate::trace::{Trace, TraceStream};

/// The manifest's name when every block is suspect. No command opens it until the user renames it.
const REFUSED_MANIFEST: &str = "refused-manifest.json";

/// What `pack` did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Packed {
    /// Where it put the blocks.
    #[serde(flatten)]
    pub plan: PackPlan,
    /// Blocks in the data set.
    pub blocks: usize,
    /// The blocks that an earlier attempt had already finished.
    pub skipped: usize,
    /// For each split, the blocks that have a coded row to train on or to score.
    pub usable_blocks: BTreeMap<Split, usize>,
    /// The streams that they are cut from.
    pub stream_count: usize,
    /// Whether the rows spell their text.
    #[serde(flatten)]
    pub kind: StreamKind,
    /// Whether twins have shown that no recorded value knows its own bit.
    pub proved: bool,
    /// What looks miswritten in the trace.
    pub warnings: Vec<String>,
}

/// The content of `pack.json`, by which a later attempt knows that it resumes the same job.
#[derive(Serialize, Deserialize)]
struct Job {
    plan: PackPlan,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recording: Option<recorded::Finished>,
}

impl Job {
    fn new(plan: &PackPlan) -> Self {
        Self { plan: plan.clone(), recording: None }
    }
}

/// The `val` and `test` blocks of a data set of one stream, with `margin` bytes on each side.
pub fn held_out_ranges(data: &DataSet, margin: Option<u64>) -> Result<Vec<Range<u64>>> {
    let manifest = data.manifest();
    if manifest.streams.len() > 1 {
        let problem = "`keep_out` takes a data set of one stream; leave whole files out of the command instead";
        return Err(Error::file(data.path(), problem));
    }
    let margin = margin.unwrap_or(manifest.ctx_bytes as u64);
    let held_out = [Split::Val, Split::Test].into_iter().flat_map(|split| data.indices(split));
    let widen = |bytes: Range<u64>| bytes.start.saturating_sub(margin)..bytes.end.saturating_add(margin);
    Ok(held_out.map(|index| widen(manifest.bytes(index))).collect())
}

fn block_folder(out: &Path, index: usize) -> PathBuf {
    out.join("blocks").join(PackPlan::id(index))
}

fn refusal(out: &Path, content: &str) -> Error {
    Error::file(out, format!("holds {content}; choose another `out`, or delete this one"))
}

/// Refuses a folder that is a run or a capture, or a part of any folder that mixtrain wrote.
fn check_output_folder(out: &Path) -> Result<()> {
    check_unclaimed(out)?;
    let other = Store::of(out).filter(|&store| store != Store::DataSet);
    other.map_or(Ok(()), |store| Err(refusal(out, &format!("a {}", store.name()))))
}

/// Refuses a folder in which anything would be replaced by other content.
fn check_resumable(out: &Path, plan: &PackPlan, online: Option<&Mixers>, cuts: &[Cut]) -> Result<()> {
    check_output_folder(out)?;
    let job = out.join(PACK_JOB);
    let manifest = out.join(MANIFEST);
    let has_content = manifest.exists() || holds_files(&out.join("blocks"));
    let is_other = match read_json::<Job>(&job, "record") {
        Ok(old) => old.plan != *plan && has_content,
        Err(_) => job.exists() || has_content,
    };
    let old = Manifest::read(&manifest).ok();
    let listed = |cut: &Cut| Some(&old.as_ref()?.blocks.get(cut.index)?.files);
    let has_other_columns = old
        .as_ref()
        .is_some_and(|old| old.columns() != cuts[0].trace.columns() || old.online_before.as_ref() != online);
    let changes = || cuts.par_iter().map(|cut| cut.would_change(listed(cut))).collect::<Result<Vec<bool>>>();
    if is_other || has_other_columns || changes()?.contains(&true) {
        return Err(refusal(out, "a data set from another trace, layout or choice of blocks or of online mixers"));
    }
    Ok(())
}

/// The finished blocks, and all else that their manifest needs.
struct Contents<'a> {
    trace: &'a Trace,
    streams: &'a [StreamEntry],
    plan: PackPlan,
    receipts: &'a [Receipt],
    /// The online mixers whose logits the blocks hold.
    online: Option<&'a Mixers>,
    /// The cost in bits of all streams.
    bits: Option<f64>,
    /// Whether the blocks are only the start of a recording.
    is_cut_short: bool,
}

/// Writes the manifest as the file `name` in `out`. The warnings that it returns have not been logged.
fn write_manifest(mut contents: Contents, options: &Options, out: &Path, name: &str) -> Result<Packed> {
    let Contents { trace, streams, ref mut plan, receipts, .. } = contents;
    let mut warnings = Vec::new();
    if trace.meta.slots.is_none() && receipts.iter().any(|receipt| receipt.dead_slot_peak > 0.01) {
        warnings.push(format!(
            "slot {DEAD_SLOT} is not about 0, but is dropped. cmix's LSTM belongs in slot 24 and its final mixer in \
             25. If this is another expert, list it under `slots=` in the trace's .meta file"
        ));
    }
    if options.kept_out_streams.iter().any(|other| !other.is_same(&streams[0].identity)) {
        let doubt =
            "a data set of `keep_out` seems to be cut from another stream; its offsets are kept out all the same";
        warnings.push(doubt.into());
    }
    let can_be_scored: Vec<bool> = receipts.iter().map(|receipt| receipt.coded_until > 8 * plan.warmup_bytes).collect();
    if options.splits.is_none() && can_be_scored.contains(&false) {
        plan.assign_splits_among(&can_be_scored);
    }
    let blocks_of = |split: Split| (0..receipts.len()).filter(|&at| plan.splits[at] == split).collect::<Vec<_>>();
    let is_usable =
        |at: usize| if plan.splits[at] == Split::Train { receipts[at].coded_until > 0 } else { can_be_scored[at] };
    let usable_blocks =
        Split::ALL.map(|split| (split, blocks_of(split).into_iter().filter(|&at| is_usable(at)).count()));
    for (split, _) in usable_blocks.into_iter().filter(|&(split, usable)| usable == 0 && !blocks_of(split).is_empty()) {
        warnings.push(format!(
            "no {split} block has a coded row past its warm-up; choose other `splits`, or lower `warmup_bytes`"
        ));
    }
    sync_file_system(out)?;
    replace_json(&out.join(name), &describe::manifest(&contents))?;
    let usable_blocks = usable_blocks.into();
    let stream_count = streams.len();
    let plan = contents.plan;
    let proved = trace.layout.proved;
    Ok(Packed {
        plan,
        blocks: receipts.len(),
        skipped: 0,
        usable_blocks,
        stream_count,
        kind: trace.kind,
        proved,
        warnings,
    })
}

impl Packed {
    /// Logs the packing's warnings, and prepends the trace's, which were logged when it was opened.
    fn with_warnings_logged(self, trace: &Trace) -> Self {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Self { warnings: [&trace.warnings[..], &self.warnings].concat(), ..self }
    }
}

/// Cuts `trace` into the folder `out`, keeping the blocks there that verify.
pub fn pack(trace: &Trace, out: &Path, options: &Options, progress: &dyn Progress) -> Result<Packed> {
    let lengths: Vec<u64> = trace.streams.iter().map(TraceStream::bytes).collect();
    let plan = PackPlan::new(&lengths, options, trace.kind).at(trace.path())?;
    let layout_stamp = &sha256(format!("{:?}", trace.layout));
    let cut = |index: usize| Cut { trace, layout_stamp, plan: &plan, index, folder: block_folder(out, index) };
    let cuts: Vec<Cut> = (0..plan.splits.len()).map(cut).collect();
    let online = options.online_mixers(trace.columns(), trace.kind).at(trace.path())?;
    check_resumable(out, &plan, online.as_ref(), &cuts)?;
    // This pass checks every record, so it comes before anything is written.
    let skip_anchor = options.skip_anchor && trace.streams.iter().any(|stream| stream.byte_costs.is_none());
    let bits = if skip_anchor { None } else { Some(trace.total_bits(progress)?) };
    let _lock = lock_folder(out)?;
    replace_json(&out.join(PACK_JOB), &Job::new(&plan))?;

    let lengths = cuts.iter().map(|cut| plan.bytes(cut.index)).map(|bytes| bytes.end - bytes.start);
    progress.start("packing", lengths.sum(), "bytes");
    let (mut receipts, kept): (Vec<_>, Vec<bool>) =
        cuts.par_iter().map(|cut| cut.write(progress)).collect::<Result<_>>()?;
    if let Some(mixers) = &online {
        online::add_to_blocks(trace, mixers, &plan, &mut receipts, out, progress)?;
    }
    let entry =
        |stream: &TraceStream| StreamEntry { name: stream.name.clone(), identity: stream.identity(&trace.layout) };
    let streams: Vec<StreamEntry> = trace.streams.par_iter().map(entry).collect();
    let skipped = kept.iter().filter(|&&kept| kept).count();
    let online = online.as_ref();
    let contents = Contents { trace, streams: &streams, plan, receipts: &receipts, online, bits, is_cut_short: false };
    Ok(Packed { skipped, ..write_manifest(contents, options, out, MANIFEST)?.with_warnings_logged(trace) })
}
