//! The run folder.
//!
//! ```text
//! run.json                 format version, resolved config, the data's digest
//! config.json              the resolved config alone, which `train` takes as it is
//! checkpoint.safetensors   all that --resume needs
//! model.safetensors        the best weights so far
//! log.jsonl                a line for each validation
//! regions/N                a run that fine-tunes the common weights for a region
//! ```
//!
//! The model and the log are rewritten from the checkpoint, so a kill between two writes loses nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mixtrain_runtime::Model;
use mixtrain_runtime::file::container::MAX_HEADER_BYTES;
use mixtrain_runtime::spec::Selector;
use mixtrain_support::files::{check_version, read_json, read_limited, read_text};
use mixtrain_support::replace::{replace, replace_json};
use mixtrain_support::stores::run::{CONFIG, LOG, MODEL, RECORD, REGIONS};
use mixtrain_support::{At, Result, bail_at, ensure_at};
use serde::{Deserialize, Serialize};

use crate::config::{Config, MAX_WEIGHT_BYTES};
use crate::log::LogEntry;
use crate::sets::Set;

const FORMAT_VERSION: u32 = 4;
/// The greatest size of a model file: the limit on its weights, plus the limit on its header.
const MAX_MODEL_BYTES: u64 = MAX_WEIGHT_BYTES + MAX_HEADER_BYTES;

/// Whether a run was started in `folder`.
pub fn is_run(folder: &Path) -> bool {
    folder.join(RECORD).exists()
}

/// What a run was started with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    format_version: u32,
    /// The config, with the data sets' absolute paths.
    pub config: Config,
    /// The first data set's digest, and the others'.
    pub dataset_digest: String,
    #[serde(default)]
    more_digests: Vec<String>,
    /// The ids of the training blocks, and of the validation blocks. In each set after the first,
    /// an id is prefixed with the set's number.
    blocks: [Vec<String>; 2],
    warmup_bytes: usize,
    /// The sizes and times of those blocks' files.
    stamps: BTreeMap<String, Vec<String>>,
    /// The model that `--init` named.
    pub(crate) init: Option<PathBuf>,
}

fn block_name(number: usize, set: &Set, index: usize) -> String {
    let id = &set.data.manifest().blocks[index].id;
    if number == 0 { id.clone() } else { format!("{number}/{id}") }
}

impl RunRecord {
    pub(crate) fn new(config: &Config, sets: &[Set], init: Option<PathBuf>) -> Result<Self> {
        let mut config = config.clone();
        let mut paths = sets.iter().map(|set| set.data.path().to_owned());
        config.data.path = paths.next();
        config.data.more = paths.by_ref().take(config.data.more.len()).collect();
        config.data.val_only = paths.collect();
        let mut blocks = [Vec::new(), Vec::new()];
        let mut stamps = BTreeMap::new();
        for (number, set) in sets.iter().enumerate() {
            for (ids, indices) in blocks.iter_mut().zip([&set.train, &set.val]) {
                for &index in indices {
                    ids.push(block_name(number, set, index));
                    stamps.insert(block_name(number, set, index), set.data.stamps(index)?);
                }
            }
        }
        Ok(Self {
            format_version: FORMAT_VERSION,
            config,
            dataset_digest: sets[0].data.digest(),
            more_digests: sets[1..].iter().map(|set| set.data.digest()).collect(),
            blocks,
            warmup_bytes: sets[0].data.manifest().warmup_bytes,
            stamps,
            init,
        })
    }

    /// Reads the record of the run in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(RECORD);
        check_version(&path, "run record", FORMAT_VERSION)?;
        read_json(&path, "run record")
    }

    /// The differences from `old` that would change the trained model.
    pub(crate) fn changes_from(&self, old: &Self) -> Vec<String> {
        let mut changes = self.config.changes_from(&old.config);
        if self.dataset_digest != old.dataset_digest {
            changes
                .push(format!("the data set's digest was {} and is now {}", old.dataset_digest, self.dataset_digest));
        } else if self.more_digests != old.more_digests {
            changes.push("the digests of the data sets after the first have changed".into());
        } else if (&self.blocks, self.warmup_bytes) != (&old.blocks, old.warmup_bytes) && changes.is_empty() {
            changes.push("the data set's splits or warmup_bytes have changed".into());
        }
        if self.init != old.init {
            changes.push("`init` names another model than the run started from".into());
        }
        changes
    }

    /// Whether this run trains `config` on `sets`, starting from random weights.
    pub fn is_of(&self, config: &Config, sets: &[Set]) -> bool {
        let mut config = config.clone();
        config.train.inherit_batch(&self.config.train);
        self.config.train == config.train
            && self.config.model == config.model
            && Self::new(&config, sets, None).is_ok_and(|new| new.changes_from(self).is_empty())
    }

    /// The record without the files' sizes and times, since copying the data changes the times but not the run.
    pub(crate) fn without_stamps(&self) -> Self {
        Self { stamps: BTreeMap::new(), ..self.clone() }
    }

    /// Checks that the run of `old`, in `folder`, has this config and this data.
    pub(crate) fn check_resumable(&self, old: &Self, folder: &Path, sets: &[Set]) -> Result<()> {
        let changes = self.changes_from(old).join(", and ");
        ensure_at!(changes.is_empty(), folder, "cannot resume: {changes}; restore that, or choose another `out`");
        for (number, set) in sets.iter().enumerate() {
            for &index in set.train.iter().chain(&set.val) {
                let name = block_name(number, set, index);
                if self.stamps.get(&name) != old.stamps.get(&name)
                    && let Err(fault) = set.data.open_block(index).and_then(|block| block.check_hashes())
                {
                    bail_at!(folder, "cannot resume, because the data has changed: {fault}");
                }
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        replace_json(&folder.join(RECORD), self)?;
        replace_json(&folder.join(CONFIG), &self.config)
    }
}

pub(crate) fn write_log(folder: &Path, log: &[LogEntry]) -> Result<()> {
    replace(&folder.join(LOG), log.iter().map(|entry| format!("{}\n", serde_json::json!(entry))).collect::<String>())
}

/// The log of the run in `folder`.
pub fn read_log(folder: &Path) -> Result<Vec<LogEntry>> {
    let path = folder.join(LOG);
    read_text(&path, 1 << 30, "run log")?.lines().map(|line| serde_json::from_str(line).at(&path)).collect()
}

/// Refuses the model of a run that has yet to train its regions, and warns if the run has yet to reach its last step.
pub fn check_finished(folder: &Path, model: &Model) -> Result<()> {
    let Config { train, regions, .. } = RunRecord::read(folder)?.config;
    if regions.are_wanted() && model.spec().selector.sets() == 1 {
        bail_at!(
            folder,
            "is unfinished, and its model has none of its regions yet; finish it with `resume`, or name {} \
             for the common weights alone",
            folder.join(MODEL).display()
        );
    }
    if let Some(last) = read_log(folder).unwrap_or_default().last()
        && last.epoch < train.epochs as f64
        && train.max_steps.is_none_or(|max_steps| last.step < max_steps)
    {
        let run = folder.display();
        let epochs = train.epochs;
        tracing::warn!("{run} is unfinished: its model is the best of {:.2} epochs out of {epochs}", last.epoch);
    }
    Ok(())
}

/// Deletes the runs of the regions.
pub(crate) fn remove_regions(folder: &Path) -> Result<()> {
    let mut runs = (0..Selector::MAX_REGIONS).map(|at| region_folder(folder, at)).filter(|run| run.exists());
    runs.try_for_each(|run| std::fs::remove_dir_all(&run).at(&run))
}

/// The run that fine-tunes a region, counted from 0, of the run in `folder`.
pub fn region_folder(folder: &Path, region: usize) -> PathBuf {
    folder.join(REGIONS).join((region + 1).to_string())
}

/// Opens a run's best model, or a model file.
pub fn open_model(path: &Path) -> Result<Model> {
    let file = if path.is_dir() { path.join(MODEL) } else { path.to_owned() };
    let is_there = !path.is_dir() || file.exists();
    ensure_at!(is_there, &file, "is missing; name a run that has validated once, or finish this one with `resume`");
    Model::with_any_layers(&read_limited(&file, MAX_MODEL_BYTES, "model file")?).at(&file)
}
