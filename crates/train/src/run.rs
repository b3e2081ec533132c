//! The run folder.
//!
//! ```text
//! run.json                 format version, resolved config, the data's digest; written once
//! config.json              the resolved config alone, which `train` takes as it is
//! checkpoint.safetensors   all that --resume needs
//! model.safetensors        the best weights so far
//! log.jsonl                a line for each validation
//! ```
//!
//! The last two are rewritten from the checkpoint, so a kill between two writes loses nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mixtrain_data::files::{holds_files, read_json, read_limited, read_text, replace, replace_json};
use mixtrain_data::verify::check_file;
use mixtrain_data::{At, DataSet, Error, Result};
use mixtrain_runtime::Model;
use serde::{Deserialize, Serialize};

use crate::config::Config;

const FORMAT_VERSION: u32 = 1;
const RECORD: &str = "run.json";
const LOG: &str = "log.jsonl";
pub(crate) const MODEL: &str = "model.safetensors";
pub(crate) const CHECKPOINT: &str = "checkpoint.safetensors";
const CONFIG: &str = "config.json";
/// Every file of a run.
pub const FILES: [&str; 5] = [RECORD, CONFIG, CHECKPOINT, MODEL, LOG];

/// Whether a run was started in `folder`.
pub fn is_run(folder: &Path) -> bool {
    folder.join(RECORD).exists()
}

/// A line of the log. A final fit has no validation figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    /// Epochs done, in part too.
    pub epoch: f64,
    /// Steps done.
    pub step: usize,
    /// The run's time so far.
    pub seconds: f64,
    /// The mean training loss since the last entry, under dropout and with warm-up rows.
    pub train_bpb: Option<f64>,
    /// The baseline's cost on all training rows.
    pub train_cmix_bpb: f64,
    /// The model's cost on `val`.
    pub val_bpb: Option<f64>,
    /// The baseline's cost on the same rows.
    pub val_cmix_bpb: Option<f64>,
    /// Whether these weights became the run's model.
    pub best: bool,
}

impl LogEntry {
    /// The percent saved on `val`.
    pub fn val_saved_percent(&self) -> Option<f64> {
        Some(mixtrain_score::saved_percent(self.val_bpb?, self.val_cmix_bpb?))
    }
}

/// What a run was started with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    /// The config, with the data set's absolute path.
    pub config: Config,
    /// The data set's digest.
    pub dataset_digest: String,
    /// The ids of the training blocks, and of the validation blocks.
    blocks: [Vec<String>; 2],
    warmup_bytes: usize,
    /// The sizes and times of those blocks' files.
    stamps: BTreeMap<String, Vec<String>>,
    /// The model that `--init` named.
    pub(crate) init: Option<PathBuf>,
}

impl Record {
    pub(crate) fn new(config: &Config, data: &DataSet, blocks: [&[usize]; 2], init: Option<&Path>) -> Result<Self> {
        let id = |&index: &usize| data.manifest().blocks[index].id.clone();
        let mut config = config.clone();
        config.data.path = Some(data.path().to_owned());
        Ok(Self {
            format_version: FORMAT_VERSION,
            config,
            dataset_digest: data.digest(),
            blocks: blocks.map(|indices| indices.iter().map(id).collect()),
            warmup_bytes: data.manifest().warmup_bytes,
            stamps: blocks.concat().iter().map(|index| Ok((id(index), data.stamps(*index)?))).collect::<Result<_>>()?,
            init: init.map(|path| std::path::absolute(path).at(path)).transpose()?,
        })
    }

    /// Reads the record of the run in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(RECORD);
        let version = read_json::<serde_json::Value>(&path, "run record")?["format_version"].as_u64().unwrap_or(0);
        if version > FORMAT_VERSION.into() {
            return Err(Error::new(
                &path,
                format!("format_version {version} is newer than {FORMAT_VERSION}; upgrade mixtrain"),
            ));
        }
        read_json(&path, "run record")
    }

    /// Checks that this run may be written to `folder`. When it goes on with the run there, returns
    /// that run's record.
    pub(crate) fn admit(&self, folder: &Path, data: &DataSet, resume: bool) -> Result<Option<Self>> {
        let refuse = |problem: String| Err(Error::new(folder, problem));
        if !is_run(folder) {
            return if holds_files(folder) {
                refuse("holds other files; choose an empty folder for --out".into())
            } else {
                Ok(None)
            };
        }
        if !resume {
            return refuse("holds another run; go on with it with --resume, or choose another --out".into());
        }
        let old = Self::read(folder)?;
        let mut changes = self.config.changes_from(&old.config);
        if self.dataset_digest != old.dataset_digest {
            changes
                .push(format!("the data set's digest was {} and is now {}", old.dataset_digest, self.dataset_digest));
        } else if (&self.blocks, self.warmup_bytes) != (&old.blocks, old.warmup_bytes) && changes.is_empty() {
            changes.push("the data set's splits or warmup_bytes have changed".into());
        }
        if self.init.is_some() && self.init != old.init {
            changes.push("--init names another model than the run started from".into());
        }
        if !changes.is_empty() {
            return refuse(format!("cannot resume: {}; restore that, or choose another --out", changes.join(", and ")));
        }
        for (index, entry) in data.manifest().blocks.iter().enumerate() {
            if self.stamps.get(&entry.id) != old.stamps.get(&entry.id) {
                let verdict =
                    data.manifest().file_sizes().into_iter().try_for_each(|file| check_file(data, index, file));
                verdict.map_err(|fault| format!("cannot resume, because the data has changed: {fault}")).at(folder)?;
            }
        }
        Ok(Some(old))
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

/// Opens a run's best model, or a model file.
pub fn open_model(path: &Path) -> Result<Model> {
    let file = if path.is_dir() { path.join(MODEL) } else { path.to_owned() };
    if path.is_dir() && !file.exists() {
        return Err(Error::new(
            &file,
            "is missing; name a run that has validated once, or finish this one with --resume",
        ));
    }
    Model::from_bytes(&read_limited(&file, 64 << 20, "model file")?).at(&file)
}
