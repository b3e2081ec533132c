//! Runs a trained mixer a bit at a time, with the same probabilities on every machine.
//!
//! ```no_run
//! use mixtrain_runtime::{Model, Predictor};
//!
//! # let (earlier_text, logits, final_p, bit) = (b"", [0.0; 25], 32768, true);
//! let model = Model::from_bytes(&std::fs::read("mixer.safetensors")?)?;
//! let mut mixer = Predictor::try_new(&model)?;
//! mixer.prime(earlier_text);
//! // For every bit:
//! let p: u16 = mixer.try_predict(&logits, final_p)?;
//! mixer.try_update(bit)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The documented items are stable. The hidden modules serve the other `mixtrain` crates.

mod error;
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
pub mod spec;
#[doc(hidden)]
pub mod vector;

pub use error::Error;
pub use file::Model;
pub use predictor::Predictor;
pub use probability::{Probability, ProbabilityBits};
