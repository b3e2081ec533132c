//! One mapped block, and the checks that catch a misreading of its files.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;
use mixtrain_runtime::math::probability;
use mixtrain_runtime::spec::Columns;

use crate::cost::{bits_per_byte, row_bits};
use crate::dataset::DataSet;
use crate::error::{Error, Result};
use crate::files;
use crate::manifest::{EXPERTS, Entry, FINAL_P, LABELS, TEXT};

/// The experts are checked on this many runs of rows, spread over the block, so that opening does
/// not read hundreds of megabytes. A misreading shows on any of them.
const SAMPLE_RUNS: usize = 32;
const SAMPLE_RUN_ROWS: usize = 1024;
/// Recorded costs have six decimals.
const RECORDED_TOLERANCE: f64 = 1e-6;

/// A block: a row for each coded bit.
#[derive(Clone, Debug)]
pub struct Block {
    index: usize,
    entry: Entry,
    folder: PathBuf,
    columns: Columns,
    warmup_rows: usize,
    experts: Arc<Mmap>,
    final_p: Arc<Mmap>,
    labels: Arc<Mmap>,
    text: Arc<Mmap>,
}

/// The rows that a manifest's recorded cost turned out to cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    /// All of them.
    WholeBlock,
    /// Those after the warm-up.
    AfterWarmup,
    /// The recorded cost matches neither.
    Neither,
}

/// Checks that a block's file is there and has the size that the manifest implies.
pub fn check_size(path: &Path, expected: u64) -> Result<()> {
    let size = match fs::metadata(path) {
        Ok(metadata) => metadata.len(),
        Err(error) => return Err(Error::new(path, format!("is missing ({error}); download or pack the block again"))),
    };
    if size < 1024 && fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs")) {
        return Err(Error::new(path, "is a Git LFS pointer, not the data; run `git lfs pull`"));
    }
    let cure =
        if size < expected { "it was cut short, so download it again" } else { "check that they belong together" };
    if size != expected {
        return Err(Error::new(path, format!("has {size} bytes where the manifest's sizes need {expected}; {cure}")));
    }
    Ok(())
}

/// The first byte that `labels` does not spell, most significant bit first.
pub fn first_misspelt(labels: &[u8], bytes: impl IntoIterator<Item = u8>) -> Option<usize> {
    labels.as_chunks::<8>().0.iter().zip(bytes).position(|(bits, byte)| {
        let bits = u64::from_le_bytes(*bits);
        // The product gathers the low bit of each of the eight bytes into its top byte.
        bits & !0x0101_0101_0101_0101 != 0 || (bits.wrapping_mul(0x8040_2010_0804_0201) >> 56) as u8 != byte
    })
}

impl Block {
    /// The block's name in the manifest.
    pub fn id(&self) -> &str {
        &self.entry.id
    }

    /// Each row's coded bit, 0 or 1.
    pub fn labels(&self) -> &[u8] {
        &self.labels
    }

    /// Each row's recorded probability of a 1, out of 65536.
    pub fn final_p(&self) -> &[u16] {
        bytemuck::cast_slice(&self.final_p)
    }

    /// A row's natural-log logits, one for each column. Panics if there is no such row.
    pub fn logits(&self, row: usize) -> impl Iterator<Item = f32> {
        self.stored(row..row + 1).iter().zip(&self.columns.scales).map(|(&count, scale)| f32::from(count) * scale)
    }

    /// The bytes before the block.
    pub fn context(&self) -> &[u8] {
        &self.text[..self.text.len() - self.rows() / 8]
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.labels.len()
    }
}

#[doc(hidden)]
impl Block {
    /// Maps a block whose files have the right sizes, without looking at their content.
    pub(crate) fn map(data: &DataSet, index: usize) -> Result<Self> {
        let (manifest, folder) = (data.manifest(), data.folder(index));
        let [experts, final_p, labels, text] = manifest.file_sizes().map(|(name, size)| {
            let path = folder.join(name);
            check_size(&path, size).and_then(|()| files::map(&path)).map(Arc::new)
        });
        Ok(Self {
            index,
            entry: manifest.blocks[index].clone(),
            columns: manifest.columns(),
            warmup_rows: 8 * manifest.warmup_bytes,
            folder,
            experts: experts?,
            final_p: final_p?,
            labels: labels?,
            text: text?,
        })
    }

    /// Its place in the manifest.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its entry in the manifest.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// The stored columns.
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// The int8 values of some rows.
    pub fn stored(&self, rows: Range<usize>) -> &[i8] {
        let columns = self.columns.slots.len();
        bytemuck::cast_slice(&self.experts[rows.start * columns..rows.end * columns])
    }

    /// The mean logit of a row's experts, the final mixer left out.
    pub fn mean_logit(&self, row: usize) -> f32 {
        let experts = self.logits(row).zip(&self.columns.slots).filter(|(_, slot)| **slot != Columns::FINAL_MIXER);
        let (sum, count) = experts.fold((0.0, 0.0), |(sum, count), (logit, _)| (sum + logit, count + 1.0));
        sum / count
    }

    /// Which rows the recorded cost covers, and the recomputed cost of those (or of all).
    pub fn reading(&self) -> (Reading, f64) {
        let cost = |first: usize| bits_per_byte(&self.final_p()[first..], &self.labels[first..]);
        let matches = |cost: f64| (cost - self.entry.cmix_bits_per_byte).abs() <= RECORDED_TOLERANCE;
        let whole = cost(0);
        if matches(whole) {
            return (Reading::WholeBlock, whole);
        }
        let after = cost(self.warmup_rows);
        if matches(after) { (Reading::AfterWarmup, after) } else { (Reading::Neither, whole) }
    }

    /// Everything that shows the files to be damaged or misread.
    pub(crate) fn faults(&self) -> Vec<Error> {
        let fault = |name: &str, problem: String| Error::new(&self.folder.join(name), problem);
        let mut faults = Vec::new();
        let own_bytes = &self.text[self.context().len()..];
        if let Some(byte) = first_misspelt(&self.labels, own_bytes.iter().copied()) {
            faults.push(match self.labels.iter().position(|&label| label > 1) {
                Some(row) => {
                    let label = self.labels[row];
                    fault(
                        LABELS,
                        format!("row {row} has the label {label}, not 0 or 1; download or pack the block again"),
                    )
                }
                None => fault(TEXT, self.explain_misspelling(byte)),
            });
        }
        if self.final_p().iter().fold(false, |zero, &p| zero | (p == 0)) {
            let row = self.final_p().iter().take_while(|&&p| p != 0).count();
            faults.push(fault(
                FINAL_P,
                format!("row {row} has the probability 0, outside 1 to 65535; download or pack the block again"),
            ));
        }
        if faults.is_empty() {
            faults.extend(self.explain_experts().map(|problem| fault(EXPERTS, problem)));
        }
        faults
    }

    fn explain_misspelling(&self, byte: usize) -> String {
        let own_bytes = &self.text[self.context().len()..];
        let cause = if first_misspelt(&self.labels, self.text.iter().copied()).is_none() {
            "its two parts are swapped: put the context first and the block's own bytes second"
        } else if first_misspelt(&self.labels, own_bytes.iter().map(|byte| byte.reverse_bits())).is_none() {
            "the labels have each byte's lowest bit first: store the highest first"
        } else {
            "one of the two files is damaged or from another block: run `mixtrain verify`"
        };
        format!("{LABELS} does not hold the bits of this file's second part, from byte {byte} of the block; {cause}")
    }

    /// Bits per byte on the sampled rows, under the probability that `predict` gives a row.
    fn sampled_cost(&self, predict: impl Fn(usize) -> u16) -> f64 {
        let stride = self.rows().div_ceil(SAMPLE_RUNS);
        let runs = (0..self.rows()).step_by(stride);
        let rows = runs.flat_map(|start| start..self.rows().min(start + stride.min(SAMPLE_RUN_ROWS)));
        let (bits, count) =
            rows.fold((0.0, 0.0), |(bits, count), row| (bits + row_bits(predict(row), self.labels[row]), count + 1.0));
        8.0 * bits / count
    }

    fn explain_experts(&self) -> Option<String> {
        let recorded = self.sampled_cost(|row| self.final_p()[row]);
        let (cost, limit) = (self.sampled_cost(|row| probability(self.mean_logit(row))), 2.0 * recorded + 0.5);
        if cost <= limit {
            return None;
        }
        let transposed = self.sampled_cost(|row| {
            let counts = self.stored(0..self.rows())[row..].iter().step_by(self.rows());
            let sum: f32 = counts.zip(&self.columns.scales).map(|(&count, scale)| f32::from(count) * scale).sum();
            probability(sum / self.columns.scales.len() as f32)
        });
        let cause = if transposed <= limit {
            "the experts are transposed: store them a row at a time, not a column at a time"
        } else {
            "the experts may be transposed, shifted against the labels, unsigned or from another block: run `mixtrain verify`"
        };
        Some(format!("the experts' mean costs {cost:.3} bits per byte where final_p costs {recorded:.3}; {cause}"))
    }
}
