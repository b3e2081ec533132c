//! The kinds of folder that mixtrain writes, and the file names that each kind reserves.

use std::ffi::OsStr;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::files::{LOCK, read_json, resolved};
use crate::{Result, ensure_at};

/// The names in a run folder.
#[allow(missing_docs)]
pub mod run {
    pub const RECORD: &str = "run.json";
    pub const CONFIG: &str = "config.json";
    pub const CHECKPOINT: &str = "checkpoint.safetensors";
    pub const MODEL: &str = "model.safetensors";
    pub const LOG: &str = "log.jsonl";
    pub const REGIONS: &str = "regions";
}

/// Describes a data set or a capture.
pub const MANIFEST: &str = "manifest.json";
/// Says how a data set was packed. It is written before the blocks.
pub const PACK_JOB: &str = "pack.json";

/// Holds the blocks of each file that a compressor has been run on, until the data set is whole.
pub const RECORDING: &str = "recording";

/// A kind of folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Store {
    Run,
    DataSet,
    Capture,
}

#[derive(Default, Deserialize)]
struct Item {
    #[serde(default)]
    id: String,
    #[serde(default)]
    file: String,
}

/// The keys that tell the two kinds of manifest apart.
#[derive(Default, Deserialize)]
struct Listing {
    bit_order: Option<IgnoredAny>,
    #[serde(default)]
    blocks: Vec<Item>,
    records: Option<Vec<Item>>,
}

impl Store {
    /// The kind of `folder`, and the names in it that are reserved.
    fn identify(folder: &Path) -> Option<(Self, Vec<String>)> {
        let names = |fixed: &[&str], listed: Vec<String>| fixed.iter().map(|&name| name.into()).chain(listed).collect();
        if folder.join(run::RECORD).is_file() {
            let fixed = [LOCK, run::RECORD, run::CONFIG, run::CHECKPOINT, run::MODEL, run::LOG, run::REGIONS];
            return Some((Self::Run, names(&fixed, Vec::new())));
        }
        let listing: Listing = read_json(&folder.join(MANIFEST), "manifest").unwrap_or_default();
        if let Some(records) = listing.records {
            let files = records.into_iter().map(|item| item.file).collect();
            return Some((Self::Capture, names(&[LOCK, MANIFEST], files)));
        }
        let ids = listing.blocks.into_iter().map(|item| item.id).collect();
        (listing.bit_order.is_some() || folder.join(PACK_JOB).is_file())
            .then(|| (Self::DataSet, names(&[LOCK, MANIFEST, PACK_JOB, RECORDING, "blocks"], ids)))
    }

    /// The kind of `folder`, if mixtrain wrote it.
    pub fn of(folder: &Path) -> Option<Self> {
        Self::identify(folder).map(|(store, _)| store)
    }

    /// The kind's name in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::DataSet => "data set",
            Self::Capture => "capture",
        }
    }
}

/// Refuses a path that a run, a data set or a capture uses or reserves for one of its files.
pub fn check_unclaimed(path: &Path) -> Result<()> {
    // A symbolic link is checked under its own name as well as its target's.
    let link = path.parent().zip(path.file_name()).map(|(folder, name)| resolved(folder).join(name));
    for target in [Some(resolved(path)), link].into_iter().flatten() {
        for folder in target.ancestors().skip(1) {
            let Some((store, names)) = Store::identify(folder) else { continue };
            let mut parts = target.strip_prefix(folder).unwrap_or(&target).iter();
            let Some(first) = parts.next() else { continue };
            let is_listed = |part: &OsStr| names.iter().any(|name| part == name.as_str());
            let is_split = store == Store::DataSet && ["train", "val", "test"].iter().any(|split| first == *split);
            let is_free = !(is_listed(first) || (is_split && parts.next().is_some_and(is_listed)));
            ensure_at!(is_free, path, "is part of the {} {}; choose another name", store.name(), folder.display());
        }
    }
    Ok(())
}
