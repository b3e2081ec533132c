//! One mapped block.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mixtrain_runtime::spec::{Binding, Columns, Role, StreamKind};
use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::files::{sha256, stamp};
use mixtrain_support::{Content, Error, Result, ensure_at};

use crate::cost::{Cost, bits_per_byte, row_bits, total_bits};
use crate::manifest::{
    EXPERTS, Entry, FINAL_P, FileEntry, LABELS, Manifest, ONLINE, RIVAL_P, SKIPS, TEXT, WIDE_FINAL_P,
};

/// Recorded costs have six decimals.
const RECORDED_TOLERANCE: f64 = 1e-6;

/// A block: consecutive rows of one stream.
#[derive(Clone, Debug)]
pub struct Block {
    manifest: Arc<Manifest>,
    index: usize,
    root: PathBuf,
    folder: PathBuf,
    files: Arc<Files>,
    region: Option<u64>,
    online: Option<Arc<OnlineLogits>>,
}

/// What a model's online mixers before its network gave on each row of a block, having run along its stream.
#[derive(Debug)]
pub struct OnlineLogits {
    /// Changes with the mixers, and with any row that they have seen.
    pub identity: String,
    /// The quantised logits, row after row.
    pub content: Content,
    /// Their number in a row.
    pub width: usize,
}

#[derive(Debug)]
struct Files {
    experts: Content,
    final_p: Content,
    labels: Content,
    text: Option<Content>,
    wide_final_p: Option<Content>,
    rival_p: Option<Content>,
    skipped: Option<Content>,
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
    let missing = |error| Error::file(path, format!("is missing ({error}); download or pack the block again"));
    let size = fs::metadata(path).map_err(missing)?.len();
    let is_pointer = size < 1024 && fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs"));
    ensure_at!(!is_pointer, path, "is a Git LFS pointer, not the data; run `git lfs pull`");
    let cure =
        if size < expected { "it was cut short, so download it again" } else { "check that they belong together" };
    ensure_at!(size == expected, path, "has {size} bytes where the manifest's sizes need {expected}; {cure}");
    Ok(())
}

pub fn stamps(manifest: &Manifest, index: usize, folder: &Path) -> Result<Vec<String>> {
    let files = manifest.file_sizes(index).into_iter().map(|(name, size)| (folder.join(name), size));
    files.map(|(path, size)| check_size(&path, size).and_then(|()| stamp(&path))).collect()
}

/// Checks one file of a block against its recorded size and hash.
pub fn check_file(entry: &Entry, folder: &Path, (name, size): (&str, u64)) -> Result<()> {
    let path = folder.join(name);
    let FileEntry { bytes, sha256: hash } = &entry.files[name];
    check_size(&path, size)?;
    ensure_at!(*bytes == size, &path, "has {size} bytes, but the manifest lists {bytes}; correct the manifest");
    let is_intact = sha256(&*Content::open(&path)?).eq_ignore_ascii_case(hash);
    ensure_at!(is_intact, &path, "its SHA-256 differs from the manifest's; download or pack the block again");
    Ok(())
}

impl Block {
    /// The block's name in the manifest.
    pub fn id(&self) -> &str {
        &self.entry().id
    }

    /// Each row's coded bit, 0 or 1.
    pub fn labels(&self) -> &[u8] {
        &self.files.labels
    }

    /// Each row's recorded probability of a 1, out of 65536. A wider probability is rounded to 16 bits.
    pub fn final_p(&self) -> &[u16] {
        bytemuck::cast_slice(&self.files.final_p)
    }

    /// A row's recorded probability of a 1, with all its bits.
    #[inline(always)]
    pub fn probability(&self, row: usize) -> Probability {
        match &self.files.wide_final_p {
            Some(wide) => Probability::new(bytemuck::cast_slice(wide)[row], self.manifest.probability_bits),
            None => self.final_p()[row].into(),
        }
    }

    /// For each row, 1 if the model never codes it. `None` if the model codes every row.
    pub fn skipped(&self) -> Option<&[u8]> {
        self.files.skipped.as_deref()
    }

    /// A row's natural-log logit in each column with the role [`Role::Expert`], unless there is no such row.
    pub fn expert_logits(&self, row: usize) -> Option<impl Iterator<Item = f32>> {
        let values = self.logits(row)?.zip(self.columns().iter());
        Some(values.filter(|(_, column)| column.role == Role::Expert).map(|(logit, _)| logit))
    }

    /// A row's value in every one of [`Self::columns`], unless there is no such row. A column with the role
    /// [`Role::Final`] is the compressor's answer, so a model that reads all of these does not replace it.
    pub fn logits(&self, row: usize) -> Option<impl Iterator<Item = f32>> {
        let stored = (row < self.rows()).then(|| self.stored(row..row + 1))?;
        Some(self.columns().iter().enumerate().map(|(at, column)| match column.role {
            Role::Context => self.columns().integer_at(at).read(stored) as f32,
            _ => column.dequantise(stored[at]),
        }))
    }

    /// The columns, each with its name and its role.
    pub fn columns(&self) -> &Columns {
        self.manifest.columns()
    }

    /// The rows at its start that a model sees, but that no score counts.
    pub fn warmup_rows(&self) -> usize {
        self.rows().min(8 * self.manifest.warmup_bytes)
    }

    /// Whether the model never codes a row.
    #[inline(always)]
    pub fn is_skipped(&self, row: usize) -> bool {
        self.files.skipped.as_ref().is_some_and(|skipped| skipped.get(row).is_some_and(|&flag| flag != 0))
    }

    /// The bytes before the block, which are empty for a stream without text.
    pub fn context(&self) -> &[u8] {
        &self.text()[..self.text().len().saturating_sub(self.rows() / 8)]
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.files.labels.len()
    }
}

/// For mixtrain's own crates. These may change in any release.
#[doc(hidden)]
impl Block {
    /// Maps a block whose files have the right sizes, without looking at their content.
    pub(crate) fn map(manifest: &Arc<Manifest>, index: usize, root: &Path, folder: PathBuf) -> Result<Self> {
        let mut files = HashMap::new();
        for (name, size) in manifest.file_sizes(index) {
            let path = folder.join(name);
            check_size(&path, size)?;
            if name == ONLINE {
                continue;
            }
            let content = if name == EXPERTS { Content::open_bulk(&path) } else { Content::open(&path) };
            files.insert(name, content?);
        }
        let [experts, final_p, labels] =
            [EXPERTS, FINAL_P, LABELS].map(|name| files.remove(name).expect("every block has these files"));
        let [text, skipped, wide_final_p, rival_p] =
            [TEXT, SKIPS, WIDE_FINAL_P, RIVAL_P].map(|name| files.remove(name));
        let files = Arc::new(Files { experts, final_p, labels, text, wide_final_p, rival_p, skipped });
        Ok(Self { manifest: Arc::clone(manifest), index, root: root.into(), folder, files, region: None, online: None })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The same block, of which only the rows of one region are to be trained on.
    pub fn restricted_to(self, region: Option<u64>) -> Self {
        Self { region, ..self }
    }

    /// The same block, with or without the logits of a model's online mixers.
    pub fn with_online_logits(self, logits: Option<OnlineLogits>) -> Self {
        Self { online: logits.map(Arc::new), ..self }
    }

    pub fn online_logits(&self) -> Option<&OnlineLogits> {
        self.online.as_deref()
    }

    /// The logits that `pack` stored, if it ran online mixers.
    pub fn packed_online_logits(&self) -> Result<Option<OnlineLogits>> {
        let Some(mixers) = &self.manifest.online_before else { return Ok(None) };
        let content = Content::open_bulk(&self.folder.join(ONLINE))?;
        Ok(Some(OnlineLogits { identity: self.entry().files[ONLINE].sha256.clone(), content, width: mixers.outputs() }))
    }

    /// A row in the columns of a model, with the logits of its online mixers if the block has been given those.
    #[inline(always)]
    pub fn model_row<'a>(&'a self, row: usize, binding: &'a mut Binding) -> &'a [i8] {
        let online = self.online.as_ref().map_or(&[][..], |own| &own.content[row * own.width..][..own.width]);
        binding.quantised_row(self.stored(row..row + 1), bytemuck::cast_slice(online))
    }

    /// The region's value in the column that selects the weights.
    pub fn region(&self) -> Option<u64> {
        self.region
    }

    /// Identifies the block's content, as the manifest describes it, and its region.
    pub fn digest(&self) -> String {
        self.manifest.block_digest(self.index) + &self.region.map_or(String::new(), |region| format!(" {region}"))
    }

    pub fn stamps(&self) -> Result<Vec<String>> {
        stamps(&self.manifest, self.index, &self.folder)
    }

    /// Checks the block's files against the manifest's sizes and hashes.
    pub fn check_hashes(&self) -> Result<()> {
        let mut files = self.manifest.file_sizes(self.index).into_iter();
        files.try_for_each(|file| check_file(self.entry(), &self.folder, file))
    }

    /// The context, then the block's own bytes. It is empty for a stream without text.
    pub fn text(&self) -> &[u8] {
        self.files.text.as_deref().unwrap_or_default()
    }

    /// The block's bytes without their context.
    pub(crate) fn own_text(&self) -> &[u8] {
        &self.text()[self.context().len()..]
    }

    pub fn kind(&self) -> StreamKind {
        self.manifest.kind()
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn probabilities(&self, rows: Range<usize>) -> impl Iterator<Item = Probability> {
        rows.map(|row| self.probability(row))
    }

    /// The stored numerators of the probabilities, if they have more than 16 bits.
    pub(crate) fn wide_final_p(&self) -> &[u32] {
        self.files.wide_final_p.as_ref().map_or(&[], |wide| bytemuck::cast_slice(wide))
    }

    pub fn coded_rows(&self, rows: Range<usize>) -> usize {
        self.skipped().map_or(rows.len(), |skipped| skipped[rows].iter().filter(|&&flag| flag == 0).count())
    }

    /// The cost of the coded rows from `first` on, given each row's probability.
    pub fn cost(&self, probability: impl Fn(usize) -> Probability, first: usize) -> Cost {
        let rows = first.min(self.rows())..self.rows();
        let bits = match self.files.skipped {
            None => total_bits(rows.clone().map(probability), &self.files.labels[rows.clone()]),
            Some(_) => {
                let coded = rows.clone().filter(|&row| !self.is_skipped(row));
                coded.fold(0.0, |bits, row| bits + row_bits(probability(row), self.files.labels[row]))
            }
        };
        Cost { bits, rows: self.coded_rows(rows) }
    }

    /// The compressor's cost on the coded rows from `first` on.
    pub fn recorded_cost(&self, first: usize) -> Cost {
        self.cost(|row| self.probability(row), first)
    }

    /// The rival's cost on the same rows, if the recording has a rival.
    pub fn rival_cost(&self, first: usize) -> Option<Cost> {
        let numerators: &[u32] = bytemuck::cast_slice(self.files.rival_p.as_ref()?);
        Some(self.cost(|row| Probability::new(numerators[row], ProbabilityBits::WIDEST), first))
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn entry(&self) -> &Entry {
        &self.manifest.blocks[self.index]
    }

    pub fn stored(&self, rows: Range<usize>) -> &[i8] {
        let columns = self.manifest.row_bytes;
        bytemuck::cast_slice(&self.files.experts[rows.start * columns..rows.end * columns])
    }

    /// Starts to read some rows from the disk, for a later [`Self::stored`].
    pub fn read_ahead(&self, rows: Range<usize>) {
        let columns = self.manifest.row_bytes;
        self.files.experts.read_ahead(rows.start * columns..rows.end * columns);
    }

    pub fn mean_logit(&self, row: usize) -> f32 {
        let experts = self.expert_logits(row).into_iter().flatten();
        let (sum, count) = experts.fold((0.0, 0.0), |(sum, count), logit| (sum + logit, count + 1.0));
        sum / count
    }

    /// Which rows the recorded cost covers, and the recomputed cost of those (or of all).
    pub fn reading(&self) -> (Reading, f64) {
        let cost = |first: usize| bits_per_byte(self.probabilities(first..self.rows()), &self.files.labels[first..]);
        let matches = |cost: f64| (cost - self.entry().cmix_bits_per_byte).abs() <= RECORDED_TOLERANCE;
        let whole = cost(0);
        if matches(whole) {
            return (Reading::WholeBlock, whole);
        }
        let after = cost(self.warmup_rows());
        if matches(after) { (Reading::AfterWarmup, after) } else { (Reading::Neither, whole) }
    }
}
