//! Utilities for all crates: the error type, reading and replacing files safely, and reporting progress.
//!
//! This crate serves the others and is not a stable interface.

mod content;
mod error;
pub mod files;
pub mod guard;
pub mod partial;
pub mod progress;
pub mod replace;
pub mod stores;

pub use content::Content;
pub use error::{At, Error, FileFault, ModuleFault, Result, first_few, requoted};
