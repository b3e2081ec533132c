//! Runs a trained mixer a bit at a time, with the same probabilities on every machine.
//!
//! ```no_run
//! use mixtrain_runtime::{Model, Predictor};
//!
//! # let (earlier_text, logits, final_p, bit) = (b"", [0.0; 25], 32768, true);
//! let model = Model::from_bytes(&std::fs::read("mixer.safetensors")?)?;
//! let mut mixer = Predictor::new(&model)?;
//! mixer.prime(earlier_text);
//! // For every bit:
//! let p: u16 = mixer.predict(&logits, final_p)?;
//! mixer.update(bit)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The documented items are stable. Hidden ones serve the other `mixtrain` crates, and may change in any release.

mod network;
mod predictor;
mod probability;

#[doc(hidden)]
pub mod fallback;
#[doc(hidden)]
pub mod file;
#[doc(hidden)]
pub mod header;
#[doc(hidden)]
pub mod inputs;
#[doc(hidden)]
pub mod online;
#[doc(hidden)]
pub mod spec;
#[doc(hidden)]
pub mod vector;

pub use file::Model;
pub use mixtrain_support::Error;
pub use predictor::Predictor;
pub use probability::{Probability, ProbabilityBits};
