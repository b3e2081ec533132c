//! A small context-mixing compressor that writes `res_v3` traces, so that mixtrain can be tried on
//! any file with nothing to download.
//!
//! It has cmix's shape: many models, several context-selected mixers, one final mixer, then SSE.
//! This crate serves the `mixtrain` library and is not a stable interface.

mod compressor;
mod mixer;
mod models;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use mixtrain_data::trace::TraceRecord;
use mixtrain_data::trace::sidecar::Meta;
use mixtrain_support::guard::{Guard, Kind, mentions};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::Replacement;
use mixtrain_support::{At, Result, bail_at, ensure_at};

pub use compressor::Compressor;

/// The baseline's name in every trace that this crate writes.
pub const SOURCE: &str = "built-in compressor";
/// The longest input, whose trace takes 481 GB.
pub const MAX_INPUT_BYTES: u64 = 1 << 30;

/// What was recorded.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Recorded {
    /// The compressor's name.
    pub baseline: &'static str,
    /// Bytes of the input.
    pub bytes: u64,
    /// Rows of the trace.
    pub rows: u64,
    /// The compressor's cost in bits per byte.
    pub bpb: f64,
}

fn is_named_pipe(_path: &Path) -> bool {
    #[cfg(unix)]
    return _path.symlink_metadata().is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_fifo(&file.file_type()));
    #[cfg(not(unix))]
    false
}

/// Writes the trace of the bytes that `input` has within `span`, and its `.meta` file.
pub fn record(input: &Path, span: Range<u64>, trace: &Path, progress: &dyn Progress) -> Result<Recorded> {
    let file = File::open(input).at(input)?;
    let limit = span.end - span.start;
    if file.metadata().at(input)?.len().min(limit) > MAX_INPUT_BYTES {
        bail_at!(input, "is over the limit of 1 GiB, and a trace is 448 times its input; record a part of it");
    }
    // A device, or a link such as /dev/stdout, has no place beside it for a `.meta` file. A named pipe has.
    let meta = Meta::path(trace);
    let has_meta = !trace.exists() || trace.is_file() || is_named_pipe(trace);
    let is_ours = |meta: &[u8]| mentions(meta, &format!("source={SOURCE}"));
    let is_our_trace =
        |start: &[u8]| TraceRecord::starts(start) && std::fs::read(&meta).is_ok_and(|meta| is_ours(&meta));
    let mut guard = Guard::new([input]);
    guard.check_output(trace, &Kind { name: "a trace that `record` wrote", matches: &is_our_trace })?;
    if has_meta {
        guard
            .check_output(&meta, &Kind { name: "the .meta file of a trace that `record` wrote", matches: &is_ours })?;
    }
    io::copy(&mut (&file).take(span.start), &mut io::sink()).at(input)?;
    let mut text = Vec::new();
    file.take(limit.min(MAX_INPUT_BYTES)).read_to_end(&mut text).at(input)?;
    ensure_at!(!text.is_empty(), input, "is empty; give a file with something to compress");
    let bytes = text.len() as u64;
    let mut out = Replacement::new(trace)?;
    let mut compressor = Compressor::new();
    let mut bits = 0.0;
    progress.start("recording", bytes, "bytes");
    for chunk in text.chunks(4096) {
        ensure_at!(!progress.interrupted(), input, "recording was interrupted");
        let records: Vec<TraceRecord> = chunk.iter().flat_map(|&byte| compressor.code_byte(byte)).collect();
        bits += records.iter().map(TraceRecord::bits).sum::<f64>();
        out.write(bytemuck::cast_slice(&records))?;
        progress.advance(chunk.len() as u64);
    }
    if has_meta {
        Meta::write(trace, SOURCE, &Compressor::SLOTS, bytes)?;
    }
    out.finish()?;
    Ok(Recorded { baseline: SOURCE, bytes, rows: 8 * bytes, bpb: bits / bytes as f64 })
}
