//! Cutting one block out of a trace file, unless an earlier attempt has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mixtrain_support::files::{read_json, sha256};
use mixtrain_support::progress::{Progress, Silent};
use mixtrain_support::replace::Replacement;
use mixtrain_support::{At, Content, Result, bail_at};

use super::files::{BlockFiles, Receipt};
use super::plan::PackPlan;
use crate::manifest::{FileEntry, TEXT};
use crate::trace::{Trace, TraceStream};

const RECEIPT: &str = "receipt.json";

/// One block of a plan.
pub struct Cut<'a> {
    pub trace: &'a Trace,
    /// Changes with the trace's layout.
    pub layout_stamp: &'a str,
    pub plan: &'a PackPlan,
    pub index: usize,
    pub folder: PathBuf,
}

impl Cut<'_> {
    fn stream(&self) -> &TraceStream {
        &self.trace.streams[self.plan.stream(self.index)]
    }

    /// Changes with the trace's files or layout. A pipe has no stamp, since nothing shows that its content is the same.
    fn trace_stamp(&self) -> Result<Option<String>> {
        Ok(self.stream().stamp()?.map(|files| sha256(files + self.layout_stamp)))
    }

    fn old_receipt(&self) -> Option<Receipt> {
        read_json(&self.folder.join(RECEIPT), "receipt").ok()
    }

    /// Whether writing the block would replace other content. `listed` has the files that a manifest gives it.
    pub fn would_change(&self, listed: Option<&BTreeMap<String, FileEntry>>) -> Result<bool> {
        let old = self.old_receipt();
        if old.as_ref().zip(self.trace_stamp()?).is_some_and(|(old, stamp)| old.trace_stamp == stamp) {
            return Ok(false);
        }
        let Some(files) = old.as_ref().map(|old| &old.files).or(listed) else { return Ok(false) };
        Ok(self.cut(None, &Silent)?.files != *files)
    }

    /// Writes the block unless an intact copy is there. The flag says whether that copy was kept.
    pub fn write(&self, progress: &dyn Progress) -> Result<(Receipt, bool)> {
        let bytes = self.plan.bytes(self.index);
        let trace_stamp = self.trace_stamp()?;
        let is_current = |old: &Receipt| Some(&old.trace_stamp) == trace_stamp.as_ref();
        let old = self.old_receipt().filter(|old| is_current(old) && old.describes(&self.folder));
        let kept = old.is_some();
        let receipt = match old {
            Some(receipt) => {
                progress.advance(bytes.end - bytes.start);
                receipt
            }
            None => {
                let receipt =
                    Receipt { trace_stamp: trace_stamp.unwrap_or_default(), ..self.cut(Some(&self.folder), progress)? };
                let path = self.folder.join(RECEIPT);
                let mut file = Replacement::new(&path)?;
                file.write(&serde_json::to_vec_pretty(&receipt).at(&path)?)?;
                file.finish_unsynced()?;
                receipt
            }
        };
        if let Some(costs) = &self.stream().byte_costs {
            let (text, bits) = costs.read(bytes)?;
            // The compressor may have costed its float probability, which differs a little from the coder's.
            let cost_differs = (bits / text.len() as f64 - receipt.trace_bpb).abs() > 0.002 + 0.01 * receipt.trace_bpb;
            if cost_differs || !Content::open(&self.folder.join(TEXT))?.ends_with(&text) {
                let id = PackPlan::id(self.index);
                let cure = "remove it if it is from another run";
                bail_at!(&costs.path, "its bytes or costs differ from the trace's in block {id}; {cure}");
            }
        }
        Ok((receipt, kept))
    }

    /// Writes the block's files in `folder`. Without a folder it only computes their hashes.
    fn cut(&self, folder: Option<&Path>, progress: &dyn Progress) -> Result<Receipt> {
        let layout = &self.trace.layout;
        let context =
            self.trace.kind.is_text().then(|| self.stream().text(layout, self.plan.context(self.index))).transpose()?;
        let mut files = BlockFiles::new(layout, folder, context.as_deref())?;
        let bytes = self.plan.bytes(self.index);
        self.stream().read(layout, 8 * bytes.start..8 * bytes.end, true, |rows| {
            progress.advance(rows.labels.len().div_ceil(8) as u64);
            files.append(rows)
        })?;
        files.finish()
    }
}
