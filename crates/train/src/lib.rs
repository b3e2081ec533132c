//! Training: configs, the feature cache, batches, the loop, runs, and what an engine must do.
//!
//! Rows flow one way: blocks, prepared tiles, an engine, weights. No engine's arithmetic is here.
//! This crate serves the `mixtrain` library and is not a stable interface.

mod arithmetic;
pub mod cache;
pub mod calibrate;
mod checkpoint;
pub mod checks;
pub mod config;
mod dropout;
pub mod engine;
mod fit;
pub mod front_columns;
mod job;
mod log;
pub mod optimizer;
mod pass;
pub mod plan;
pub mod prepared;
pub mod random;
mod recording;
pub mod regions;
pub mod run;
pub mod schedule;
pub mod sets;
mod start;
pub mod tile;
pub mod trial;

pub use arithmetic::Choices;
pub use dropout::Dropout;
pub use fit::Outcome;
pub use job::Job;
pub use log::{LogEntry, SetScore};
pub use start::train;
