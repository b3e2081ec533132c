//! Runs a trained mixer a bit at a time, with the same 16-bit probabilities on every machine.
//!
//! ```no_run
//! use mixtrain_runtime::{Model, Predictor};
//!
//! # let (earlier_text, logits, final_p, bit) = (b"", [0.0; 25], 32768, true);
//! let model = Model::from_bytes(&std::fs::read("mixer.safetensors")?)?;
//! let mut mixer = Predictor::new(&model);
//! mixer.prime(earlier_text);
//! // For every bit:
//! let p: u16 = mixer.predict(&logits, final_p);
//! mixer.update(bit);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The documented items are stable. The hidden modules serve the other `mixtrain` crates.

mod experts;
mod model;
mod network;
mod predictor;
mod tables;
mod text;

#[doc(hidden)]
pub mod buffer;
#[doc(hidden)]
pub mod coder;
#[doc(hidden)]
pub mod container;
#[doc(hidden)]
pub mod features;
#[doc(hidden)]
pub mod header;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod isa;
#[doc(hidden)]
pub mod lanes;
#[doc(hidden)]
pub mod layout;
#[doc(hidden)]
pub mod math;
#[doc(hidden)]
pub mod means;
#[doc(hidden)]
pub mod precision;
#[doc(hidden)]
pub mod quantise;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod row;
#[doc(hidden)]
pub mod spec;

pub use container::Error;
pub use model::Model;
#[doc(hidden)]
pub use model::{Family, Provenance};
pub use predictor::Predictor;
