//! The feature cache: a file for each block and feature definition, under a cap on its size.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, SystemTime};

use etcetera::BaseStrategy;
use mixtrain_data::files::{PARTIAL_PREFIX, Replacement, map, resolved, sha256};
use mixtrain_data::progress::Progress;
use mixtrain_data::{At, Block, DataSet, Error, Result};
use mixtrain_runtime::history::History;
use mixtrain_runtime::layout::SEQUENCE_ROWS;
use mixtrain_runtime::spec::Spec;
use mixtrain_score::replay;
use rayon::prelude::*;

use crate::prepared::{self, Prepared};

/// Changes whenever the feature pass writes something else for the same definition.
const PASS_VERSION: u32 = 1;
const SUFFIX: &str = ".features";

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

    fn path(&self, data: &DataSet, block: &Block, spec: &Spec) -> Result<PathBuf> {
        let (digest, stamps) = (data.block_digest(block.index()), data.stamps(block.index())?);
        let key = serde_json::json!([
            PASS_VERSION,
            digest,
            stamps,
            spec.mode,
            spec.columns,
            spec.features,
            spec.reset_bytes,
            spec.prime_bytes
        ]);
        Ok(self.folder.join(sha256(key.to_string()) + SUFFIX))
    }

    /// Runs the feature pass over the blocks that the cache lacks, and maps all of them.
    pub fn prepare(
        &self,
        data: &DataSet,
        blocks: Vec<Block>,
        spec: &Spec,
        progress: &dyn Progress,
    ) -> Result<Vec<Prepared>> {
        if resolved(&self.folder)?.starts_with(resolved(data.root())?) {
            return Err(Error::new(
                &self.folder,
                "the feature cache may not lie inside the data set's folder; give another --cache-dir",
            ));
        }
        let layout = spec.layout();
        let size = (data.manifest().block_bits.div_ceil(SEQUENCE_ROWS) * layout.prepared_bytes()) as u64;
        let paths: Vec<PathBuf> = blocks.iter().map(|block| self.path(data, block, spec)).collect::<Result<_>>()?;
        // A mapped file outlives its eviction by another process, so each is mapped at once.
        let reuse = |path: &PathBuf| {
            let records = map(path).ok().filter(|records| records.len() as u64 == size)?;
            // Its time only orders evictions, so a read-only cache is still of use.
            File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
            Some(records)
        };
        let mut maps: Vec<_> = paths.iter().map(reuse).collect();
        let missing: Vec<_> =
            blocks.iter().zip(&paths).zip(&mut maps).filter(|(_, records)| records.is_none()).collect();
        if !missing.is_empty() {
            self.make_room(&paths, size * paths.len() as u64, size * missing.len() as u64)?;
            progress.start("preparing features", (missing.len() * data.manifest().block_bits) as u64, "rows");
            let workers = replay::workers(spec).min(missing.len());
            let queue = Mutex::new(missing.into_iter());
            let next = || queue.lock().expect("no holder panics").next();
            (0..workers).into_par_iter().with_max_len(1).try_for_each(|_| -> Result<()> {
                let mut history = History::new(spec, spec.reset_bytes);
                // A file is forced to disk while the next block's features are made.
                std::thread::scope(|scope| {
                    let join = |finishing: ScopedJoinHandle<Result<()>>| finishing.join().expect("no writer panics");
                    let mut finishing = None;
                    while let Some(((block, path), records)) = next() {
                        let mut file = Replacement::new(path)?;
                        prepared::write(&mut history, &layout, block, &mut file, progress)?;
                        let finish = move || file.finish().and_then(|()| map(path)).map(|map| *records = Some(map));
                        finishing.replace(scope.spawn(finish)).map_or(Ok(()), join)?;
                    }
                    finishing.map_or(Ok(()), join)
                })
            })?;
        }
        Ok(blocks
            .into_iter()
            .zip(maps.into_iter().flatten())
            .map(|(block, records)| Prepared::new(block, records, &layout))
            .collect())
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
        let spare = fs::read_dir(&self.folder).at(&self.folder)?.flatten().filter_map(|entry| {
            let (name, metadata) = (entry.file_name().to_string_lossy().into_owned(), entry.metadata().ok()?);
            let used = metadata.modified().ok()?;
            let is_abandoned = name.starts_with(PARTIAL_PREFIX) && used.elapsed().ok()? > Duration::from_secs(3600);
            let is_ours = is_abandoned || (name.ends_with(SUFFIX) && name.len() == 64 + SUFFIX.len());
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
