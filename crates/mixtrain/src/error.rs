//! The library's one error.

use std::fmt::Display;

/// Why a call failed. Each message names the file or option at fault, and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written, or what it holds cannot be used.
    #[error(transparent)]
    File(mixtrain_data::Error),
    /// An option is out of bounds, or does not fit the others.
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
    #[cfg(feature = "gpu")]
    #[error(transparent)]
    Module(#[from] mixtrain_burn::data::ModuleFault),
}

/// A result of this crate.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(problem: impl Display) -> Self {
        Self::Invalid(problem.to_string())
    }

    /// Whether it is [`Self::Diverged`].
    pub fn is_divergence(&self) -> bool {
        matches!(self, Self::Diverged(_))
    }
}

impl From<mixtrain_train::Error> for Error {
    fn from(error: mixtrain_train::Error) -> Self {
        match error {
            mixtrain_train::Error::File(error) => error.into(),
            mixtrain_train::Error::Diverged(cause) => Self::Diverged(cause),
            mixtrain_train::Error::Device(cause) => Self::Device(cause),
            mixtrain_train::Error::Interrupted(cause) => Self::Interrupted(cause),
            mixtrain_train::Error::Other(cause) => Self::Invalid(cause),
        }
    }
}

impl From<mixtrain_data::Error> for Error {
    fn from(error: mixtrain_data::Error) -> Self {
        if error.is_interruption() { Self::Interrupted(error.to_string()) } else { Self::File(error) }
    }
}

/// Fails with `problem` unless `holds`.
pub(crate) fn ensure(holds: bool, problem: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(problem)) }
}
