//! A block data set: its manifest, and where its blocks are.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mixtrain_support::files::{is_json, sha256};
use mixtrain_support::stores::MANIFEST;
use mixtrain_support::{At, Error, Result, ensure_at};
use rayon::prelude::*;

use crate::block::{Block, stamps};
use crate::health::{Report, Sample};
use crate::manifest::{EXPERTS, Manifest, Split};
use crate::misreading;

/// A data set. Opening it reads the manifest alone, so blocks that are never opened may be missing.
#[derive(Clone, Debug)]
pub struct DataSet {
    path: PathBuf,
    manifest: Arc<Manifest>,
    /// The manifest's splits, unless a config has moved blocks.
    splits: Vec<Split>,
}

impl DataSet {
    /// Opens a data set by its folder or its manifest.
    pub fn open(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(MANIFEST) } else { path.to_owned() };
        if Self::is_trace(&path) {
            let problem =
                "is no data set's folder or manifest; if it is a trace, cut it into blocks with `mixtrain pack`";
            return Err(Error::file(&path, problem));
        }
        let manifest = Arc::new(Manifest::read(&path)?);
        let splits = manifest.blocks.iter().map(|entry| entry.split).collect();
        Ok(Self { path: std::path::absolute(&path).at(&path)?, manifest, splits })
    }

    /// The blocks of a split, as indices in the manifest's order.
    pub fn indices(&self, split: Split) -> Vec<usize> {
        (0..self.splits.len()).filter(|&index| self.splits[index] == split).collect()
    }

    /// Maps a block, and checks that its files are being read the right way.
    pub fn open_block(&self, index: usize) -> Result<Block> {
        let block = self.map_block(index)?;
        misreading::faults(&block).into_iter().next().map_or(Ok(block), Err)
    }

    /// Opens several blocks on all threads.
    pub fn open_blocks(&self, indices: &[usize]) -> Result<Vec<Block>> {
        let blocks: Vec<Result<Block>> = indices.par_iter().map(|&index| self.open_block(index)).collect();
        blocks.into_iter().collect()
    }
}

/// For mixtrain's own crates. These may change in any release.
#[doc(hidden)]
impl DataSet {
    /// Whether `path` is a file, and neither named as JSON nor opening as a JSON object does.
    pub fn is_trace(path: &Path) -> bool {
        let mut start = Vec::new();
        let is_file = path.is_file() && File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok();
        let text = String::from_utf8_lossy(&start);
        let inner = text.trim_start_matches('\u{feff}').trim_start().strip_prefix('{');
        let is_object = inner.is_some_and(|inner| inner.trim_start().starts_with('"') && !text.contains('\0'));
        is_file && !is_json(path) && !is_object
    }

    /// Maps a block whose files have the right sizes, without looking at their content.
    pub fn map_block(&self, index: usize) -> Result<Block> {
        let blocks = self.splits.len();
        ensure_at!(index < blocks, &self.path, "has {blocks} blocks, and none at index {index}");
        Block::map(&self.manifest, index, self.root(), self.folder(index))
    }

    /// Opens several blocks, refuses them if they are surely miswritten, and returns warnings about lesser doubts.
    pub fn open_sound_blocks(&self, indices: &[usize]) -> Result<(Vec<Block>, Vec<String>)> {
        let blocks: Vec<Block> = indices.iter().map(|&index| self.map_block(index)).collect::<Result<_>>()?;
        let fault = blocks.par_iter().find_map_first(|block| misreading::faults(block).into_iter().next());
        // A miswritten trace also makes a block look misread, and is the likelier cause.
        let warnings = match &fault {
            Some(Error::File(fault)) if !fault.path().ends_with(EXPERTS) => Vec::new(),
            _ if blocks.is_empty() => Vec::new(),
            _ => Report::new(&Sample::of_blocks(&blocks)).refuse_or_warn(self.root())?,
        };
        fault.map_or(Ok((blocks, warnings)), Err)
    }

    /// The manifest's path, absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn root(&self) -> &Path {
        self.path.parent().expect("an absolute path to a file has a parent")
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The blocks of a split, or of all when there is none. An empty split is an error.
    pub fn require(&self, split: Option<Split>) -> Result<Vec<usize>> {
        let Some(split) = split else { return Ok((0..self.splits.len()).collect()) };
        let indices = self.indices(split);
        let has_blocks = !indices.is_empty();
        ensure_at!(has_blocks, &self.path, "the {split} split is empty; give it a block, or use another split");
        Ok(indices)
    }

    /// The split that a block is in, after any move.
    pub fn split(&self, index: usize) -> Split {
        self.splits[index]
    }

    pub fn move_block(&mut self, index: usize, split: Split) {
        self.splits[index] = split;
    }

    /// A block's folder: the first that exists of `blocks/ID`, `ID` and `SPLIT/ID`.
    pub fn folder(&self, index: usize) -> PathBuf {
        let entry = &self.manifest.blocks[index];
        let folders = ["blocks", "", &entry.split.to_string()].map(|parent| self.root().join(parent).join(&entry.id));
        folders.iter().find(|folder| folder.is_dir()).unwrap_or(&folders[0]).clone()
    }

    pub fn stamps(&self, index: usize) -> Result<Vec<String>> {
        stamps(&self.manifest, index, &self.folder(index))
    }

    /// Identifies the whole data set's content, by its file hashes and scales.
    pub fn digest(&self) -> String {
        sha256((0..self.splits.len()).map(|index| self.manifest.block_digest(index)).collect::<String>())
    }
}
