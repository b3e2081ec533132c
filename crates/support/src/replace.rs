//! Writing a file so that a kill leaves either the old content or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use serde::Serialize;
use tempfile::TempPath;

use crate::error::{At, Error, Result};
use crate::files::{map_open, resolved};

/// A file that is still being written has this, then so many random letters, for its name.
const PARTIAL_PREFIX: &str = ".partial-";
const PARTIAL_LETTERS: usize = 6;

/// Deletes what killed writers left in `folder`. A living writer holds a lock on its file.
pub fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let letters = name.to_str().and_then(|name| name.strip_prefix(PARTIAL_PREFIX)).unwrap_or_default();
        if letters.len() == PARTIAL_LETTERS
            && letters.bytes().all(|letter| letter.is_ascii_alphanumeric())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            fs::remove_file(entry.path()).ok();
        }
    }
}

fn start_partial(folder: &Path) -> io::Result<(File, TempPath)> {
    loop {
        let create = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
        let made = tempfile::Builder::new().prefix(PARTIAL_PREFIX).rand_bytes(PARTIAL_LETTERS).make_in(folder, create);
        let (file, path) = made?.into_parts();
        // A file system without locks has none for `remove_abandoned` either.
        file.lock().ok();
        // Another process may have taken it for abandoned before it was locked.
        if path.exists() {
            return Ok((file, path));
        }
    }
}

/// A file that takes the place of `path` only once it is whole, and keeps its mode. A link is
/// followed, and a pipe or a device is written to as it is.
pub struct Replacement {
    path: PathBuf,
    file: File,
    /// The temporary name, and the real one.
    rename: Option<(TempPath, PathBuf)>,
}

impl Replacement {
    /// Starts the file, and makes its folder.
    pub fn new(path: &Path) -> Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Self {
                path: path.into(),
                file: File::options().write(true).open(path).at(path)?,
                rename: None,
            });
        }
        let target = resolved(path);
        let folder = target.parent().unwrap_or(&target);
        fs::create_dir_all(folder).at(folder)?;
        remove_abandoned(folder);
        let (file, partial) = start_partial(folder).at(path)?;
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions())).at(path)?;
        Ok(Self { path: path.into(), file, rename: Some((partial, target)) })
    }

    fn failure(&self, error: &io::Error) -> Error {
        let is_full = error.kind() == io::ErrorKind::StorageFull;
        let cure = if is_full { "; free some space and run the command again" } else { "" };
        Error::new(&self.path, format!("cannot write: {error}{cure}"))
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| self.failure(&error))
    }

    fn put_in_place(&mut self) -> Result<()> {
        self.rename.take().map_or(Ok(()), |(partial, target)| partial.persist(target).at(&self.path))
    }

    /// Forces the content to disk and renames the file into place.
    pub fn finish(mut self) -> Result<()> {
        if self.rename.is_some() {
            self.file.sync_data().map_err(|error| self.failure(&error))?;
        }
        self.put_in_place()
    }

    /// Renames the file into place without waiting for the disk, and maps it. It needs a checksum of its own.
    pub fn finish_mapped(mut self) -> Result<Mmap> {
        self.put_in_place()?;
        map_open(&self.file).at(&self.path)
    }
}

/// Replaces a file atomically.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut file = Replacement::new(path)?;
    file.write(bytes.as_ref())?;
    file.finish()
}

/// Replaces a JSON file atomically.
pub fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, serde_json::to_string_pretty(value).at(path)? + "\n")
}
