//! Training: the feature cache, the loop, and the fused step on the CPU or through wgpu.
//!
//! Rows flow one way: blocks, then a batch of int8, the device, features, the model, the loss.
//! This crate serves the `mixtrain` binary and is not a stable interface.

pub mod cache;
mod checkpoint;
pub mod config;
mod cpu;
pub mod device;
mod engine;
mod fit;
mod gpu;
mod job;
mod prepared;
pub mod reference;
pub mod run;
mod schedule;
mod splits;

#[cfg(test)]
mod tests;

pub use fit::Outcome;
pub use job::{Job, train};
pub use mixtrain_simd::peak_flops;
pub use prepared::Prepared;
pub use splits::{Splits, apply_moves};

/// Why training or scoring stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault of a file.
    #[error(transparent)]
    File(#[from] mixtrain_data::Error),
    /// The loss or the weights left the range of use.
    #[error("{0}")]
    Diverged(String),
    /// Any other cause, with its cure.
    #[error("{0}")]
    Other(String),
}

/// A result of this crate.
pub type Result<T> = std::result::Result<T, Error>;
