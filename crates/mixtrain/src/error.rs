//! The library's one error.

use std::fmt::Display;

/// Why a call failed, with the file or key at fault and the cure.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(mixtrain_train::Error);

/// A result of this crate.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(problem: impl Display) -> Self {
        Self(mixtrain_train::Error::Other(problem.to_string()))
    }

    /// Whether a run stopped because its loss or its weights left the range of use.
    pub fn is_divergence(&self) -> bool {
        matches!(self.0, mixtrain_train::Error::Diverged(_))
    }
}

#[doc(hidden)]
impl From<mixtrain_train::Error> for Error {
    fn from(error: mixtrain_train::Error) -> Self {
        Self(error)
    }
}

impl From<mixtrain_data::Error> for Error {
    fn from(error: mixtrain_data::Error) -> Self {
        Self(error.into())
    }
}

/// Fails with `problem` unless `holds`.
pub(crate) fn ensure(holds: bool, problem: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(problem)) }
}
