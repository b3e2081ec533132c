//! Learns a better final mixer for a cmix-family compressor, and says what it is worth.
//!
//! Each function does what the command of its name does, and returns what that prints under `--json`.
//! Warnings go to [`tracing`](https://docs.rs/tracing).
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use mixtrain::{Config, Context, EvalOptions, TrainOptions};
//!
//! let context = Context::default().on_progress(|progress| {
//!     println!("{}: {} of {}", progress.stage, progress.done, progress.total);
//!     ControlFlow::Continue(())
//! });
//! let config = Config::shipped("replace")?.data(["blocks"]).set("train.epochs", "4")?;
//! let trained = mixtrain::train(&config, &TrainOptions::new("runs/first"), &context)?;
//! let score = mixtrain::evaluate(&trained.run, &EvalOptions::default(), &context)?;
//! println!("{:+.3}% saved", score.summary.saved_percent);
//! # Ok::<(), mixtrain::Error>(())
//! ```
//!
//! The documented items are stable. Options and results may gain fields, so start from `new` or `default`.

mod bench;
mod compare;
mod config;
mod context;
mod engines;
mod evaluate;
mod export;
mod keys;
#[cfg(feature = "gpu")]
mod modules;
mod price;
mod prune;
mod roundtrip;
mod scope;
mod scoring;
mod selection;
mod sweep;
mod train;
mod trained;

pub use bench::{BenchOptions, BenchRun, Benchmark, Check, Setup, StageTime, bench};
pub use compare::{Comparison, Entry, EntryKind, Pair, compare};
pub use config::Config;
pub use context::{Context, Device, Engine, Kernel, Products, Progress};
pub use engines::{Devices, devices};
pub use evaluate::{EvalOptions, Evaluation, RegionGain, TraceScore, evaluate};
pub use export::{ExportOptions, Exported, Rounding, export};
#[cfg(feature = "gpu")]
pub use mixtrain_burn::data::{Batch, PreparedInputs, Sequence, SequenceBatcher, Sequences, Widths};
#[cfg(feature = "gpu")]
pub use mixtrain_burn::{LayerKind, burn};
pub use mixtrain_data::Split;
pub use mixtrain_data::cost::BitRate;
pub use mixtrain_data::layout::Rival;
pub use mixtrain_runtime::file::Precision;
pub use mixtrain_runtime::spec::{Mode, StreamKind};
pub use mixtrain_score::projection::{Price, Projection};
pub use mixtrain_score::stream::StreamScore;
pub use mixtrain_score::{BlockScore, Summary};
pub use mixtrain_support::{Error, FileFault, ModuleFault, Result};
pub use mixtrain_train::trial::TrialErrors;
pub use mixtrain_train::{Outcome, SetScore};
#[cfg(feature = "gpu")]
pub use modules::{BatchOptions, burn_device, evaluate_module, sequences};
pub use prune::{PruneOptions, PruneStep, Pruned, prune};
pub use roundtrip::{RoundTrips, roundtrip};
pub use scope::{Pricing, Scope};
pub use sweep::{By, Combination, Rank, Ranking, SweepOptions, SweepRun, sweep, sweep_model, sweep_model_by};
pub use train::{TrainOptions, Training, train};
pub use trained::Trained;
