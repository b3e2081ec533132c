//! Reading, mapping, hashing and replacing files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use memmap2::Mmap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::{At, Error, Result};

/// Starts the name of a file that is still being written.
pub const PARTIAL_PREFIX: &str = ".partial-";

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Reads a file of at most `limit` bytes; `kind` says what it should be.
pub fn read_limited(path: &Path, limit: u64, kind: &str) -> Result<Vec<u8>> {
    let file = File::open(path).map_err(|error| Error::new(path, format!("cannot open the {kind}: {error}")))?;
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes).at(path)?;
    if bytes.len() as u64 > limit {
        return Err(Error::new(path, format!("is over the {} MiB limit for a {kind}; check the path", limit >> 20)));
    }
    Ok(bytes)
}

/// Reads UTF-8 text, without its byte-order mark if it has one.
pub fn read_text(path: &Path, limit: u64, kind: &str) -> Result<String> {
    let text = String::from_utf8(read_limited(path, limit, kind)?)
        .map_err(|_| Error::new(path, format!("is not UTF-8 text; check that it is a {kind}, saved as UTF-8")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads JSON; an error names the key at fault.
pub fn read_json<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<T> {
    let text = read_text(path, 64 << 20, kind)?;
    let damaged = |error: serde_json::Error| {
        Error::new(path, format!("is not a whole JSON {kind} ({error}); fetch or write it again"))
    };
    let value: serde_json::Value = serde_json::from_str(&text).map_err(damaged)?;
    serde_path_to_error::deserialize(value).map_err(|error| Error::new(path, format!("{error}; correct the {kind}")))
}

/// Maps a file for reading.
pub fn map(path: &Path) -> Result<Mmap> {
    let file = File::open(path).at(path)?;
    // SAFETY: the map is read-only. mixtrain replaces files by renaming and never changes one in
    // place, and the manual asks users to leave a data set alone while a command reads it.
    unsafe { Mmap::map(&file) }.at(path)
}

/// `path` with the links resolved in as much of it as exists.
pub fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).at(path)?;
    let real = path.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    Ok(real.unwrap_or(path))
}

/// A file's size and modification time, which change when its content does.
pub fn stamp(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path).at(path)?;
    let modified = metadata.modified().at(path)?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(format!("{}@{}", metadata.len(), modified.as_nanos()))
}

/// A file that takes the place of `path` only once it is whole.
pub struct Replacement<'a> {
    path: &'a Path,
    file: NamedTempFile,
}

impl<'a> Replacement<'a> {
    /// Starts the file, and makes its folder.
    pub fn new(path: &'a Path) -> Result<Self> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder).at(folder)?;
        let create = |name: &Path| File::options().write(true).create_new(true).open(name);
        Ok(Self { path, file: tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(folder, create).at(path)? })
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file_mut().write_all(bytes).map_err(|error| write_error(self.path, &error))
    }

    /// Forces the content to disk and renames the file into place.
    pub fn finish(self) -> Result<()> {
        self.file.as_file().sync_data().map_err(|error| write_error(self.path, &error))?;
        self.file.persist(self.path).map(drop).at(self.path)
    }
}

fn write_error(path: &Path, error: &io::Error) -> Error {
    let cure =
        if error.kind() == io::ErrorKind::StorageFull { "; free some space and run the command again" } else { "" };
    Error::new(path, format!("cannot write: {error}{cure}"))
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

/// Deletes what a killed writer left in `folder`. The caller must be its only writer.
pub fn remove_partial_files(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
            fs::remove_file(entry.path()).at(&entry.path())?;
        }
    }
    Ok(())
}

/// Makes `folder` and holds it against other processes until the returned file is dropped.
pub fn lock_folder(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder).at(folder)?;
    let path = folder.join(".lock");
    let file = File::create(&path).at(&path)?;
    match file.try_lock() {
        Ok(()) => remove_partial_files(folder).map(|()| file),
        Err(fs::TryLockError::WouldBlock) => {
            Err(Error::new(folder, "another process is writing here; wait for it, or choose another folder"))
        }
        Err(fs::TryLockError::Error(error)) => Err(Error::new(&path, error)),
    }
}

/// Whether `folder` holds anything but hidden files.
pub fn holds_files(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
}
