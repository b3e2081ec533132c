//! The options that every call which scores a model takes.

use std::path::PathBuf;

use mixtrain_data::Split;
use mixtrain_data::trace::TraceFiles;

/// What to score models on, and how to run them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scope {
    /// A data set's folder or manifest, or a trace. Without one, the first run's own data set.
    pub data: Option<PathBuf>,
    /// Further traces. Each stream is scored from a cold start.
    pub more: Vec<PathBuf>,
    /// The traces' layout file, unless they are `res_v3`.
    pub layout: Option<PathBuf>,
    /// The slower file of each trace, if the layout has a `[second]` table.
    pub seconds: Vec<PathBuf>,
    /// The bytes of each stream, if the layout has `rows = "coded"` and a `position`.
    pub texts: Vec<PathBuf>,
    /// The blocks to score, `test` by default; none is all of them. A trace is scored whole.
    pub split: Option<Split>,
    /// Bytes left unscored at the start of each block or stream. The default is the manifest's, and 0 for a trace.
    pub warmup_bytes: Option<usize>,
    /// Keys and values that change no stored weight: `model.reset_bytes`, `model.fallback`, `features.table_bits`, and the
    /// keys of `adapt`, `online_before` and `online_after`.
    pub set: Vec<(String, String)>,
    /// How the models are priced.
    pub pricing: Pricing,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            data: None,
            more: Vec::new(),
            layout: None,
            seconds: Vec::new(),
            texts: Vec::new(),
            split: Some(Split::Test),
            warmup_bytes: None,
            set: Vec::new(),
            pricing: Pricing::default(),
        }
    }
}

impl Scope {
    /// Its data as traces, or as a compressor's inputs.
    pub(crate) fn files(&self) -> TraceFiles {
        let Self { data, more, layout, seconds, texts, .. } = self.clone();
        TraceFiles { traces: data.into_iter().chain(more).collect(), layout, seconds, texts }
    }
}

/// How models are priced.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct Pricing {
    /// Build each model's header with this C compiler and any flags, to measure its time and its size under xz. Without
    /// one, the time is that of the Rust runtime, which does the same work, and the size of the code is an estimate.
    #[cfg_attr(feature = "clap", arg(long = "cc", value_name = "COMMAND"))]
    pub compiler: Option<String>,
    /// Work out net bytes and hours for a stream of this length; by default, for the recorded one.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..)))]
    pub stream_bytes: Option<u64>,
}
