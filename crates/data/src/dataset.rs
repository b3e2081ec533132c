//! A block data set: its manifest, and where its blocks are.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::block::Block;
use crate::error::{At, Error, Result};
use crate::files::{sha256, stamp};
use crate::manifest::{Manifest, Split};

/// A data set. Opening it reads the manifest alone, so blocks that are never opened may be missing.
#[derive(Clone, Debug)]
pub struct DataSet {
    path: PathBuf,
    manifest: Manifest,
    /// The manifest's splits, unless a config has moved blocks.
    splits: Vec<Split>,
}

impl DataSet {
    /// Opens a data set by its folder or its manifest.
    pub fn open(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join("manifest.json") } else { path.to_owned() };
        let manifest = Manifest::read(&path)?;
        let splits = manifest.blocks.iter().map(|entry| entry.split).collect();
        Ok(Self { path: std::path::absolute(&path).at(&path)?, manifest, splits })
    }

    /// The blocks of a split, as indices in the manifest's order.
    pub fn indices(&self, split: Split) -> Vec<usize> {
        (0..self.splits.len()).filter(|&index| self.splits[index] == split).collect()
    }

    /// Maps a block, and checks that its files are being read the right way.
    pub fn open_block(&self, index: usize) -> Result<Block> {
        let block = Block::map(self, index)?;
        block.faults().into_iter().next().map_or(Ok(block), Err)
    }

    /// Opens several blocks on all threads.
    pub fn open_blocks(&self, indices: &[usize]) -> Result<Vec<Block>> {
        let blocks: Vec<Result<Block>> = indices.par_iter().map(|&index| self.open_block(index)).collect();
        blocks.into_iter().collect()
    }
}

#[doc(hidden)]
impl DataSet {
    /// The manifest's path, absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that holds the manifest.
    pub fn root(&self) -> &Path {
        self.path.parent().expect("an absolute path to a file has a parent")
    }

    /// The manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The blocks of a split, or of all when there is none. An empty split is an error.
    pub fn require(&self, split: Option<Split>) -> Result<Vec<usize>> {
        let Some(split) = split else { return Ok((0..self.splits.len()).collect()) };
        let indices = self.indices(split);
        if indices.is_empty() {
            return Err(Error::new(
                &self.path,
                format!("the {split} split is empty; give it a block, or use another split"),
            ));
        }
        Ok(indices)
    }

    /// Puts a block in another split.
    pub fn move_block(&mut self, index: usize, split: Split) {
        self.splits[index] = split;
    }

    /// A block's folder: the first of the three layouts that exists.
    pub fn folder(&self, index: usize) -> PathBuf {
        let entry = &self.manifest.blocks[index];
        let folders = ["blocks", "", &entry.split.to_string()].map(|parent| self.root().join(parent).join(&entry.id));
        folders.iter().find(|folder| folder.is_dir()).unwrap_or(&folders[0]).clone()
    }

    /// The sizes and times of a block's files.
    pub fn stamps(&self, index: usize) -> Result<Vec<String>> {
        let folder = self.folder(index);
        self.manifest.file_sizes().iter().map(|(name, _)| stamp(&folder.join(name))).collect()
    }

    /// Names a block's content, as the manifest describes it.
    pub fn block_digest(&self, index: usize) -> String {
        let Manifest { blocks, int8_scales, expert_col_to_trace_slot, ctx_bytes, .. } = &self.manifest;
        let hashes = self.manifest.file_sizes().map(|(name, _)| blocks[index].files[name].sha256.to_lowercase());
        let scales: Vec<u32> = int8_scales.iter().map(|scale| scale.to_bits()).collect();
        sha256(serde_json::json!([hashes, scales, expert_col_to_trace_slot, ctx_bytes]).to_string())
    }

    /// Names the whole data set's content: its file hashes and scales.
    pub fn digest(&self) -> String {
        sha256((0..self.splits.len()).map(|index| self.block_digest(index)).collect::<String>())
    }
}
