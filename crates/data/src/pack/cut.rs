//! Writing one block, and the receipt that lets a later attempt keep it.

use std::collections::BTreeMap;
use std::path::Path;

use mixtrain_runtime::quantise::{clips, quantise};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Plan;
use crate::block::first_misspelt;
use crate::cost::bits_per_byte;
use crate::error::{Error, Result};
use crate::files::{Replacement, map, read_json, remove_partial_files, replace_json, sha256, stamp};
use crate::manifest::{EXPERTS, FINAL_P, FileEntry, LABELS, TEXT};
use crate::progress::Progress;
use crate::trace::{DEAD_SLOT, Record, Trace, spell};

/// What the manifest needs to know about a written block.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    trace_stamp: String,
    slots: Vec<u8>,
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

/// Writes a block unless a sound one is there, and says whether it was.
pub fn block(
    trace: &Trace,
    plan: &Plan,
    index: usize,
    folder: &Path,
    progress: &dyn Progress,
) -> Result<(Receipt, bool)> {
    let (path, trace_stamp, slots) = (folder.join("receipt.json"), stamp(trace.path())?, trace.columns().slots);
    let verifies = |old: &Receipt| {
        let sound = |name: &str| Some(sha256(map(&folder.join(name)).ok()?) == old.files.get(name)?.sha256);
        (&old.trace_stamp, &old.slots) == (&trace_stamp, &slots)
            && [EXPERTS, FINAL_P, LABELS, TEXT].iter().all(|name| sound(name) == Some(true))
    };
    let (receipt, kept) = match read_json(&path, "receipt").ok().filter(verifies) {
        Some(receipt) => {
            progress.advance(plan.block_bytes);
            (receipt, true)
        }
        None => {
            remove_partial_files(folder)?;
            let receipt = Receipt { trace_stamp, slots, ..write(trace, plan, index, folder, progress)? };
            replace_json(&path, &receipt)?;
            (receipt, false)
        }
    };
    if let Some(costs) = &trace.byte_costs {
        let (bytes, bits) = costs.read(plan.start(index)..plan.start(index) + plan.block_bytes)?;
        // The compressor may have costed its float probability, which differs a little from the coder's.
        let cost_differs =
            (bits / plan.block_bytes as f64 - receipt.trace_bpb).abs() > 0.002 + 0.01 * receipt.trace_bpb;
        if cost_differs || !map(&folder.join(TEXT))?.ends_with(&bytes) {
            let problem = format!(
                "its bytes or costs differ from the trace's in block {}; remove it if it is from another run",
                Plan::id(index)
            );
            return Err(Error::new(&costs.path, problem));
        }
    }
    Ok((receipt, kept))
}

/// A file that is hashed as it is written.
struct Output<'a> {
    file: Replacement<'a>,
    hash: Sha256,
    bytes: u64,
}

impl Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        self.file.write(bytes)
    }
}

fn write(trace: &Trace, plan: &Plan, index: usize, folder: &Path, progress: &dyn Progress) -> Result<Receipt> {
    let (start, columns) = (plan.start(index), trace.columns());
    let names = [EXPERTS, FINAL_P, LABELS, TEXT];
    let paths = names.map(|name| folder.join(name));
    let [experts, final_p, labels, text] =
        paths.each_ref().map(|path| Replacement::new(path).map(|file| Output { file, hash: Sha256::new(), bytes: 0 }));
    let (mut experts, mut final_p, mut labels, mut text) = (experts?, final_p?, labels?, text?);
    let mut receipt = Receipt { clip_counts: vec![0; columns.slots.len()], ..Receipt::default() };
    let drops_dead_slot = trace.meta.slots.is_none();
    let (mut counts, mut spelt) = (Vec::new(), Sha256::new());

    trace.stream(start - plan.ctx_bytes..start, |records| text.write(&spell(records)))?;
    trace.stream(start..start + plan.block_bytes, |records| {
        counts.clear();
        for record in records {
            for ((&slot, &scale), clipped) in columns.slots.iter().zip(&columns.scales).zip(&mut receipt.clip_counts) {
                let logit = record.slots[usize::from(slot)];
                counts.push(quantise(logit, scale) as u8);
                *clipped += u64::from(clips(logit, scale));
            }
            if drops_dead_slot {
                receipt.dead_slot_peak =
                    receipt.dead_slot_peak.max(record.slots[DEAD_SLOT].to_f32().abs().clamp(0.0, 100.0));
            }
            receipt.overrides += u64::from(record.overridden());
            receipt.trace_bpb += record.bits() / plan.block_bytes as f64;
        }
        experts.write(&counts)?;
        final_p.write(&records.iter().flat_map(|record| record.final_p.to_le_bytes()).collect::<Vec<u8>>())?;
        labels.write(&records.iter().map(Record::label).collect::<Vec<u8>>())?;
        let bytes = spell(records);
        spelt.update(&bytes);
        progress.advance(bytes.len() as u64);
        text.write(&bytes)
    })?;
    for (name, output) in names.into_iter().zip([experts, final_p, labels, text]) {
        output.file.finish()?;
        receipt
            .files
            .insert(name.into(), FileEntry { bytes: output.bytes, sha256: hex::encode(output.hash.finalize()) });
    }

    let (final_p, labels, text) = (map(&paths[1])?, map(&paths[2])?, map(&paths[3])?);
    let own_bytes = &text[plan.ctx_bytes as usize..];
    receipt.stored_bpb = bits_per_byte(bytemuck::cast_slice(&final_p), &labels);
    receipt.text_ok = Sha256::digest(own_bytes) == spelt.finalize();
    receipt.labels_ok = first_misspelt(&labels, own_bytes.iter().copied()).is_none();
    Ok(receipt)
}
