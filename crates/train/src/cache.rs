//! The feature cache: a file for each block and set of inputs, under a cap on its size.
//!
//! A file holds the block's tiles, or the logits of a model's online mixers, and then the XXH3 of its name and of those. One whose checksum
//! fails is made again, so none needs forcing to disk. Processes that lack the same files share the work of making them.

mod online;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, SystemTime};

use etcetera::BaseStrategy;
use mixtrain_data::Block;
use mixtrain_runtime::spec::Spec;
use mixtrain_score::replay;
use mixtrain_support::files::{resolved, sha256};
use mixtrain_support::partial::remove_abandoned;
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::Replacement;
use mixtrain_support::{At, Content, Error, Result, bail_at, ensure_at};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use crate::pass;
use crate::plan::FeaturePlan;
use crate::prepared::Prepared;
use crate::recording::Recording;
use crate::tile::TileShape;

/// Changes whenever the feature pass writes something else for the same spec.
const PASS_VERSION: u32 = 4;
const SUFFIX: &str = ".features";
const CHECKSUM_BYTES: usize = 8;
/// How often to look for the files that other processes are making.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

fn checksum_of_name(path: &Path) -> Xxh3 {
    let mut checksum = Xxh3::new();
    checksum.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    checksum
}

/// Maps a file if it is whole. A mapped file outlives its eviction by another process.
fn reuse(path: &Path, size: u64) -> Option<Content> {
    let file = Content::open_bulk(path).ok()?;
    let mut checksum = checksum_of_name(path);
    let (tiles, stored) = file.split_last_chunk::<CHECKSUM_BYTES>().unwrap_or((&[], &[0; _]));
    checksum.update(tiles);
    if file.len() as u64 != size || checksum.digest().to_le_bytes() != *stored {
        tracing::warn!("{}: this cache file is damaged, and is made again", path.display());
        fs::remove_file(path).ok();
        return None;
    }
    // The file's time only orders evictions, so a failure is ignored and a read-only cache still works.
    File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
    Some(file)
}

/// A file of the cache that is being written.
struct NewFile<'a> {
    path: &'a Path,
    file: Replacement,
    checksum: Xxh3,
}

impl<'a> NewFile<'a> {
    fn create(path: &'a Path) -> Result<Self> {
        Ok(Self { path, file: Replacement::new(path)?, checksum: checksum_of_name(path) })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        self.file.write(bytes)
    }

    /// Appends the checksum, and maps the file. If another process has written it first, its copy is mapped if it is whole.
    fn finish(mut self, size: u64) -> Result<Option<Content>> {
        self.file.write(&self.checksum.digest().to_le_bytes())?;
        Ok(self.file.finish_mapped()?.or_else(|| reuse(self.path, size)))
    }
}

/// Tells other processes, until it is dropped, that this one is making a file.
struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    /// Returns `None` while another process holds the claim. On a file system without locks, every process gets it.
    fn take(features: &Path) -> Result<Option<Self>> {
        let path = features.with_extension("claim");
        let file = File::create(&path).at(&path)?;
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        Ok((!is_taken).then(|| Self { path, _lock: file }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// A block's file that the cache lacked, and the place for its map.
struct Missing<'a> {
    plan: &'a FeaturePlan,
    path: &'a Path,
    size: u64,
    tiles: &'a mut Option<Content>,
}

/// Maps each of the wanted files that is there by now, and makes each that no other process is making.
fn fetch_unclaimed(wanted: &mut [Missing], spec: &Spec, progress: &dyn Progress) -> Result<()> {
    let workers = replay::workers(spec).min(wanted.len());
    let queue = Mutex::new(wanted.iter_mut());
    let next = || queue.lock().expect("no holder panics").next();
    (0..workers).into_par_iter().with_max_len(1).try_for_each(|_| {
        // The recording is made on first use, since its tables are large and a worker that only waits needs none.
        let mut recording = None;
        while let Some(Missing { plan, path, size, tiles }) = next() {
            let Some(_claim) = Claim::take(path)? else { continue };
            **tiles = reuse(path, *size);
            if tiles.is_some() {
                progress.advance(plan.block.rows() as u64);
                continue;
            }
            let recording = match &mut recording {
                Some(recording) => recording,
                none => none.insert(Recording::new(spec).at(plan.block.root())?),
            };
            plan.block.check_hashes()?;
            let mut file = NewFile::create(path)?;
            pass::run(recording, spec, plan, progress, |tiles| file.write(tiles))?;
            let made = file.finish(*size)?;
            **tiles = Some(made.ok_or_else(|| Error::file(path, "is damaged and cannot be replaced; delete it"))?);
        }
        Ok(())
    })
}

/// Maps all the wanted files, whichever process makes them.
fn fetch(mut wanted: Vec<Missing>, spec: &Spec, progress: &dyn Progress) -> Result<()> {
    progress.start("preparing features", wanted.iter().map(|file| file.plan.block.rows() as u64).sum(), "rows");
    let notice = Once::new();
    loop {
        fetch_unclaimed(&mut wanted, spec, progress)?;
        wanted.retain(|file| file.tiles.is_none());
        let Some(first) = wanted.first() else { return Ok(()) };
        notice.call_once(|| tracing::info!("waiting for another process to prepare {} blocks", wanted.len()));
        // The progress callback can ask for a stop only when it is called, so it is told of no progress.
        progress.advance(0);
        if progress.interrupted() {
            return Err(Error::interruption(first.plan.block.folder(), "preparing features"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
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

    /// The key holds the whole spec, except the parts that are known not to affect the inputs.
    fn path(&self, block: &Block, spec: &Spec) -> Result<PathBuf> {
        let online = block.online_logits().map(|logits| &logits.identity);
        let key = serde_json::json!([PASS_VERSION, block.digest(), block.stamps()?, online, spec.inputs_alone()]);
        Ok(self.file(&sha256(key.to_string())))
    }

    fn file(&self, key: &str) -> PathBuf {
        self.folder.join(key.to_owned() + SUFFIX)
    }

    fn check_outside(&self, data_set: &Path) -> Result<()> {
        let problem = "the feature cache may not lie inside the data set's folder; give another `cache_dir`";
        ensure_at!(!resolved(&self.folder).starts_with(resolved(data_set)), &self.folder, "{problem}");
        Ok(())
    }

    /// Runs the feature pass over the blocks that the cache lacks, and maps all of them.
    pub fn prepare(&self, blocks: Vec<Block>, spec: &Spec, progress: &dyn Progress) -> Result<Vec<Prepared>> {
        self.prepare_planned(FeaturePlan::all(blocks, spec)?, spec, progress)
    }

    /// As [`Self::prepare`], for blocks whose rows are already divided into sequences.
    pub fn prepare_planned(
        &self,
        plans: Vec<FeaturePlan>,
        spec: &Spec,
        progress: &dyn Progress,
    ) -> Result<Vec<Prepared>> {
        plans.iter().try_for_each(|plan| self.check_outside(plan.block.root()))?;
        let sequence_bytes = 4 * TileShape::new(&spec.shape()).sequence_words();
        let size = |plan: &FeaturePlan| (plan.lengths().count() * sequence_bytes + CHECKSUM_BYTES) as u64;
        let paths: Vec<PathBuf> = plans.iter().map(|plan| self.path(&plan.block, spec)).collect::<Result<_>>()?;
        let mut maps: Vec<_> = plans.par_iter().zip(&paths).map(|(plan, path)| reuse(path, size(plan))).collect();
        let missing = plans.iter().zip(&paths).zip(&mut maps).filter(|(_, tiles)| tiles.is_none());
        let wanted: Vec<_> =
            missing.map(|((plan, path), tiles)| Missing { plan, path, size: size(plan), tiles }).collect();
        if !wanted.is_empty() {
            self.make_room(&paths, plans.iter().map(size).sum(), wanted.iter().map(|file| file.size).sum())?;
            fetch(wanted, spec, progress)?;
        }
        let spec = Arc::new(spec.clone());
        let prepared = plans.into_iter().zip(maps.into_iter().flatten());
        Ok(prepared.map(|(plan, tiles)| Prepared::new(plan, tiles, &spec)).collect())
    }

    /// Evicts the oldest files until those `in_use`, `whole` bytes of which `missing` are not yet
    /// written, fit under the cap and on the disk. Evicts nothing if they cannot.
    fn make_room(&self, in_use: &[PathBuf], whole: u64, missing: u64) -> Result<()> {
        let refuse =
            |problem: String| bail_at!(&self.folder, "these features need {} MiB, {problem}", whole.div_ceil(1 << 20));
        if whole > self.limit {
            return refuse(format!("over the cache's cap of {} MiB; raise `cache_limit`", self.limit >> 20));
        }
        fs::create_dir_all(&self.folder).at(&self.folder)?;
        remove_abandoned(&self.folder);
        let evictable = fs::read_dir(&self.folder).at(&self.folder)?.flatten().filter_map(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let metadata = entry.metadata().ok()?;
            let used = metadata.modified().ok()?;
            let is_ours = name.ends_with(SUFFIX) && name.len() == 64 + SUFFIX.len();
            (is_ours && !in_use.contains(&entry.path())).then(|| (used, metadata.len(), entry.path()))
        });
        let mut evictable: Vec<_> = evictable.collect();
        evictable.sort();
        let held = evictable.iter().map(|file| file.1).sum::<u64>();
        let free = fs4::available_space(&self.folder).at(&self.folder)?;
        if missing > free + held {
            return refuse(format!(
                "but the disk has room for {} MiB; free some space, or give another `cache_dir`",
                (free + held) >> 20
            ));
        }
        let mut excess = (held + whole).saturating_sub(self.limit).max(missing.saturating_sub(free));
        for (_, bytes, path) in evictable {
            if excess > 0 && fs::remove_file(path).is_ok() {
                excess = excess.saturating_sub(bytes);
            }
        }
        Ok(())
    }
}
