//! `manifest.json`: the keys that readers need, and their limits. Other keys are ignored.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::ops::Range;
use std::path::Path;

use mixtrain_runtime::ProbabilityBits;
use mixtrain_runtime::file::Stream;
use mixtrain_runtime::spec::{Binding, Columns, Mixers, Spec, StreamKind};
use mixtrain_support::files::{check_version, read_json, sha256};
use mixtrain_support::{At, Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::layout::Rival;

/// The newest version. A manifest without one is version 1, which has slots, and blocks of one size.
/// Version 2 has one stream, with its text, and probabilities of 16 bits. Version 3 has no rival, and no online mixers.
pub const FORMAT_VERSION: u32 = 4;
/// The experts' int8 logits.
pub const EXPERTS: &str = "experts_i8.bin";
pub const FINAL_P: &str = "final_p_u16.bin";
/// The compressor's probabilities with all their bits, if they have more than 16.
pub const WIDE_FINAL_P: &str = "final_p_u32.bin";
/// The rival's probabilities, out of 2^31.
pub const RIVAL_P: &str = "rival_p_u32.bin";
/// The int8 logits of the online mixers that `pack` ran along the whole stream.
pub const ONLINE: &str = "online_i8.bin";
pub const LABELS: &str = "labels_u8.bin";
/// The bytes before the block, then its own.
pub const TEXT: &str = "bytes_ctx.bin";
/// 1 for each row that the model never codes.
pub const SKIPS: &str = "skips_u8.bin";
/// The only bit order that cmix uses.
pub const BIT_ORDER: &str = "MSB-first";
/// Most blocks in a data set, and so most streams.
pub const MAX_BLOCKS: usize = 20_000;
/// Most bytes in a block, and in its context.
pub const MAX_BLOCK_BYTES: usize = 1 << 26;
pub(crate) const MAX_CORPUS_BYTES: u64 = mixtrain_runtime::spec::Selector::MAX_STREAM_BYTES;

pub fn check_stream_count(streams: usize) -> Result<()> {
    let fits = streams <= MAX_BLOCKS;
    ensure!(fits, "there are more streams than the limit of {MAX_BLOCKS}; give fewer, or check new_stream");
    Ok(())
}

/// What a compressor coded from one cold start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamEntry {
    pub name: String,
    #[serde(flatten)]
    pub identity: Stream,
}

/// What a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    /// Fitting.
    Train,
    /// Choosing between models.
    Val,
    /// Reporting.
    Test,
}

impl Split {
    /// The three splits.
    pub const ALL: [Self; 3] = [Self::Train, Self::Val, Self::Test];
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The half of the stream in which a block starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Half {
    Early,
    Late,
}

impl Half {
    pub const ALL: [Self; 2] = [Self::Early, Self::Late];

    /// The half in which byte `offset` of a stream of `bytes` lies.
    pub fn of(offset: u64, bytes: u64) -> Self {
        if 2 * offset < bytes { Self::Early } else { Self::Late }
    }
}

impl fmt::Display for Half {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub bytes: u64,
    /// Its SHA-256 in hexadecimal.
    pub sha256: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    /// The block's name, which is also its folder's.
    pub id: String,
    pub split: Split,
    /// The index of the block's stream in `streams`.
    #[serde(default)]
    pub stream: usize,
    /// The block's offset in that stream.
    pub byte_start: u64,
    pub half: Half,
    pub cmix_bits_per_byte: f64,
    /// The block's length and its context's, if they are less than the manifest's.
    pub own_bytes: Option<usize>,
    pub own_ctx_bytes: Option<usize>,
    /// The number of rows, if that is no multiple of eight.
    pub own_rows: Option<usize>,
    pub files: BTreeMap<String, FileEntry>,
}

impl Entry {
    /// Identifies the block's text, whichever data set holds it.
    pub fn fingerprint(&self) -> String {
        self.files[LABELS].sha256.to_lowercase()
    }
}

/// The compressor's recorded mean costs. Fields have the names of the file's keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Anchors {
    pub cmix_full_corpus_bits_per_byte: Option<f64>,
    cmix_full_corpus_bits_per_bit: Option<f64>,
    blocks_mean_bits_per_byte: Option<f64>,
    train_mean_bits_per_byte: Option<f64>,
    val_mean_bits_per_byte: Option<f64>,
    test_mean_bits_per_byte: Option<f64>,
    early_mean_bits_per_byte: Option<f64>,
    late_mean_bits_per_byte: Option<f64>,
}

impl Anchors {
    /// From the whole stream's cost and each block's. An empty group of blocks has no mean.
    pub fn new(corpus: Option<f64>, blocks: &[(Split, Half, f64)]) -> Self {
        let mean = |split: Option<Split>, half: Option<Half>| {
            let group = blocks.iter().filter(|own| split.unwrap_or(own.0) == own.0 && half.unwrap_or(own.1) == own.1);
            let (sum, count) = group.fold((0.0, 0.0), |(sum, count), block| (sum + block.2, count + 1.0));
            (count > 0.0).then(|| sum / count)
        };
        Self {
            cmix_full_corpus_bits_per_byte: corpus,
            cmix_full_corpus_bits_per_bit: corpus.map(|bpb| bpb / 8.0),
            blocks_mean_bits_per_byte: mean(None, None),
            train_mean_bits_per_byte: mean(Some(Split::Train), None),
            val_mean_bits_per_byte: mean(Some(Split::Val), None),
            test_mean_bits_per_byte: mean(Some(Split::Test), None),
            early_mean_bits_per_byte: mean(None, Some(Half::Early)),
            late_mean_bits_per_byte: mean(None, Some(Half::Late)),
        }
    }

    pub fn entries(&self) -> Vec<(String, Option<f64>)> {
        let keys = serde_json::json!(self);
        keys.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.as_f64())).collect()
    }
}

/// A data set's description. Fields have the names of the file's keys.
#[derive(Clone, Debug, Deserialize)]
pub struct Manifest {
    #[serde(default)]
    pub dataset: String,
    /// The compressor that was recorded, when it is not cmix.
    pub source: Option<String>,
    prize: Option<bool>,
    pub rival: Option<Rival>,
    /// The online mixers whose logits the blocks hold.
    pub online_before: Option<Mixers>,
    pub corpus_bytes: u64,
    /// A version 1 or 2 manifest lists no streams, so reading fills in its single stream.
    #[serde(default)]
    pub streams: Vec<StreamEntry>,
    #[serde(default)]
    lacks_text: bool,
    /// Whether the trace had no record for some bits, so that they count as free. Earlier releases did not say.
    #[serde(default)]
    pub coded_rows_only: bool,
    /// Whether the blocks are only the start of a recording, because a pipe was killed or had a fault.
    #[serde(default)]
    pub cut_short: bool,
    #[serde(default)]
    pub probability_bits: ProbabilityBits,
    #[serde(default)]
    pub vouched_columns: BTreeSet<String>,
    /// Whether twins have shown that no recorded value leaks its bit.
    #[serde(default)]
    pub proved: bool,
    pub bit_order: String,
    pub warmup_bytes: usize,
    pub n_blocks: Option<usize>,
    pub block_bytes: usize,
    pub block_bits: usize,
    pub ctx_bytes: usize,
    pub n_expert_cols: usize,
    #[serde(default)]
    expert_col_to_trace_slot: Vec<u8>,
    /// Filled in from the slots when the file has none.
    named_columns: Option<Columns>,
    #[serde(skip)]
    pub row_bytes: usize,
    /// The columns in the form that goes into a block's digest.
    #[serde(skip)]
    digested_columns: serde_json::Value,
    specialist_column: Option<String>,
    #[serde(default)]
    pub has_skips: bool,
    #[serde(default)]
    stream_start_hashes: Vec<String>,
    int8_scales: Vec<f32>,
    pub int8_clip_counts_per_col: Option<Vec<u64>>,
    #[serde(default)]
    pub anchors: Anchors,
    pub blocks: Vec<Entry>,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        check_version(path, "manifest", FORMAT_VERSION)?;
        let mut manifest: Self = read_json(path, "manifest")?;
        manifest.check().at(path)?;
        Ok(manifest)
    }

    /// The name of the recorded compressor.
    pub fn baseline(&self) -> &str {
        self.source.as_deref().unwrap_or("cmix")
    }

    pub fn kind(&self) -> StreamKind {
        if self.lacks_text { StreamKind::Rows } else { StreamKind::Text }
    }

    /// How a model reads these rows, or why it cannot.
    pub fn bind(&self, spec: &Spec) -> Result<Binding> {
        Binding::new(spec, self.columns(), self.kind())
    }

    /// Whether the blocks hold the very logits that a model's online mixers before its network would give.
    pub fn has_online_logits_of(&self, spec: &Spec) -> bool {
        let experts =
            |columns: &Columns| Vec::from_iter(columns.experts().into_iter().map(|at| columns[at].name.clone()));
        self.online_before == spec.online.before && experts(self.columns()) == experts(&spec.columns)
    }

    pub fn columns(&self) -> &Columns {
        self.named_columns.as_ref().expect("a manifest that was read has columns")
    }

    /// The expert that differs most from the others.
    pub fn specialist(&self) -> Option<String> {
        self.specialist_column.clone()
    }

    /// Whether the compressor's weights and code count twice, as in the Hutter Prize.
    pub fn is_in_prize(&self) -> bool {
        crate::layout::is_in_prize(self.prize, self.baseline())
    }

    pub fn stream_of(&self, index: usize) -> &StreamEntry {
        &self.streams[self.blocks[index].stream]
    }

    pub fn rows(&self, index: usize) -> usize {
        let entry = &self.blocks[index];
        entry.own_rows.unwrap_or(8 * entry.own_bytes.unwrap_or(self.block_bytes))
    }

    /// Where a block lies in its stream.
    pub fn bytes(&self, index: usize) -> Range<u64> {
        let entry = &self.blocks[index];
        entry.byte_start..entry.byte_start + entry.own_bytes.unwrap_or(self.block_bytes) as u64
    }

    /// Each file of a block, and the size that it must have.
    pub fn file_sizes(&self, index: usize) -> Vec<(&'static str, u64)> {
        let rows = self.rows(index) as u64;
        let text = self.blocks[index].own_ctx_bytes.unwrap_or(self.ctx_bytes) as u64 + rows / 8;
        let files = [
            (true, EXPERTS, rows * self.row_bytes as u64),
            (true, FINAL_P, 2 * rows),
            (true, LABELS, rows),
            (!self.lacks_text, TEXT, text),
            (self.has_skips, SKIPS, rows),
            (!self.probability_bits.is_narrow(), WIDE_FINAL_P, 4 * rows),
            (self.rival.is_some(), RIVAL_P, 4 * rows),
            (
                self.online_before.is_some(),
                ONLINE,
                rows * self.online_before.as_ref().map_or(0, Mixers::outputs) as u64,
            ),
        ];
        files.into_iter().filter(|file| file.0).map(|(_, name, size)| (name, size)).collect()
    }

    /// Identifies a block's content. Runs and captures store digests, so a version 1 block's digest must never change.
    pub fn block_digest(&self, index: usize) -> String {
        let Self { blocks, int8_scales, digested_columns: columns, ctx_bytes, .. } = self;
        let hash = |(name, _): (&str, u64)| blocks[index].files[name].sha256.to_lowercase();
        let hashes: Vec<String> = self.file_sizes(index).into_iter().map(hash).collect();
        let scales: Vec<u32> = int8_scales.iter().map(|scale| scale.to_bits()).collect();
        sha256(serde_json::to_string(&(hashes, scales, columns, ctx_bytes)).expect("these are plain data"))
    }

    fn check(&mut self) -> Result<()> {
        let order = &self.bit_order;
        ensure!(order == BIT_ORDER, "bit_order is {order:?}; only {BIT_ORDER:?} recordings can be read");
        for (key, value, least, most) in [
            ("block_bytes", self.block_bytes as u64, 1, MAX_BLOCK_BYTES as u64),
            ("ctx_bytes", self.ctx_bytes as u64, 0, MAX_BLOCK_BYTES as u64),
            ("corpus_bytes", self.corpus_bytes, 1, MAX_CORPUS_BYTES),
            ("the number of blocks", self.blocks.len() as u64, 1, MAX_BLOCKS as u64),
            ("n_expert_cols", self.n_expert_cols as u64, 1, Columns::MAX as u64),
            ("warmup_bytes", self.warmup_bytes as u64, 0, self.block_bytes.saturating_sub(1) as u64),
        ] {
            let is_allowed = (least..=most).contains(&value);
            ensure!(is_allowed, "{key} is {value}, outside the limits of {least} to {most}; correct it");
        }
        if self.streams.is_empty() {
            let identity = Stream { bytes: self.corpus_bytes, hashes: std::mem::take(&mut self.stream_start_hashes) };
            self.streams.push(StreamEntry { name: self.dataset.clone(), identity });
        }
        for StreamEntry { identity, .. } in &mut self.streams {
            let hashes = identity.hashes.iter().take(Stream::PREFIXES.len());
            identity.hashes = hashes.map(|hash| hash.chars().take(64).collect()).collect();
        }
        let bits = self.block_bits;
        ensure!(bits == 8 * self.block_bytes, "block_bits is {bits}, but must be 8 times block_bytes");
        let named = self.named_columns.as_ref().map(|columns| ("named_columns", columns.len()));
        let (columns_key, columns) = named.unwrap_or(("expert_col_to_trace_slot", self.expert_col_to_trace_slot.len()));
        for (key, listed, count_key, count) in [
            ("int8_scales", self.int8_scales.len(), "n_expert_cols", self.n_expert_cols),
            (columns_key, columns, "n_expert_cols", self.n_expert_cols),
            ("blocks", self.blocks.len(), "n_blocks", self.n_blocks.unwrap_or(self.blocks.len())),
        ] {
            ensure!(listed == count, "{key} has {listed} entries, but {count_key} is {count}; make them agree");
        }
        if self.named_columns.is_none() {
            let columns = Columns::of_slots(&self.expert_col_to_trace_slot, &self.int8_scales);
            self.specialist_column = columns.last_expert();
            self.named_columns = Some(columns);
        }
        self.columns().check().map_err(|error| Error::Invalid(format!("{columns_key}: {error}")))?;
        ensure!(self.columns().given() == columns, "{columns_key} has the role online, which no recording can have");
        self.row_bytes = self.columns().row_bytes();
        let slots = &self.expert_col_to_trace_slot;
        self.digested_columns =
            if slots.is_empty() { serde_json::json!(self.columns()) } else { serde_json::json!(slots) };
        let mut ids = HashSet::new();
        for (index, entry) in self.blocks.iter().enumerate() {
            self.check_entry(index).map_err(|error| Error::Invalid(format!("block {:?}: {error}", entry.id)))?;
            ensure!(ids.insert(&entry.id), "the id {:?} names two blocks; give each its own", entry.id);
        }
        Ok(())
    }

    fn check_entry(&self, index: usize) -> Result<()> {
        let Entry { ref id, byte_start, stream, own_bytes, own_ctx_bytes, own_rows, ref files, .. } =
            self.blocks[index];
        let is_path = matches!(&**id, "" | "." | "..") || id.contains(|c: char| c.is_control() || "/\\:".contains(c));
        ensure!(!is_path, "its id must be a plain folder name, which cannot leave the data set");
        ensure!(byte_start <= MAX_CORPUS_BYTES, "byte_start is over the limit of {MAX_CORPUS_BYTES}; correct it");
        let streams = self.streams.len();
        ensure!(stream < streams, "its stream is {stream}, but streams has {streams} entries; correct it");
        let bytes = own_bytes.unwrap_or(self.block_bytes);
        let rows_fit = own_rows.is_none_or(|rows| self.lacks_text && rows.div_ceil(8) == bytes);
        ensure!(rows_fit, "own_rows is for a set that lacks its text, and must end within its last byte; correct it");
        let bytes_fit = (1..=self.block_bytes).contains(&bytes) && own_ctx_bytes <= Some(self.ctx_bytes);
        ensure!(bytes_fit, "own_bytes must be 1 to block_bytes, and own_ctx_bytes at most ctx_bytes; correct them");
        for (name, _) in self.file_sizes(index) {
            ensure!(files.contains_key(name), "files lacks {name}; add its size and hash");
        }
        Ok(())
    }
}
