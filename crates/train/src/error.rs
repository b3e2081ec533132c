//! Why training or scoring stopped.

/// A cause, with its cure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault of a file.
    #[error(transparent)]
    File(#[from] mixtrain_support::Error),
    /// The loss or the weights left the range of use.
    #[error("{0}")]
    Diverged(String),
    /// A device failed or was lost. The loop adds what became of the run.
    #[error("{0}")]
    Device(String),
    /// The caller asked for a stop.
    #[error("{0}")]
    Interrupted(String),
    /// Any other cause.
    #[error("{0}")]
    Other(String),
}

impl From<mixtrain_runtime::Error> for Error {
    fn from(error: mixtrain_runtime::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// A result of this crate.
pub type Result<T> = std::result::Result<T, Error>;
