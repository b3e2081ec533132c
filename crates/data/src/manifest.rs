//! `manifest.json`: the keys that readers need, and their limits. Other keys are ignored.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use mixtrain_runtime::spec::Columns;
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};
use crate::files::read_json;

/// The experts' int8 logits.
pub const EXPERTS: &str = "experts_i8.bin";
/// The baseline's probabilities.
pub const FINAL_P: &str = "final_p_u16.bin";
/// The coded bits.
pub const LABELS: &str = "labels_u8.bin";
/// The bytes before the block, then its own.
pub const TEXT: &str = "bytes_ctx.bin";
/// The only bit order that cmix uses.
pub const BIT_ORDER: &str = "MSB-first";
/// Most blocks in a data set.
pub const MAX_BLOCKS: usize = 10_000;
/// Most bytes in a block, and in its context.
pub const MAX_BLOCK_BYTES: usize = 1 << 26;
const MAX_CORPUS_BYTES: u64 = 1 << 50;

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
    /// The first.
    Early,
    /// The second.
    Late,
}

impl Half {
    /// Both halves.
    pub const ALL: [Self; 2] = [Self::Early, Self::Late];
}

impl fmt::Display for Half {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A file's recorded size and hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    /// Its size.
    pub bytes: u64,
    /// Its SHA-256 in hexadecimal.
    pub sha256: String,
}

/// One block.
#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    /// Its name, and its folder's.
    pub id: String,
    /// What it is for.
    pub split: Split,
    /// Its offset in the stream.
    pub byte_start: u64,
    /// The half that it starts in.
    pub half: Half,
    /// The baseline's recorded cost.
    pub cmix_bits_per_byte: f64,
    /// Its four files, by name.
    pub files: BTreeMap<String, FileEntry>,
}

impl Entry {
    /// Names the block's text, whichever data set holds it.
    pub fn fingerprint(&self) -> String {
        self.files[LABELS].sha256.to_lowercase()
    }
}

/// A data set's description. Fields have the names of the file's keys.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs)]
pub struct Manifest {
    #[serde(default)]
    pub dataset: String,
    /// The compressor that was recorded, when it is not cmix.
    pub source: Option<String>,
    pub corpus_bytes: u64,
    pub bit_order: String,
    pub warmup_bytes: usize,
    pub n_blocks: Option<usize>,
    pub block_bytes: usize,
    pub block_bits: usize,
    pub ctx_bytes: usize,
    pub n_expert_cols: usize,
    pub expert_col_to_trace_slot: Vec<u8>,
    pub int8_scales: Vec<f32>,
    pub int8_clip_counts_per_col: Option<Vec<u64>>,
    #[serde(default)]
    pub anchors: serde_json::Map<String, serde_json::Value>,
    pub blocks: Vec<Entry>,
}

impl Manifest {
    /// Reads and checks a manifest.
    pub fn read(path: &Path) -> Result<Self> {
        let manifest: Self = read_json(path, "manifest")?;
        manifest.check().at(path)?;
        Ok(manifest)
    }

    /// The name of the recorded compressor.
    pub fn baseline(&self) -> &str {
        self.source.as_deref().unwrap_or("cmix")
    }

    /// The stored columns.
    pub fn columns(&self) -> Columns {
        Columns { slots: self.expert_col_to_trace_slot.clone(), scales: self.int8_scales.clone() }
    }

    /// A recorded mean, by its key in `anchors`.
    pub fn anchor(&self, key: &str) -> Option<f64> {
        self.anchors.get(key)?.as_f64()
    }

    /// Each file of a block, and the size that it must have.
    pub fn file_sizes(&self) -> [(&'static str, u64); 4] {
        let rows = self.block_bits as u64;
        let text = (self.ctx_bytes + self.block_bytes) as u64;
        [(EXPERTS, rows * self.n_expert_cols as u64), (FINAL_P, 2 * rows), (LABELS, rows), (TEXT, text)]
    }

    fn check(&self) -> std::result::Result<(), String> {
        if self.bit_order != BIT_ORDER {
            return Err(format!("bit_order is {:?}; only {BIT_ORDER:?} recordings can be read", self.bit_order));
        }
        for (key, value, least, most) in [
            ("block_bytes", self.block_bytes as u64, 1, MAX_BLOCK_BYTES as u64),
            ("ctx_bytes", self.ctx_bytes as u64, 0, MAX_BLOCK_BYTES as u64),
            ("corpus_bytes", self.corpus_bytes, 1, MAX_CORPUS_BYTES),
            ("the number of blocks", self.blocks.len() as u64, 1, MAX_BLOCKS as u64),
            ("n_expert_cols", self.n_expert_cols as u64, 1, Columns::MAX as u64),
            ("warmup_bytes", self.warmup_bytes as u64, 0, self.block_bytes.saturating_sub(1) as u64),
        ] {
            if !(least..=most).contains(&value) {
                return Err(format!("{key} is {value}, outside the limits of {least} to {most}; correct it"));
            }
        }
        if self.block_bits != 8 * self.block_bytes {
            return Err(format!("block_bits is {}, but must be 8 times block_bytes", self.block_bits));
        }
        for (key, listed, count_key, count) in [
            ("int8_scales", self.int8_scales.len(), "n_expert_cols", self.n_expert_cols),
            ("expert_col_to_trace_slot", self.expert_col_to_trace_slot.len(), "n_expert_cols", self.n_expert_cols),
            ("blocks", self.blocks.len(), "n_blocks", self.n_blocks.unwrap_or(self.blocks.len())),
        ] {
            if listed != count {
                return Err(format!("{key} has {listed} entries, but {count_key} is {count}; make them agree"));
            }
        }
        self.columns().check()?;
        let mut ids = HashSet::new();
        for entry in &self.blocks {
            self.check_entry(entry).map_err(|problem| format!("block {:?}: {problem}", entry.id))?;
            if !ids.insert(&entry.id) {
                return Err(format!("the id {:?} names two blocks; give each its own", entry.id));
            }
        }
        Ok(())
    }

    fn check_entry(&self, entry: &Entry) -> std::result::Result<(), String> {
        let id = entry.id.as_str();
        if matches!(id, "" | "." | "..") || id.contains(|c: char| c.is_control() || "/\\:".contains(c)) {
            return Err("its id must be a plain folder name, which cannot leave the data set".into());
        }
        if entry.byte_start > MAX_CORPUS_BYTES {
            return Err(format!("byte_start is over the limit of {MAX_CORPUS_BYTES}; correct it"));
        }
        match self.file_sizes().iter().find(|(name, _)| !entry.files.contains_key(*name)) {
            Some((name, _)) => Err(format!("files lacks {name}; add its size and hash")),
            None => Ok(()),
        }
    }
}
