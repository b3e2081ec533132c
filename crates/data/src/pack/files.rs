//! Writing one block's files, and the receipt that describes them.

use std::collections::BTreeMap;
use std::path::Path;

use mixtrain_runtime::spec::{Quantiser, Role, StreamKind};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::files::sha256;
use mixtrain_support::replace::Replacement;
use mixtrain_support::{Content, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::cost::bits_per_byte;
use crate::layout::Layout;
use crate::manifest::{EXPERTS, FINAL_P, FileEntry, LABELS, RIVAL_P, SKIPS, TEXT, WIDE_FINAL_P};
use crate::misreading::first_misspelt;
use crate::trace::TraceRows;

/// What the manifest needs to know about a written block.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Changes with the trace's path, size, time or layout.
    pub trace_stamp: String,
    pub files: BTreeMap<String, FileEntry>,
    pub clip_counts: Vec<u64>,
    pub overrides: u64,
    pub dead_slot_peak: f32,
    /// How many rows there are up to and including the last coded one.
    #[serde(default)]
    pub coded_until: u64,
    /// The block's cost from the trace's records, and from the files as read back.
    pub trace_bpb: f64,
    pub stored_bpb: f64,
    /// Whether the stored text is what the records spell, and the stored labels its bits.
    pub text_ok: bool,
    pub labels_ok: bool,
}

impl Receipt {
    pub fn rows(&self) -> u64 {
        self.files[LABELS].bytes
    }

    /// Whether `folder` has all its files, intact.
    pub fn describes(&self, folder: &Path) -> bool {
        let is_intact = |(name, file): (&String, &FileEntry)| {
            Content::open(&folder.join(name)).is_ok_and(|content| sha256(&*content) == file.sha256)
        };
        self.files.iter().all(is_intact)
    }
}

/// A file that is hashed as it is written, or only hashed.
pub struct Output {
    file: Option<Replacement>,
    hash: Sha256,
    bytes: u64,
}

impl Output {
    pub fn new(path: Option<&Path>) -> Result<Self> {
        Ok(Self { file: path.map(Replacement::new).transpose()?, hash: Sha256::new(), bytes: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        self.file.as_mut().map_or(Ok(()), |file| file.write(bytes))
    }

    /// Puts the file in place.
    pub fn finish(self) -> Result<FileEntry> {
        self.file.map_or(Ok(()), Replacement::finish_unsynced)?;
        Ok(FileEntry { bytes: self.bytes, sha256: hex::encode(self.hash.finalize()) })
    }
}

pub struct BlockFiles<'a> {
    layout: &'a Layout,
    /// Without a folder, the files are only hashed.
    folder: Option<&'a Path>,
    outputs: BTreeMap<&'static str, Output>,
    receipt: Receipt,
    rows: u64,
    bits: f64,
    text_hash: Sha256,
}

impl<'a> BlockFiles<'a> {
    /// Starts a block. `context` is the text before it, and `None` for a stream without text.
    pub fn new(layout: &'a Layout, folder: Option<&'a Path>, context: Option<&[u8]>) -> Result<Self> {
        let kind = if context.is_some() { StreamKind::Text } else { StreamKind::Rows };
        let optional = [
            kind.is_text().then_some(TEXT),
            layout.has_skips(kind).then_some(SKIPS),
            (!layout.final_p.bits.is_narrow()).then_some(WIDE_FINAL_P),
            layout.rival.is_some().then_some(RIVAL_P),
        ];
        let names = [EXPERTS, FINAL_P, LABELS].into_iter().chain(optional.into_iter().flatten());
        let open = |name: &'static str| Ok((name, Output::new(folder.map(|folder| folder.join(name)).as_deref())?));
        let receipt = Receipt { clip_counts: vec![0; layout.columns.len()], ..Receipt::default() };
        let outputs = names.map(open).collect::<Result<_>>()?;
        let mut files = Self { layout, folder, outputs, receipt, rows: 0, bits: 0.0, text_hash: Sha256::new() };
        files.write(TEXT, context.unwrap_or_default()).map(|()| files)
    }

    fn write(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.outputs.get_mut(name).map_or(Ok(()), |output| output.write(bytes))
    }

    /// Appends rows that start at a byte.
    pub fn append(&mut self, rows: &TraceRows) -> Result<()> {
        let columns = &self.layout.columns;
        let row_bytes = columns.row_bytes();
        let mut stored = vec![0; rows.labels.len() * row_bytes];
        let quantiser = Quantiser::new(columns);
        for row in rows.coded() {
            let values = rows.values_of(row);
            let stored = &mut stored[row * row_bytes..][..row_bytes];
            Isa::best().run(
                #[inline(always)]
                || quantiser.store(values, stored),
            );
            for (at, _) in stored[..columns.len()].iter().enumerate().filter(|(_, own)| own.unsigned_abs() == 127) {
                self.receipt.clip_counts[at] +=
                    u64::from(columns[at].role != Role::Context && columns[at].clips(values[at]));
            }
            self.receipt.coded_until = self.rows + row as u64 + 1;
        }
        self.receipt.dead_slot_peak = self.receipt.dead_slot_peak.max(rows.dead_slot_peak);
        self.receipt.overrides += rows.overrides;
        self.rows += rows.labels.len() as u64;
        self.bits += rows.bits();
        let text = rows.text();
        self.text_hash.update(&text);
        let narrow: Vec<u16> = rows.final_p.iter().map(|p| p.numerator(ProbabilityBits::NARROW) as u16).collect();
        let wide: Vec<u32> = rows.final_p.iter().map(|p| p.numerator(self.layout.final_p.bits)).collect();
        self.write(EXPERTS, bytemuck::cast_slice(&stored))?;
        self.write(FINAL_P, bytemuck::cast_slice(&narrow))?;
        self.write(WIDE_FINAL_P, bytemuck::cast_slice(&wide))?;
        let rival: Vec<u32> = rows.rival_p.iter().map(|p| p.numerator(ProbabilityBits::WIDEST)).collect();
        self.write(RIVAL_P, bytemuck::cast_slice(&rival))?;
        self.write(LABELS, &rows.labels)?;
        self.write(SKIPS, &rows.skipped)?;
        self.write(TEXT, &text)
    }

    /// Puts the files in place, and reads them back.
    pub fn finish(self) -> Result<Receipt> {
        let mut receipt = Receipt { trace_bpb: 8.0 * self.bits / self.rows as f64, ..self.receipt };
        for (name, output) in self.outputs {
            receipt.files.insert(name.into(), output.finish()?);
        }
        let Some(folder) = self.folder else { return Ok(receipt) };
        let open = |name: &str| Content::open(&folder.join(name));
        let labels = open(LABELS)?;
        let bits = self.layout.final_p.bits;
        let final_p = open(if bits.is_narrow() { FINAL_P } else { WIDE_FINAL_P })?;
        receipt.stored_bpb = match bits.is_narrow() {
            true => bits_per_byte(bytemuck::cast_slice::<u8, u16>(&final_p).iter().map(|&p| p.into()), &labels),
            false => bits_per_byte(bytemuck::cast_slice(&final_p).iter().map(|&p| Probability::new(p, bits)), &labels),
        };
        let text = receipt.files.contains_key(TEXT).then(|| open(TEXT)).transpose()?;
        let own_bytes = text.as_ref().map(|text| &text[text.len() - labels.len() / 8..]);
        receipt.text_ok = own_bytes.is_none_or(|own| Sha256::digest(own) == self.text_hash.finalize());
        receipt.labels_ok = own_bytes.is_none_or(|own| first_misspelt(&labels, own.iter().copied()).is_none());
        Ok(receipt)
    }
}
