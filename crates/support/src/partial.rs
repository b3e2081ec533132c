//! Files that are still being written, and clearing those whose writer has died.
//!
//! Such a file is named `.partial-`, then random letters, then a tag for the host that writes it.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use tempfile::TempPath;

use crate::files::sha256;

const CROWDED_FILES: usize = 256;
const PREFIX: &str = ".partial-";
const LETTERS: usize = 6;
const TAG_DIGITS: usize = 8;
/// A file that has not grown for this long has no writer, whatever the locks can tell.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// This host's tag. It is empty outside Linux, since only clusters need it and they run Linux.
static HOST: LazyLock<String> = LazyLock::new(|| {
    fs::read("/proc/sys/kernel/hostname").map_or(String::new(), |name| format!("@{:.TAG_DIGITS$}", sha256(name)))
});

/// The host's tag in the name of a partial file. Any other name has none.
fn host_tag(name: &str) -> Option<&str> {
    let (letters, tag) = name.strip_prefix(PREFIX)?.split_at_checked(LETTERS)?;
    let is_digits = |digits: &str| digits.len() == TAG_DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let is_tag = tag.is_empty() || tag.strip_prefix('@').is_some_and(is_digits);
    (is_tag && letters.bytes().all(|letter| letter.is_ascii_alphanumeric())).then_some(tag)
}

/// A living writer holds a lock on its file, but a shared file system may show that lock on the writer's host alone.
fn is_abandoned(file: &File, tag: &str) -> bool {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => false,
        Ok(()) if tag.is_empty() || tag == *HOST => true,
        _ => {
            let modified = file.metadata().and_then(|metadata| metadata.modified());
            modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
        }
    }
}

/// Deletes what killed writers left in `folder`.
pub fn remove_abandoned(folder: &Path) {
    // A crowded folder is scanned only once, since a scan before each write would take quadratic time.
    static CROWDED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let crowded = || CROWDED.lock().unwrap_or_else(PoisonError::into_inner);
    if crowded().contains(folder) {
        return;
    }
    for (number, entry) in fs::read_dir(folder).into_iter().flatten().flatten().enumerate() {
        if number == CROWDED_FILES {
            crowded().insert(folder.into());
        }
        if let Some(tag) = entry.file_name().to_str().and_then(host_tag)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().write(true).open(entry.path())
            && is_abandoned(&file, tag)
        {
            fs::remove_file(entry.path()).ok();
        }
    }
}

/// Makes and locks a new partial file in `folder`.
pub(crate) fn start(folder: &Path) -> io::Result<(File, TempPath)> {
    loop {
        let create = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
        let made = tempfile::Builder::new().prefix(PREFIX).rand_bytes(LETTERS).suffix(&*HOST).make_in(folder, create);
        let (file, path) = made?.into_parts();
        // On a file system without locks, `remove_abandoned` goes by age.
        file.lock().ok();
        // Another process may have taken it for abandoned before it was locked.
        if path.exists() {
            return Ok((file, path));
        }
    }
}
