//! The list of what a demo wrote, which is all that the next demo may delete.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use mixtrain_support::files::{read_json, sha256};
use mixtrain_support::replace::replace_json;
use mixtrain_support::{At, Result, ensure_at};
use walkdir::WalkDir;

const FILE: &str = ".mixtrain-demo";

/// The SHA-256 of each file that a demo wrote, by its path within the demo's folder.
pub struct Receipt {
    folder: PathBuf,
    hashes: BTreeMap<PathBuf, String>,
}

fn hash(file: &Path) -> Result<String> {
    Ok(sha256(fs::read(file).at(file)?))
}

/// A file, or a folder and all that is in it, with each folder after its content. No link is followed.
fn entries(root: &Path) -> Result<Vec<walkdir::DirEntry>> {
    let walk = WalkDir::new(root).follow_root_links(false).contents_first(true);
    let exists = root.symlink_metadata().is_ok();
    walk.into_iter().filter(|_| exists).map(|entry| entry.at(root)).collect()
}

impl Receipt {
    /// Reads the receipt of the last demo in `folder`. A missing or unreadable receipt lists no file.
    pub fn read(folder: &Path) -> Self {
        Self { folder: folder.into(), hashes: read_json(&folder.join(FILE), "receipt").unwrap_or_default() }
    }

    /// All that lies under these names, if every file of it is still as a demo wrote it.
    pub fn own_entries(&self, names: &[&str]) -> Result<Vec<walkdir::DirEntry>> {
        let mut own = Vec::new();
        for name in names {
            own.extend(entries(&self.folder.join(name))?);
        }
        for entry in own.iter().filter(|entry| !entry.file_type().is_dir()) {
            let path = entry.path();
            let written = self.hashes.get(path.strip_prefix(&self.folder).at(&self.folder)?);
            let is_own = written.is_some() && entry.file_type().is_file() && written == Some(&hash(path)?);
            let cure = "choose another `out`";
            ensure_at!(is_own, path, "exists, and is not as an earlier demo wrote it, so it is kept; {cure}");
        }
        Ok(own)
    }

    /// Deletes what lies under these names, or nothing if any of it is the user's.
    pub fn clear(&mut self, names: &[&str]) -> Result<()> {
        for entry in self.own_entries(names)? {
            let remove = if entry.file_type().is_dir() { fs::remove_dir } else { fs::remove_file };
            remove(entry.path()).at(entry.path())?;
        }
        self.hashes.clear();
        Ok(())
    }

    /// Moves `name` from `scratch` into the demo's folder. It is listed first, so a kill leaves no unlisted file.
    pub fn deliver(&mut self, scratch: &Path, name: &str) -> Result<()> {
        let source = scratch.join(name);
        for entry in entries(&source)?.iter().filter(|entry| entry.file_type().is_file()) {
            self.hashes.insert(entry.path().strip_prefix(scratch).at(scratch)?.into(), hash(entry.path())?);
        }
        replace_json(&self.folder.join(FILE), &self.hashes)?;
        let target = self.folder.join(name);
        ensure_at!(!target.exists(), &target, "has appeared while the demo ran, and is kept");
        fs::rename(source, &target).at(&target)
    }
}
