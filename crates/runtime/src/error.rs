//! The crate's one error.

use std::fmt::Display;

/// Why a model file cannot be used, or a call cannot be served.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// The error for a file whose content makes no sense.
    pub fn damaged(problem: impl Display) -> Self {
        // Backticks in a message mark the name of an option, and the problem is often in another library's words.
        let problem = problem.to_string().replace('`', "\"");
        Self(format!("the file is damaged or is not mixtrain's ({problem}); check the path, or copy or write it again"))
    }

    pub(crate) fn new(problem: impl Display) -> Self {
        Self(problem.to_string())
    }
}
