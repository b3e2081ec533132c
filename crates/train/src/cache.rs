//! The feature cache: a file for each block and set of inputs, under a cap on its size.
//!
//! A file holds the block's tiles, then the XXH3 of its own name and those tiles. One whose checksum
//! fails is made again, so none needs forcing to disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use etcetera::BaseStrategy;
use memmap2::Mmap;
use mixtrain_data::Block;
use mixtrain_runtime::inputs::recording::Recording;
use mixtrain_runtime::spec::Spec;
use mixtrain_score::replay;
use mixtrain_support::files::{map, resolved, sha256};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::{Replacement, remove_abandoned};
use mixtrain_support::{At, Error, Result};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use crate::pass;
use crate::prepared::{Prepared, sequence_lengths};
use crate::tile::TileShape;

/// Changes whenever the feature pass writes something else for the same spec.
const PASS_VERSION: u32 = 3;
const SUFFIX: &str = ".features";
const CHECKSUM_BYTES: usize = 8;

fn checksum_of_name(path: &Path) -> Xxh3 {
    let mut checksum = Xxh3::new();
    checksum.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    checksum
}

/// Maps a file if it is whole. A mapped file outlives its eviction by another process.
fn reuse(path: &Path, size: u64) -> Option<Mmap> {
    let (file, mut checksum) = (map(path).ok()?, checksum_of_name(path));
    let (tiles, stored) = file.split_last_chunk::<CHECKSUM_BYTES>().unwrap_or((&[], &[0; _]));
    checksum.update(tiles);
    if file.len() as u64 != size || checksum.digest().to_le_bytes() != *stored {
        tracing::warn!("{}: this cache file is damaged, and is made again", path.display());
        fs::remove_file(path).ok();
        return None;
    }
    // Its time only orders evictions, so a read-only cache is still of use.
    File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
    Some(file)
}

fn make(path: &Path, recording: &mut Recording, spec: &Spec, block: &Block, progress: &dyn Progress) -> Result<Mmap> {
    block.check_hashes()?;
    let (mut file, mut checksum) = (Replacement::new(path)?, checksum_of_name(path));
    pass::run(recording, spec, block, progress, |tiles| {
        checksum.update(tiles);
        file.write(tiles)
    })?;
    file.write(&checksum.digest().to_le_bytes())?;
    file.finish_mapped()
}

/// Where prepared features are kept.
#[derive(Clone, Debug)]
pub struct Cache {
    /// Its folder.
    pub folder: PathBuf,
    /// Its greatest size in bytes.
    pub limit: u64,
}

impl Cache {
    /// `mixtrain` in the user's cache folder.
    pub fn default_folder() -> Option<PathBuf> {
        etcetera::choose_base_strategy().ok().map(|folders| folders.cache_dir().join("mixtrain"))
    }

    /// The key has every part of the spec that is not known to leave the inputs alone.
    fn path(&self, block: &Block, spec: &Spec) -> Result<PathBuf> {
        let key = serde_json::json!([PASS_VERSION, block.digest(), block.stamps()?, spec.inputs_alone()]);
        Ok(self.folder.join(sha256(key.to_string()) + SUFFIX))
    }

    /// Runs the feature pass over the blocks that the cache lacks, and maps all of them.
    pub fn prepare(&self, blocks: Vec<Block>, spec: &Spec, progress: &dyn Progress) -> Result<Vec<Prepared>> {
        if blocks.iter().any(|block| resolved(&self.folder).starts_with(resolved(block.root()))) {
            return Err(Error::new(
                &self.folder,
                "the feature cache may not lie inside the data set's folder; give another --cache-dir",
            ));
        }
        let sequence_bytes = 4 * TileShape::new(&spec.shape()).sequence_words();
        let size = |block: &Block| (sequence_lengths(block, spec).len() * sequence_bytes + CHECKSUM_BYTES) as u64;
        let paths: Vec<PathBuf> = blocks.iter().map(|block| self.path(block, spec)).collect::<Result<_>>()?;
        let mut maps: Vec<_> = blocks.par_iter().zip(&paths).map(|(block, path)| reuse(path, size(block))).collect();
        let missing: Vec<_> = blocks.iter().zip(&paths).zip(&mut maps).filter(|(_, tiles)| tiles.is_none()).collect();
        if !missing.is_empty() {
            let lacking = || missing.iter().map(|((block, _), _)| *block);
            self.make_room(&paths, blocks.iter().map(size).sum(), lacking().map(size).sum())?;
            progress.start("preparing features", lacking().map(|block| block.rows() as u64).sum(), "rows");
            let workers = replay::workers(spec).min(missing.len());
            let queue = Mutex::new(missing.into_iter());
            let next = || queue.lock().expect("no holder panics").next();
            (0..workers).into_par_iter().with_max_len(1).try_for_each(|_| -> Result<()> {
                let mut recording = Recording::new(spec).at(blocks[0].root())?;
                while let Some(((block, path), tiles)) = next() {
                    // Another process on the same cache may have made it by now.
                    let made = reuse(path, size(block));
                    *tiles = Some(made.map_or_else(|| make(path, &mut recording, spec, block, progress), Ok)?);
                }
                Ok(())
            })?;
        }
        let prepared = blocks.into_iter().zip(maps.into_iter().flatten());
        Ok(prepared.map(|(block, tiles)| Prepared::new(block, tiles, spec)).collect())
    }

    /// Evicts the oldest files until those `in_use`, `whole` bytes of which `missing` are not yet
    /// written, fit under the cap and on the disk. Evicts nothing if they cannot.
    fn make_room(&self, in_use: &[PathBuf], whole: u64, missing: u64) -> Result<()> {
        let refuse = |problem: String| {
            Err(Error::new(&self.folder, format!("these features need {} MiB, {problem}", whole.div_ceil(1 << 20))))
        };
        if whole > self.limit {
            return refuse(format!("over the cache's cap of {} MiB; raise --cache-limit", self.limit >> 20));
        }
        fs::create_dir_all(&self.folder).at(&self.folder)?;
        remove_abandoned(&self.folder);
        let spare = fs::read_dir(&self.folder).at(&self.folder)?.flatten().filter_map(|entry| {
            let (name, metadata) = (entry.file_name().to_string_lossy().into_owned(), entry.metadata().ok()?);
            let used = metadata.modified().ok()?;
            let is_ours = name.ends_with(SUFFIX) && name.len() == 64 + SUFFIX.len();
            (is_ours && !in_use.contains(&entry.path())).then(|| (used, metadata.len(), entry.path()))
        });
        let mut spare: Vec<_> = spare.collect();
        spare.sort();
        let (held, free) =
            (spare.iter().map(|file| file.1).sum::<u64>(), fs4::available_space(&self.folder).at(&self.folder)?);
        if missing > free + held {
            return refuse(format!(
                "but the disk has room for {} MiB; free some space, or give another --cache-dir",
                (free + held) >> 20
            ));
        }
        let mut excess = (held + whole).saturating_sub(self.limit).max(missing.saturating_sub(free));
        for (_, bytes, path) in spare {
            if excess > 0 && fs::remove_file(path).is_ok() {
                excess = excess.saturating_sub(bytes);
            }
        }
        Ok(())
    }
}
