//! Scores against the recorded compressor: bits per byte, intervals, baselines and captures.
//!
//! Model and baseline are always costed on the same rows, at the coder's precision, in f64.
//! This crate serves the `mixtrain` library and is not a stable interface.

pub mod baseline;
pub mod breakdown;
pub mod capture;
pub mod coder;
pub mod fidelity;
pub mod linear;
pub mod projection;
mod quarters;
pub mod replay;
pub mod saliency;
pub mod stream;
mod summary;

pub use summary::{BlockScore, Interval, Summary, paired_difference, saved_percent};
