//! Errors that name their file.

use std::borrow::Borrow;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// What is wrong, and with which file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: String,
    is_interruption: bool,
}

/// A result whose error names a file.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Blames `path` for a problem.
    pub fn new(path: &Path, problem: impl Display) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string(), is_interruption: false }
    }

    /// The caller asked for a stop during some work on `path`.
    pub fn interruption(path: &Path, work: &str) -> Self {
        Self { is_interruption: true, ..Self::new(path, format!("interrupted while {work}")) }
    }

    /// The same error, with more said after its problem.
    pub fn followed_by(self, more: &str) -> Self {
        Self { problem: self.problem + more, ..self }
    }

    /// Whether the caller asked for a stop, and the file is not at fault.
    pub fn is_interruption(&self) -> bool {
        self.is_interruption
    }

    /// The file at fault.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Attaches a file to any error.
pub trait At<T> {
    /// Blames `path`.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::new(path, error))
    }
}

/// The message of another library's error, with its backticks as quotes. In ours, backticks mark the name of an option,
/// which the program spells as a flag.
pub fn requoted(error: impl Display) -> String {
    error.to_string().replace('`', "\"")
}

/// Up to `most` of some names, between commas, and how many more there are.
pub fn first_few(names: &[impl Borrow<str>], most: usize) -> String {
    let more = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
    names[..names.len().min(most)].join(", ") + &more
}
