//! Making recordings, cutting them into blocks, and checking them.

use std::path::{Path, PathBuf};

use mixtrain_data::compressor::CompressorOptions;
use mixtrain_data::layout::Layout;
use mixtrain_data::pack::{self, Packed, held_out_ranges, pack_pipe, pack_recorded};
use mixtrain_data::trace::{Trace, TraceFiles};
use mixtrain_data::twin::{self, Twins};
use mixtrain_data::verify::{self, Verdict};
use mixtrain_data::{DataSet, writer};
use mixtrain_recorder::Recorded;
use mixtrain_runtime::spec::Mixers;
use mixtrain_support::files::is_pipe;
use mixtrain_support::{Error, Result, bail_at, ensure};
use serde::Serialize;

use crate::config::Config;
use crate::context::Context;
use crate::trained::{Trained, is_model};

/// The files that go with some traces. A `res_v3` trace needs none.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct TraceOptions {
    /// The layout file of the trace; by default res_v3, which is built in.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub layout: Option<PathBuf>,
    /// The slower file of a layout with a `[second]` table; give one for each trace.
    #[cfg_attr(feature = "clap", arg(long = "second", value_name = "FILE"))]
    pub seconds: Vec<PathBuf>,
    /// The bytes that were coded, for a layout with rows = "coded" and a position; give one for each stream.
    #[cfg_attr(feature = "clap", arg(long = "text", value_name = "FILE"))]
    pub texts: Vec<PathBuf>,
}

impl TraceOptions {
    /// Whether no file is named.
    pub fn is_empty(&self) -> bool {
        self.layout.is_none() && self.seconds.is_empty() && self.texts.is_empty()
    }

    pub(crate) fn files(&self, traces: impl IntoIterator<Item = impl AsRef<Path>>) -> TraceFiles {
        let Self { layout, seconds, texts } = self.clone();
        TraceFiles { traces: traces.into_iter().map(|path| path.as_ref().into()).collect(), layout, seconds, texts }
    }
}

/// The options of [`pack()`].
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct PackOptions {
    /// The files that go with the traces.
    #[cfg_attr(feature = "clap", command(flatten))]
    pub trace: TraceOptions,
    /// The compressor to run, if the inputs are files for it and not traces.
    #[cfg_attr(feature = "clap", command(flatten))]
    pub compressor: CompressorOptions,
    /// Take no block from the val and test blocks of this data set of the same text, or near them.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DATA"))]
    pub keep_out: Vec<PathBuf>,
    /// Bytes to keep out on each side of those blocks; by default that data set's context.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", requires = "keep_out"))]
    pub margin_bytes: Option<u64>,
    /// Run the online mixers that this config or model has before its network over every row, and store their logits. They
    /// are then as old in training as in the coder, even where few blocks are kept.
    #[cfg_attr(feature = "clap", arg(long, value_name = "CONFIG"))]
    pub online: Option<PathBuf>,
    /// The size and place of the blocks.
    #[cfg_attr(feature = "clap", command(flatten))]
    pub plan: pack::Options,
}

/// Compresses a file with the built-in compressor, and writes its `res_v3` trace, which is 448 times as large.
pub fn record(file: impl AsRef<Path>, out: impl AsRef<Path>, context: &Context) -> Result<Recorded> {
    mixtrain_recorder::record(file.as_ref(), 0..u64::MAX, out.as_ref(), &context.reporter())
}

/// The online mixers before the network of a model or a config.
fn online_mixers_of(path: &Path) -> Result<Mixers> {
    let mixers = match is_model(path)? {
        true => Trained::open(path, &[])?.model.spec().online.before.clone(),
        false => Config::read(path)?.data([path]).resolve()?.online_before,
    };
    mixers.ok_or_else(|| Error::file(path, "has no [online_before] for `online` to run; leave that option out"))
}

/// Cuts traces into a block data set in the folder `out`, keeping the blocks there that verify.
///
/// A single trace may be a pipe, or `-` for standard input. With a compressor, they are the files that it is to
/// compress.
pub fn pack(
    traces: &[impl AsRef<Path>],
    out: impl AsRef<Path>,
    options: &PackOptions,
    context: &Context,
) -> Result<Packed> {
    ensure!(!traces.is_empty(), "name a trace to pack");
    let files = options.trace.files(traces);
    let mut plan = options.plan.clone();
    plan.online_before = options.online.as_deref().map(online_mixers_of).transpose()?;
    for path in &options.keep_out {
        let data = DataSet::open(path)?;
        plan.keep_out.extend(held_out_ranges(&data, options.margin_bytes)?);
        plan.kept_out_streams.push(data.manifest().streams[0].identity.clone());
    }
    if options.compressor.compressor.is_some() {
        return pack_recorded(&files, &options.compressor, out.as_ref(), &plan, &context.reporter());
    }
    match files.traces.iter().find(|path| is_pipe(path)) {
        None => pack::pack(&Trace::open_all(&files)?, out.as_ref(), &plan, &context.reporter()),
        Some(_) if traces.len() == 1 => pack_pipe(&files, out.as_ref(), &plan, &context.reporter()),
        Some(pipe) => bail_at!(pipe, "a pipe must be the only trace; send several streams through it with new_stream"),
    }
}

/// Checks a data set or a trace. Its faults are listed in the result; an error means that it could not be opened.
pub fn verify(path: impl AsRef<Path>, options: &TraceOptions, context: &Context) -> Result<Verdict> {
    let verdict = if DataSet::is_trace(path.as_ref()) {
        verify::verify_trace(&options.files([path]), &context.reporter())?
    } else {
        let data = DataSet::open(path.as_ref())?;
        ensure!(options.is_empty(), "`layout`, `second` and `text` go with a trace; leave them out");
        verify::verify(&data, &context.reporter())
    };
    verdict.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(verdict)
}

/// Runs a compressor on twins that are cut from a file, to prove that no value of its trace knows its own bit. Then it
/// checks the trace of the whole file, and that against the archive's size.
pub fn verify_compressor(
    file: impl AsRef<Path>,
    options: &TraceOptions,
    compressor: &CompressorOptions,
    context: &Context,
) -> Result<Verdict> {
    let verdict = verify::verify_compressor(&options.files([file]), compressor, &context.reporter())?;
    verdict.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(verdict)
}

/// Checks that no column of a trace knows its own bit. `twins` are the traces of files that begin like its file.
pub fn verify_twins(trace: impl AsRef<Path>, twins: &[impl AsRef<Path>], options: &TraceOptions) -> Result<Twins> {
    ensure!(!twins.is_empty(), "name a `twin` to compare the trace with");
    let files = options.files([trace.as_ref()].into_iter().chain(twins.iter().map(AsRef::as_ref)));
    if let Some(folder) = files.traces.iter().find(|path| path.is_dir()) {
        bail_at!(folder, "`twin` compares two traces, and this is a folder");
    }
    twin::compare(&files)
}

/// What [`writer()`] made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Writer {
    /// C99 that also compiles as C++.
    pub code: String,
    /// The names of the values that the function takes, in order.
    pub columns: Vec<String>,
}

/// Makes the C function that writes a record of a layout file, or by default of `res_v3`.
pub fn writer(layout: Option<&Path>) -> Result<Writer> {
    let mut layout = Layout::read(layout)?;
    if layout.position.is_none() {
        layout.add_place_column();
    }
    Ok(Writer { code: writer::writer(&layout), columns: layout.columns.iter().map(|own| own.name.clone()).collect() })
}
