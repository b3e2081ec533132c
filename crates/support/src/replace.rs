//! Writing a file so that a kill leaves either the old content or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use tempfile::TempPath;

use crate::content::{Content, MAX_MAPS};
use crate::error::{At, Error, Result};
use crate::files::resolved;
use crate::partial;

static TOOK_STANDARD_OUTPUT: AtomicBool = AtomicBool::new(false);

/// Whether this process has written a file to its standard output, where any further text would damage it.
pub fn took_standard_output() -> bool {
    TOOK_STANDARD_OUTPUT.load(Ordering::Relaxed)
}

/// Whether standard output is this pipe or file. A terminal or `/dev/null` keeps nothing that could be damaged.
#[cfg(unix)]
fn is_standard_output(file: &fs::Metadata) -> bool {
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let own = io::stdout().as_fd().try_clone_to_owned().and_then(|own| File::from(own).metadata());
    !file.file_type().is_char_device() && own.is_ok_and(|own| own.dev() == file.dev() && own.ino() == file.ino())
}

#[cfg(not(unix))]
fn is_standard_output(_: &fs::Metadata) -> bool {
    false
}

/// A file that replaces `path` only once it is complete, and keeps the old file's permissions. A symbolic link is
/// followed, and a pipe or a device is written to directly.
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
        if old.as_ref().is_some_and(is_standard_output) {
            TOOK_STANDARD_OUTPUT.store(true, Ordering::Relaxed);
        }
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let file = File::options().write(true).open(path).at(path)?;
            return Ok(Self { path: path.into(), file, rename: None });
        }
        let target = resolved(path);
        let folder = target.parent().unwrap_or(&target);
        fs::create_dir_all(folder).at(folder)?;
        partial::remove_abandoned(folder);
        let (file, partial) = partial::start(folder).at(path)?;
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions())).at(path)?;
        Ok(Self { path: path.into(), file, rename: Some((partial, target)) })
    }

    fn failure(&self, error: &io::Error) -> Error {
        let is_full = error.kind() == io::ErrorKind::StorageFull;
        let cure = if is_full { "; free some space and run the command again" } else { "" };
        Error::file(&self.path, format!("cannot write: {error}{cure}"))
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| self.failure(&error))
    }

    fn sync(&self) -> Result<()> {
        if self.rename.is_some() { self.file.sync_data().map_err(|error| self.failure(&error)) } else { Ok(()) }
    }

    fn put_in_place(&mut self) -> Result<()> {
        self.rename.take().map_or(Ok(()), |(partial, target)| partial.persist(target).at(&self.path))
    }

    /// Forces the content to disk and renames the file into place.
    pub fn finish(mut self) -> Result<()> {
        self.sync()?;
        self.put_in_place()
    }

    /// Renames one of many files into place. [`sync_file_system`] then forces them all to disk together.
    pub fn finish_unsynced(mut self) -> Result<()> {
        if cfg!(target_os = "linux") { self.put_in_place() } else { self.finish() }
    }

    /// Renames the file into place without waiting for the disk, and maps it. It needs a checksum of its own.
    ///
    /// If another writer has put a file there meanwhile, that one stays and there is no map: on a network file
    /// system, replacing it would take it from under those who have it mapped.
    pub fn finish_mapped(mut self) -> Result<Option<Content>> {
        if let Some((partial, target)) = self.rename.take() {
            match partial.persist_noclobber(&target) {
                Ok(()) => {}
                Err(_) if target.exists() => return Ok(None),
                // Some file systems have neither links nor an exclusive rename.
                Err(refused) => refused.path.persist(target).at(&self.path)?,
            }
        }
        Content::of_file(&self.file, MAX_MAPS).map(Some).at(&self.path)
    }
}

/// Forces to disk what [`Replacement::finish_unsynced`] has left on the file system of `folder`.
pub fn sync_file_system(folder: &Path) -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(File::open(folder).at(folder)?).at(folder)?;
    let _ = folder;
    Ok(())
}

/// Replaces a file atomically.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace_all(&[(path, bytes)])
}

/// Replaces files that belong together. None takes its place until all of them have been written.
pub fn replace_all(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Result<()> {
    let mut files: Vec<_> = files.iter().map(|(path, bytes)| (path.as_ref(), bytes.as_ref())).collect();
    // What goes to a pipe or a device cannot be taken back, so those come last.
    files.sort_by_key(|(path, _)| fs::metadata(path).is_ok_and(|old| !old.is_file()));
    let mut written = Vec::new();
    for (path, bytes) in files {
        let mut file = Replacement::new(path)?;
        file.write(bytes)?;
        file.sync()?;
        // A pipe is closed at once, because its reader may not open the next one until then.
        if file.rename.is_some() {
            written.push(file);
        }
    }
    written.iter_mut().try_for_each(Replacement::put_in_place)
}

/// Replaces a JSON file atomically.
pub fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, serde_json::to_string_pretty(value).at(path)? + "\n")
}
