//! The folders that mixtrain keeps, and which of the names in them are theirs.

use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, Result};
use crate::files::{LOCK, read_json, resolved};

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
    /// What `folder` is, and the names in it that belong to that.
    fn survey(folder: &Path) -> Option<(Self, Vec<String>)> {
        let names = |fixed: &[&str], listed: Vec<String>| fixed.iter().map(|&name| name.into()).chain(listed).collect();
        if folder.join(run::RECORD).is_file() {
            let fixed = [LOCK, run::RECORD, run::CONFIG, run::CHECKPOINT, run::MODEL, run::LOG, run::REGIONS];
            return Some((Self::Run, names(&fixed, Vec::new())));
        }
        let listing: Listing = read_json(&folder.join(MANIFEST), "manifest").unwrap_or_default();
        if let Some(records) = listing.records {
            return Some((
                Self::Capture,
                names(&[LOCK, MANIFEST], records.into_iter().map(|item| item.file).collect()),
            ));
        }
        let ids = listing.blocks.into_iter().map(|item| item.id).collect();
        (listing.bit_order.is_some() || folder.join(PACK_JOB).is_file())
            .then(|| (Self::DataSet, names(&[LOCK, MANIFEST, PACK_JOB, "blocks"], ids)))
    }

    /// What `folder` is.
    pub fn of(folder: &Path) -> Option<Self> {
        Self::survey(folder).map(|(store, _)| store)
    }

    /// Its name in a sentence.
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::DataSet => "data set",
            Self::Capture => "capture",
        }
    }
}

/// Refuses a path that a run, a data set or a capture has, or would give, to a file of its own.
pub fn check_unclaimed(path: &Path) -> Result<()> {
    // A link in a folder claims its name as a file would.
    let link = path.parent().zip(path.file_name()).map(|(folder, name)| resolved(folder).join(name));
    for target in [Some(resolved(path)), link].into_iter().flatten() {
        for folder in target.ancestors().skip(1) {
            let Some((store, names)) = Store::survey(folder) else { continue };
            let is_claimed = |part: Option<Component>| {
                part.is_some_and(|part| names.iter().any(|name| part.as_os_str() == name.as_str()))
            };
            let mut parts = target.strip_prefix(folder).unwrap_or(&target).components();
            let first = parts.next();
            let is_split =
                first.is_some_and(|part| ["train", "val", "test"].iter().any(|split| part.as_os_str() == *split));
            if is_claimed(first) || (store == Store::DataSet && is_split && is_claimed(parts.next())) {
                let problem = format!("is part of the {} {}; choose another name", store.name(), folder.display());
                return Err(Error::file(path, problem));
            }
        }
    }
    Ok(())
}
