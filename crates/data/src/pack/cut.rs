//! Writing one block, and the receipt that lets a later attempt keep it.

use std::collections::BTreeMap;
use std::path::Path;

use mixtrain_runtime::vector::math::round_i8;
use mixtrain_support::files::{map, read_json, resolved, sha256, stamp};
use mixtrain_support::progress::{Progress, Silent};
use mixtrain_support::replace::{Replacement, replace_json};
use mixtrain_support::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::plan::Plan;
use crate::cost::bits_per_byte;
use crate::manifest::{EXPERTS, FINAL_P, FileEntry, LABELS, SKIPS, TEXT};
use crate::misreading::first_misspelt;
use crate::trace::Trace;

const RECEIPT: &str = "receipt.json";

/// What the manifest needs to know about a written block.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Changes with the trace's path, size, time or layout.
    trace_stamp: String,
    pub files: BTreeMap<String, FileEntry>,
    pub clip_counts: Vec<u64>,
    pub overrides: u64,
    pub dead_slot_peak: f32,
    /// The block's cost from the trace's records, and from the files as read back.
    pub trace_bpb: f64,
    pub stored_bpb: f64,
    /// Whether the stored text is what the records spell, and the stored labels its bits.
    pub text_ok: bool,
    pub labels_ok: bool,
}

/// A file that is hashed as it is written, or only hashed.
struct Output {
    file: Option<Replacement>,
    hash: Sha256,
    bytes: u64,
}

impl Output {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        self.file.as_mut().map_or(Ok(()), |file| file.write(bytes))
    }
}

/// One block of a plan.
pub struct Cut<'a> {
    pub trace: &'a Trace,
    pub plan: &'a Plan,
    pub index: usize,
    pub folder: std::path::PathBuf,
}

impl Cut<'_> {
    fn trace_stamp(&self) -> Result<String> {
        let path = self.trace.path();
        Ok(sha256(format!("{:?} {} {:?}", resolved(path), stamp(path)?, self.trace.layout)))
    }

    fn old_receipt(&self) -> Option<Receipt> {
        read_json(&self.folder.join(RECEIPT), "receipt").ok()
    }

    /// Whether writing the block would replace other content. `listed` has the files that a manifest gives it.
    pub fn would_change(&self, listed: Option<&BTreeMap<String, FileEntry>>) -> Result<bool> {
        let old = self.old_receipt();
        if old.as_ref().map(|old| &old.trace_stamp) == Some(&self.trace_stamp()?) {
            return Ok(false);
        }
        let Some(files) = old.as_ref().map(|old| &old.files).or(listed) else { return Ok(false) };
        Ok(self.cut(None, &Silent)?.files != *files)
    }

    /// Writes the block unless a sound one is there, and says whether it was.
    pub fn write(&self, progress: &dyn Progress) -> Result<(Receipt, bool)> {
        let (bytes, trace_stamp) = (self.plan.bytes(self.index), self.trace_stamp()?);
        let is_sound = |(name, file): (&String, &FileEntry)| {
            map(&self.folder.join(name)).is_ok_and(|content| sha256(content) == file.sha256)
        };
        let old = self.old_receipt().filter(|old| old.trace_stamp == trace_stamp && old.files.iter().all(is_sound));
        let kept = old.is_some();
        let receipt = match old {
            Some(receipt) => {
                progress.advance(bytes.end - bytes.start);
                receipt
            }
            None => {
                let receipt = Receipt { trace_stamp, ..self.cut(Some(&self.folder), progress)? };
                replace_json(&self.folder.join(RECEIPT), &receipt)?;
                receipt
            }
        };
        if let Some(costs) = &self.trace.byte_costs {
            let (text, bits) = costs.read(bytes)?;
            // The compressor may have costed its float probability, which differs a little from the coder's.
            let cost_differs = (bits / text.len() as f64 - receipt.trace_bpb).abs() > 0.002 + 0.01 * receipt.trace_bpb;
            if cost_differs || !map(&self.folder.join(TEXT))?.ends_with(&text) {
                let problem = format!(
                    "its bytes or costs differ from the trace's in block {}; remove it if it is from another run",
                    Plan::id(self.index)
                );
                return Err(Error::new(&costs.path, problem));
            }
        }
        Ok((receipt, kept))
    }

    /// Makes the block's files in `folder`, or with none only their hashes.
    fn cut(&self, folder: Option<&Path>, progress: &dyn Progress) -> Result<Receipt> {
        let (Self { trace, plan, index, .. }, columns) = (self, self.trace.columns());
        let names = [EXPERTS, FINAL_P, LABELS, TEXT].into_iter().chain(trace.layout.skip.map(|_| SKIPS));
        let open = |name: &'static str| {
            let file = folder.map(|folder| Replacement::new(&folder.join(name))).transpose()?;
            Ok((name, Output { file, hash: Sha256::new(), bytes: 0 }))
        };
        let mut outputs: BTreeMap<&str, Output> = names.map(open).collect::<Result<_>>()?;
        let mut write = |name: &str, bytes: &[u8]| outputs.get_mut(name).map_or(Ok(()), |output| output.write(bytes));
        let mut receipt = Receipt { clip_counts: vec![0; columns.len()], ..Receipt::default() };
        let (bytes, mut counts, mut spelt) = (plan.bytes(*index), Vec::new(), Sha256::new());

        trace.stream(plan.context(*index), false, |rows| write(TEXT, &rows.text()))?;
        trace.stream(bytes.clone(), true, |rows| {
            counts.clear();
            for (values, &skipped) in rows.values.chunks_exact(columns.len()).zip(&rows.skipped) {
                for ((column, &value), clipped) in columns.iter().zip(values).zip(&mut receipt.clip_counts) {
                    let level = if skipped == 0 { column.level(value) } else { 0.0 };
                    counts.push(round_i8(level) as u8);
                    *clipped += u64::from(level.abs() >= 127.5);
                }
            }
            receipt.dead_slot_peak = receipt.dead_slot_peak.max(rows.dead_slot_peak);
            receipt.overrides += rows.overrides;
            receipt.trace_bpb += rows.bits() / (bytes.end - bytes.start) as f64;
            let text = rows.text();
            spelt.update(&text);
            progress.advance(text.len() as u64);
            let final_p = bytemuck::cast_slice(&rows.final_p);
            [(EXPERTS, &counts[..]), (FINAL_P, final_p), (LABELS, &rows.labels), (SKIPS, &rows.skipped), (TEXT, &text)]
                .into_iter()
                .try_for_each(|(name, bytes)| write(name, bytes))
        })?;
        for (name, Output { file, hash, bytes }) in outputs {
            file.map_or(Ok(()), Replacement::finish)?;
            receipt.files.insert(name.into(), FileEntry { bytes, sha256: hex::encode(hash.finalize()) });
        }

        let Some(folder) = folder else { return Ok(receipt) };
        let (final_p, labels, text) =
            (map(&folder.join(FINAL_P))?, map(&folder.join(LABELS))?, map(&folder.join(TEXT))?);
        let own_bytes = &text[text.len() - labels.len() / 8..];
        receipt.stored_bpb = bits_per_byte(bytemuck::cast_slice(&final_p), &labels);
        receipt.text_ok = Sha256::digest(own_bytes) == spelt.finalize();
        receipt.labels_ok = first_misspelt(&labels, own_bytes.iter().copied()).is_none();
        Ok(receipt)
    }
}
