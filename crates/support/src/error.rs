//! The one error of every crate: a cause and, where a file is at fault, its place.
//!
//! A message names the cause and then the cure. It names an option in backticks, as `warmup_bytes`, which the program
//! spells as a flag.

mod module;

use std::any::Any;
use std::borrow::Borrow;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use module::ModuleFault;

/// Why a call failed. Each message names the file or option at fault, and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written, or what it holds cannot be used.
    #[error(transparent)]
    File(FileFault),
    /// A value is out of bounds, or does not fit the others.
    #[error("{0}")]
    Invalid(String),
    /// A run's loss or weights left the range of use.
    #[error("{0}")]
    Diverged(String),
    /// The device is missing, failed or was lost.
    #[error("{0}")]
    Device(String),
    /// The progress callback asked for a stop.
    #[error("{0}")]
    Interrupted(String),
    /// A burn module is not causal, or gives no usable logits.
    #[error(transparent)]
    Module(#[from] ModuleFault),
}

/// A result with the one [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong, and with which file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileFault {
    path: PathBuf,
    cause: String,
}

impl FileFault {
    /// The file at fault.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Error {
    /// An [`Self::Invalid`]. [`At::at`] can add the file that held the value.
    pub fn invalid(cause: impl Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// A [`Self::File`].
    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::File(FileFault { path: path.to_owned(), cause: cause.to_string() })
    }

    /// The error for stored bytes that make no sense, in the words of whichever library read them.
    pub fn damaged(cause: impl Display) -> Self {
        let cure = "check the path, or copy or write it again";
        Self::Invalid(format!("the file is damaged or is not mixtrain's ({}); {cure}", requoted(cause)))
    }

    /// The caller asked for a stop during some work on `path`.
    pub fn interruption(path: &Path, work: &str) -> Self {
        Self::Interrupted(format!("{}: interrupted while {work}", path.display()))
    }

    /// The same kind of error at the same place, with its cause reworded.
    pub fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::File(FileFault { cause, .. })
            | Self::Invalid(cause)
            | Self::Diverged(cause)
            | Self::Device(cause)
            | Self::Interrupted(cause) => *cause = reword(cause),
            Self::Module(_) => {}
        }
        self
    }

    /// Whether it is [`Self::Diverged`].
    pub fn is_divergence(&self) -> bool {
        matches!(self, Self::Diverged(_))
    }
}

impl serde::Serialize for Error {
    /// Gives the message.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Gives an error its place.
pub trait At<T> {
    /// Blames `path` for another library's error, or for an [`Error::Invalid`]. Other kinds pass unchanged.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| match (&error as &dyn Any).downcast_ref::<Error>() {
            Some(Error::Invalid(cause)) => Error::file(path, cause),
            Some(other) => other.clone(),
            None => Error::file(path, requoted(error)),
        })
    }
}

/// Returns an [`Error::Invalid`] with a formatted cause.
#[macro_export]
macro_rules! bail {
    ($($cause:tt)+) => { return Err($crate::Error::Invalid(format!($($cause)+))) };
}

/// Returns an [`Error::File`] with a formatted cause.
#[macro_export]
macro_rules! bail_at {
    ($path:expr, $($cause:tt)+) => { return Err($crate::Error::file($path, format!($($cause)+))) };
}

/// Calls [`bail!`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($cause:tt)+) => { if let false = $holds { $crate::bail!($($cause)+) } };
}

/// Calls [`bail_at!`] unless a condition holds.
#[macro_export]
macro_rules! ensure_at {
    ($holds:expr, $path:expr, $($cause:tt)+) => { if let false = $holds { $crate::bail_at!($path, $($cause)+) } };
}

/// Another library's message with its backticks as quotes, so that no word of it is taken for an option.
pub fn requoted(error: impl Display) -> String {
    error.to_string().replace('`', "\"")
}

/// Up to `most` of some names, between commas, and how many more there are.
pub fn first_few(names: &[impl Borrow<str>], most: usize) -> String {
    let more = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
    names[..names.len().min(most)].join(", ") + &more
}
