//! One mapped block.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mixtrain_runtime::spec::{Columns, Role, StreamKind};
use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::files::{sha256, stamp};
use mixtrain_support::{Content, Error, Result, bail_at, ensure_at};

use crate::cost::{Cost, bits_per_byte, row_bits, total_bits};
use crate::manifest::{EXPERTS, Entry, FINAL_P, LABELS, Manifest, RIVAL_P, SKIPS, TEXT, WIDE_FINAL_P};

/// Recorded costs have six decimals.
const RECORDED_TOLERANCE: f64 = 1e-6;

/// A block: consecutive rows of one stream.
#[derive(Clone, Debug)]
pub struct Block {
    manifest: Arc<Manifest>,
    index: usize,
    root: PathBuf,
    folder: PathBuf,
    experts: Arc<Content>,
    final_p: Arc<Content>,
    labels: Arc<Content>,
    text: Option<Arc<Content>>,
    wide_final_p: Option<Arc<Content>>,
    rival_p: Option<Arc<Content>>,
    skipped: Option<Arc<Content>>,
    region: Option<u64>,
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
        Err(error) => bail_at!(path, "is missing ({error}); download or pack the block again"),
    };
    if size < 1024 && fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"version https://git-lfs")) {
        bail_at!(path, "is a Git LFS pointer, not the data; run `git lfs pull`");
    }
    let cure =
        if size < expected { "it was cut short, so download it again" } else { "check that they belong together" };
    ensure_at!(size == expected, path, "has {size} bytes where the manifest's sizes need {expected}; {cure}");
    Ok(())
}

/// The sizes and times of a block's files.
pub fn stamps(manifest: &Manifest, index: usize, folder: &Path) -> Result<Vec<String>> {
    let files = manifest.file_sizes(index).into_iter().map(|(name, size)| (folder.join(name), size));
    files.map(|(path, size)| check_size(&path, size).and_then(|()| stamp(&path))).collect()
}

/// Checks one file of a block against its recorded size and hash.
pub fn check_file(entry: &Entry, folder: &Path, (name, size): (&str, u64)) -> Result<()> {
    let path = folder.join(name);
    let recorded = &entry.files[name];
    check_size(&path, size)?;
    if recorded.bytes != size {
        let problem = format!("has {size} bytes, but the manifest lists {}; correct the manifest", recorded.bytes);
        return Err(Error::file(&path, problem));
    }
    if !sha256(&*Content::open(&path)?).eq_ignore_ascii_case(&recorded.sha256) {
        bail_at!(&path, "its SHA-256 differs from the manifest's; download or pack the block again");
    }
    Ok(())
}

impl Block {
    /// The block's name in the manifest.
    pub fn id(&self) -> &str {
        &self.entry().id
    }

    /// Each row's coded bit, 0 or 1.
    pub fn labels(&self) -> &[u8] {
        &self.labels
    }

    /// Each row's recorded probability of a 1, out of 65536. One of more bits is rounded to that.
    pub fn final_p(&self) -> &[u16] {
        bytemuck::cast_slice(&self.final_p)
    }

    /// A row's recorded probability of a 1, with all its bits.
    #[inline(always)]
    pub fn probability(&self, row: usize) -> Probability {
        match &self.wide_final_p {
            Some(wide) => Probability::new(bytemuck::cast_slice(wide)[row], self.manifest.probability_bits),
            None => self.final_p()[row].into(),
        }
    }

    /// For each row, 1 if the model never codes it. There is none where it codes every row.
    pub fn skipped(&self) -> Option<&[u8]> {
        self.skipped.as_ref().map(|skipped| &skipped[..])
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
        self.skipped.as_ref().is_some_and(|skipped| skipped.get(row).is_some_and(|&flag| flag != 0))
    }

    /// The bytes before the block. There are none where the rows spell no text.
    pub fn context(&self) -> &[u8] {
        &self.text()[..self.text().len().saturating_sub(self.rows() / 8)]
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.labels.len()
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
            let content = if name == EXPERTS { Content::open_bulk(&path) } else { Content::open(&path) };
            files.insert(name, Arc::new(content?));
        }
        let [experts, final_p, labels] = [EXPERTS, FINAL_P, LABELS].map(|name| Arc::clone(&files[name]));
        let [text, skipped, wide_final_p, rival_p] =
            [TEXT, SKIPS, WIDE_FINAL_P, RIVAL_P].map(|name| files.remove(name));
        Ok(Self {
            manifest: Arc::clone(manifest),
            index,
            root: root.into(),
            folder,
            experts,
            final_p,
            labels,
            text,
            skipped,
            wide_final_p,
            rival_p,
            region: None,
        })
    }

    /// Its data set's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Its own folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The same block, of which only the rows of one region are to be trained on.
    pub fn restricted_to(self, region: Option<u64>) -> Self {
        Self { region, ..self }
    }

    /// That region's value in the column that chooses it.
    pub fn region(&self) -> Option<u64> {
        self.region
    }

    /// Names its content, as the manifest describes it, and its region.
    pub fn digest(&self) -> String {
        self.manifest.block_digest(self.index) + &self.region.map_or(String::new(), |region| format!(" {region}"))
    }

    /// The sizes and times of its files.
    pub fn stamps(&self) -> Result<Vec<String>> {
        stamps(&self.manifest, self.index, &self.folder)
    }

    /// Checks that its files are those that the manifest describes.
    pub fn check_hashes(&self) -> Result<()> {
        self.manifest
            .file_sizes(self.index)
            .into_iter()
            .try_for_each(|file| check_file(self.entry(), &self.folder, file))
    }

    /// Its context, then its own bytes; nothing where the rows spell no text.
    pub fn text(&self) -> &[u8] {
        self.text.as_ref().map_or(&[], |text| text)
    }

    /// Whether its stream has text.
    pub fn kind(&self) -> StreamKind {
        self.manifest.kind()
    }

    /// Its data set's manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The recorded probabilities of some rows.
    pub fn probabilities(&self, rows: Range<usize>) -> impl Iterator<Item = Probability> {
        rows.map(|row| self.probability(row))
    }

    /// The numerators of those that have more than 16 bits, as stored.
    pub(crate) fn wide_final_p(&self) -> &[u32] {
        self.wide_final_p.as_ref().map_or(&[], |wide| bytemuck::cast_slice(wide))
    }

    /// How many of some rows the model codes.
    pub fn coded_rows(&self, rows: Range<usize>) -> usize {
        self.skipped().map_or(rows.len(), |skipped| skipped[rows].iter().filter(|&&flag| flag == 0).count())
    }

    /// The cost of the coded rows from `first` on, given each row's probability.
    pub fn cost(&self, probability: impl Fn(usize) -> Probability, first: usize) -> Cost {
        let rows = first.min(self.rows())..self.rows();
        let bits = match self.skipped {
            None => total_bits(rows.clone().map(probability), &self.labels[rows.clone()]),
            Some(_) => {
                let coded = rows.clone().filter(|&row| !self.is_skipped(row));
                coded.fold(0.0, |bits, row| bits + row_bits(probability(row), self.labels[row]))
            }
        };
        Cost { bits, rows: self.coded_rows(rows) }
    }

    /// What the compressor spent on them.
    pub fn recorded_cost(&self, first: usize) -> Cost {
        self.cost(|row| self.probability(row), first)
    }

    /// What the rival spent on them, if the recording has one.
    pub fn rival_cost(&self, first: usize) -> Option<Cost> {
        let numerators: &[u32] = bytemuck::cast_slice(self.rival_p.as_ref()?);
        Some(self.cost(|row| Probability::new(numerators[row], ProbabilityBits::WIDEST), first))
    }

    /// Its place in the manifest.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its entry in the manifest.
    pub fn entry(&self) -> &Entry {
        &self.manifest.blocks[self.index]
    }

    /// Some rows as they are stored.
    pub fn stored(&self, rows: Range<usize>) -> &[i8] {
        let columns = self.manifest.row_bytes;
        bytemuck::cast_slice(&self.experts[rows.start * columns..rows.end * columns])
    }

    /// The mean logit of a row's experts.
    pub fn mean_logit(&self, row: usize) -> f32 {
        let experts = self.expert_logits(row).into_iter().flatten();
        let (sum, count) = experts.fold((0.0, 0.0), |(sum, count), logit| (sum + logit, count + 1.0));
        sum / count
    }

    /// Which rows the recorded cost covers, and the recomputed cost of those (or of all).
    pub fn reading(&self) -> (Reading, f64) {
        let cost = |first: usize| bits_per_byte(self.probabilities(first..self.rows()), &self.labels[first..]);
        let matches = |cost: f64| (cost - self.entry().cmix_bits_per_byte).abs() <= RECORDED_TOLERANCE;
        let whole = cost(0);
        if matches(whole) {
            return (Reading::WholeBlock, whole);
        }
        let after = cost(self.warmup_rows());
        if matches(after) { (Reading::AfterWarmup, after) } else { (Reading::Neither, whole) }
    }
}
