//! The one check on every file that a user names as an output. It never replaces an input, a part of a
//! run, data set or capture, or a file of another kind than it writes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::files::resolved;
use crate::stores::check_unclaimed;
use crate::{At, Result, ensure_at};

/// How much of a file is enough to know its kind.
const START_BYTES: u64 = 4 << 20;

/// A kind of file.
pub struct Kind<'a> {
    /// Its name in a sentence, such as "a model file".
    pub name: &'a str,
    /// Whether a file that starts with these bytes is one.
    pub matches: &'a dyn Fn(&[u8]) -> bool,
}

/// Whether `text` is among `bytes`.
pub fn mentions(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The files that one command reads and writes.
pub struct Guard(Vec<PathBuf>);

impl Guard {
    /// For a command that reads these files.
    pub fn new<P: AsRef<Path>>(inputs: impl IntoIterator<Item = P>) -> Self {
        Self(inputs.into_iter().map(|path| resolved(path.as_ref())).collect())
    }

    /// Lets the command write a file of this kind, or says why not.
    pub fn check_output(&mut self, path: &Path, kind: &Kind) -> Result<()> {
        let target = resolved(path);
        let cure = "choose another name";
        ensure_at!(!self.0.contains(&target), path, "is the input, or another output, of this command; {cure}");
        check_unclaimed(path)?;
        ensure_at!(!target.is_dir(), path, "is a folder; {cure}");
        if target.metadata().is_ok_and(|old| old.is_file() && old.len() > 0) {
            let mut start = Vec::new();
            File::open(&target).and_then(|file| file.take(START_BYTES).read_to_end(&mut start)).at(path)?;
            ensure_at!((kind.matches)(&start), path, "exists and is not {}, so it is kept; {cure}", kind.name);
        }
        self.0.push(target);
        Ok(())
    }
}
