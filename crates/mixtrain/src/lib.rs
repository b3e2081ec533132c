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
mod demo;
mod engines;
mod evaluate;
mod export;
mod inspect;
mod keys;
#[cfg(feature = "gpu")]
mod modules;
mod price;
mod proof;
mod prune;
mod recordings;
mod roundtrip;
mod scope;
mod scoring;
mod selection;
mod sweep;
mod train;
mod trained;
mod wiring;

pub use bench::{BenchOptions, BenchRun, Benchmark, Check, Setup, StageTime, bench};
pub use compare::{Comparison, Entry, EntryKind, Pair, compare};
pub use config::{Config, Written, init, shipped};
pub use context::{Context, Device, Engine, Kernel, Products, Progress};
pub use demo::{Demo, demo};
pub use engines::{Devices, devices};
pub use evaluate::{EvalOptions, Evaluation, RegionGain, TraceScore, evaluate};
pub use export::{ExportOptions, Exported, Rounding, export};
pub use inspect::{ColumnInfo, DataInfo, Inspection, ModelInfo, SplitInfo, TraceInfo, inspect};
#[cfg(feature = "gpu")]
pub use mixtrain_burn::data::{Batch, PreparedInputs, Sequence, SequenceBatcher, Sequences, Widths};
#[cfg(feature = "gpu")]
pub use mixtrain_burn::{LayerKind, burn};
pub use mixtrain_data::compressor::CompressorOptions;
pub use mixtrain_data::cost::BitRate;
pub use mixtrain_data::layout::Rival;
pub use mixtrain_data::pack::{Options as BlockOptions, PackPlan, Packed};
pub use mixtrain_data::twin::Twins;
pub use mixtrain_data::verify::Verdict;
pub use mixtrain_data::{Reading, Role, Split};
pub use mixtrain_recorder::Recorded;
pub use mixtrain_runtime::file::{Family, Precision};
pub use mixtrain_runtime::spec::{Mode, StreamKind};
pub use mixtrain_runtime::vector::isa::Isa;
pub use mixtrain_score::breakdown::{Breakdown, CONFIDENCE};
pub use mixtrain_score::fidelity::{DifferingRow, Distance, Fidelity, fidelity};
pub use mixtrain_score::projection::{Price, Projection};
pub use mixtrain_score::stream::StreamScore;
pub use mixtrain_score::{BlockScore, Interval, Summary, saved_percent};
pub use mixtrain_support::{Error, FileFault, ModuleFault, Result};
pub use mixtrain_train::trial::TrialErrors;
pub use mixtrain_train::{LogEntry, Outcome, SetScore};
#[cfg(feature = "gpu")]
pub use modules::{BatchOptions, burn_device, evaluate_module, sequences};
pub use proof::Proof;
pub use prune::{PruneOptions, PruneStep, Pruned, prune};
pub use recordings::{
    PackOptions, TraceOptions, Writer, pack, record, verify, verify_compressor, verify_twins, writer,
};
pub use roundtrip::{RoundTrips, roundtrip};
pub use scope::{Pricing, Scope};
pub use sweep::{
    By, Combination, Rank, Ranking, SweepOptions, SweepRun, sweep, sweep_mixers, sweep_model, sweep_model_by,
};
pub use train::{TrainOptions, Training, train};
pub use trained::{Trained, is_model, is_trace};
pub use wiring::{WiredFile, Wiring, WiringOptions, roundtrip_compressor};

/// What the program needs in order to write its reports as the library writes files. It may change in any release.
#[doc(hidden)]
pub mod support {
    pub use mixtrain_support::files::is_pipe;
    pub use mixtrain_support::first_few;
    pub use mixtrain_support::guard::{Guard, Kind, mentions};
    pub use mixtrain_support::replace::{replace, took_standard_output};
}
