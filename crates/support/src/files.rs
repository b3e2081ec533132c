//! Reading, hashing and locking files.

use std::fs::TryLockError::{self, WouldBlock};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{At, Error, Result, bail_at, ensure_at, requoted};

/// Held by the process that writes a folder.
pub const LOCK: &str = ".lock";

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Opens a file to read it from `offset` on.
pub fn open_at(path: &Path, offset: u64) -> io::Result<File> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset)).map(|_| file)
}

/// Reads a file of at most `limit` bytes; `kind` says what it should be.
pub fn read_limited(path: &Path, limit: u64, kind: &str) -> Result<Vec<u8>> {
    let file = File::open(path).map_err(|error| Error::file(path, format!("cannot open the {kind}: {error}")))?;
    let mut bytes = Vec::new();
    let size = file.metadata().at(path)?.len();
    // A pipe has no size until it has been read.
    if size > limit || file.take(limit + 1).read_to_end(&mut bytes).at(path)? as u64 > limit {
        bail_at!(path, "is over the {} MiB limit for a {kind}; check the path", limit >> 20);
    }
    Ok(bytes)
}

/// Reads UTF-8 text, without its byte-order mark if it has one.
pub fn read_text(path: &Path, limit: u64, kind: &str) -> Result<String> {
    let text = String::from_utf8(read_limited(path, limit, kind)?)
        .map_err(|_| Error::file(path, format!("is not UTF-8 text; check that it is a {kind}, saved as UTF-8")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads JSON; an error names the key at fault. Keys that `T` lacks take no memory.
pub fn read_json<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<T> {
    let text = read_text(path, 64 << 20, kind)?;
    let mut reader = serde_json::Deserializer::from_str(&text);
    let damaged = |error: &serde_json::Error| {
        Error::file(path, format!("is not a whole JSON {kind} ({error}); fetch or write it again"))
    };
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner().is_data() {
        true => Error::file(path, format!("{}; correct the {kind}", requoted(error))),
        false => damaged(error.inner()),
    })?;
    reader.end().map(|()| value).map_err(|error| damaged(&error))
}

/// Refuses a JSON file whose `format_version` is above `newest`.
pub fn check_version(path: &Path, kind: &str, newest: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Version {
        format_version: Option<u64>,
    }
    let version = read_json::<Version>(path, kind)?.format_version.unwrap_or(0);
    ensure_at!(version <= newest.into(), path, "format_version {version} is newer than {newest}; upgrade mixtrain");
    Ok(())
}

/// The file that `path` would name once its folders exist: absolute, with no link, `.` or `..` in it.
pub fn resolved(path: &Path) -> PathBuf {
    fn follow(mut real: PathBuf, path: &Path, links_left: &mut u32) -> PathBuf {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                _ => real.push(part),
            }
            if *links_left > 0
                && let Ok(link) = real.read_link()
            {
                *links_left -= 1;
                real.pop();
                real = follow(real, &link, links_left);
            }
        }
        real
    }
    follow(std::env::current_dir().unwrap_or_default(), path, &mut 40)
}

/// A file's size and modification time, which change when its content does.
pub fn stamp(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path).at(path)?;
    let modified = metadata.modified().at(path)?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(format!("{}@{}", metadata.len(), modified.as_nanos()))
}

/// Makes `folder` and holds it against other processes until the returned file is dropped. Many of a
/// cluster's file systems have no locks, and there it only warns.
pub fn lock_folder(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder).at(folder)?;
    let path = folder.join(LOCK);
    let file = File::create(&path).at(&path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(WouldBlock) => bail_at!(folder, "another process is writing here; wait for it, or choose another folder"),
        Err(TryLockError::Error(error)) => {
            tracing::warn!("{}: cannot be locked ({error}), so let no other process write there", folder.display());
        }
    }
    Ok(file)
}

/// Whether a path names a pipe or a device, or is `-` for standard input.
pub fn is_pipe(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// Whether a path is named as JSON.
pub fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Whether `folder` holds anything but hidden files.
pub fn holds_files(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
}
