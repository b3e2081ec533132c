//! Packing a trace as it comes through a pipe, in constant memory.
//!
//! The start is held in memory, where it is checked and gives the side columns their ranges. A trace that ends there is
//! packed just as a file is. A longer one has no known length, so blocks cover it end to end.

use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use mixtrain_runtime::file::Stream;
use mixtrain_support::files::{holds_files, lock_folder, read_json};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::replace_json;
use mixtrain_support::stores::{MANIFEST, PACK_JOB};
use mixtrain_support::{At, Result};

use super::files::{BlockFiles, Receipt};
use super::plan::{Plan, cover};
use super::{Job, Options, Packed, admit_folder, finish, pack, refusal};
use crate::layout::Coverage;
use crate::manifest::{MAX_BLOCKS, MAX_CORPUS_BYTES, StreamEntry};
use crate::trace::{Origin, Reader, Rows, Trace, TraceFiles, identity, split_byte, stream_name};

/// So much of the start is held.
const HELD_BYTES: u64 = 64 << 20;

/// The pass along a pipe.
struct Pass<'a> {
    /// The start of the trace.
    trace: &'a Trace,
    reader: Reader<'a>,
    progress: &'a dyn Progress,
    rows: Rows,
    plan: Plan,
    receipts: Vec<Receipt>,
    bits: f64,
    /// The first bytes that the stream's rows spell, and the latest.
    first_bytes: Vec<u8>,
    last_bytes: Vec<u8>,
}

impl Pass<'_> {
    /// Reads the stream up to byte `end`, or as far as it goes, into a block if there is one.
    fn advance(&mut self, end: u64, mut block: Option<&mut BlockFiles>) -> Result<()> {
        while self.reader.read(8 * end, true, &mut self.rows)? {
            if self.trace.has_text {
                // Only the end of a stream can leave a byte unfinished.
                self.rows.truncate(self.rows.labels.len() / 8 * 8);
            }
            let text = self.rows.text();
            let room = Stream::PREFIXES[Stream::PREFIXES.len() - 1] - self.first_bytes.len();
            self.first_bytes.extend(text.iter().take(room.min(self.rows.labels.len() / 8)));
            self.last_bytes.extend(&text);
            if self.last_bytes.len() > 2 * self.plan.ctx_bytes as usize {
                self.last_bytes.drain(..self.last_bytes.len() - self.plan.ctx_bytes as usize);
            }
            self.bits += self.rows.bits();
            self.progress.advance(text.len() as u64);
            block.as_mut().map_or(Ok(()), |block| block.append(&self.rows))?;
        }
        Ok(())
    }

    /// Cuts the stream that the reader has entered, and returns its length.
    fn cut_stream(&mut self, stream: usize, options: &Options, out: &Path) -> Result<u64> {
        let has_text = self.trace.has_text;
        let bytes_in = |rows: u64| if has_text { rows / 8 } else { rows.div_ceil(8) };
        self.first_bytes.clear();
        self.last_bytes.clear();
        for [start, end] in cover(self.plan.first_byte..MAX_CORPUS_BYTES, self.plan.block_bytes, &options.keep_out) {
            self.advance(start, None)?;
            if !self.reader.has_row()? {
                break;
            }
            if self.receipts.len() == MAX_BLOCKS {
                return Err(format!("passes the limit of {MAX_BLOCKS} blocks; raise `block_bytes`"))
                    .at(self.trace.path());
            }
            let folder = out.join("blocks").join(Plan::id(self.receipts.len()));
            let context = &self.last_bytes[self.last_bytes.len().saturating_sub(self.plan.ctx_bytes as usize)..];
            let mut block = BlockFiles::new(&self.trace.layout, Some(&folder), has_text.then_some(context))?;
            self.advance(end, Some(&mut block))?;
            if bytes_in(self.reader.next_row()) > start {
                self.receipts.push(block.finish()?);
                self.plan.ranges.push([start, bytes_in(self.reader.next_row())]);
                self.plan.streams.push(stream);
            }
        }
        Ok(bytes_in(self.reader.next_row()))
    }
}

/// A pipe cannot be read twice, so only what an unfinished pipe left may be replaced.
fn admit(out: &Path) -> Result<()> {
    admit_folder(out)?;
    let is_unfinished_pipe =
        read_json::<Job>(&out.join(PACK_JOB), "record").is_ok_and(|job| job.plan.corpus_bytes == 0);
    let has_content = out.join(MANIFEST).exists() || (holds_files(&out.join("blocks")) && !is_unfinished_pipe);
    if has_content { Err(refusal(out, "a data set already")) } else { Ok(()) }
}

/// Cuts the one trace of `files`, which comes from `input`, into the folder `out`.
pub fn pack_pipe(
    mut input: impl Read,
    files: &TraceFiles,
    out: &Path,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Packed> {
    let path = &files.traces[0];
    let header_bytes = files.read_layout()?.header_bytes;
    let mut held = Vec::new();
    input.by_ref().take(header_bytes + HELD_BYTES).read_to_end(&mut held).at(path)?;
    let is_unfinished = held.len() as u64 == header_bytes + HELD_BYTES;
    let held = Arc::new(held);
    let origin = Origin {
        path: path.clone(),
        piped: Some(Arc::clone(&held)),
        is_unfinished,
        second: files.seconds.first().cloned(),
    };
    let trace = Trace::open_unexamined(files, Some(origin))?.examined()?;
    if !is_unfinished {
        return pack(&trace, out, options, progress);
    }

    let plan = Plan::of_unknown_length(options, trace.has_text).at(path)?;
    admit(out)?;
    let _lock = lock_folder(out)?;
    replace_json(&out.join(PACK_JOB), &Job { plan: plan.clone() })?;
    progress.start("packing", 0, "bytes");
    let input = Box::new(BufReader::with_capacity(1 << 20, held[header_bytes as usize..].chain(input)));
    let reader = Reader::new(&trace.layout, path, input, files.seconds.first().map(|path| path.as_path()), 0)?;
    let mut pass = Pass {
        trace: &trace,
        reader,
        progress,
        rows: Rows::default(),
        plan,
        receipts: Vec::new(),
        bits: 0.0,
        first_bytes: Vec::new(),
        last_bytes: Vec::new(),
    };
    let mut streams: Vec<Stream> = Vec::new();
    while pass.reader.has_record()? {
        let first = pass.reader.next_record();
        let text = files.texts.get(streams.len());
        if text.is_none() && !files.texts.is_empty() {
            return Err(files.wrong_text_count());
        }
        if trace.layout.rows == Coverage::All && !first.is_multiple_of(8) {
            return Err(split_byte(path, first));
        }
        pass.reader.enter_stream(first, 0, text.map(|path| path.as_path()))?;
        let bytes = pass.cut_stream(streams.len(), options, out)?;
        streams.push(identity(&pass.first_bytes, bytes));
    }
    if pass.reader.torn_bytes() > 0 {
        tracing::warn!("{}: the last record is torn; ignoring its {} bytes", path.display(), pass.reader.torn_bytes());
    }
    let Pass { plan, receipts, bits, .. } = pass;
    let lengths: Vec<u64> = streams.iter().map(|stream| stream.bytes).collect();
    let plan = plan.with_lengths(&lengths, options).at(path)?;
    replace_json(&out.join(PACK_JOB), &Job { plan: plan.clone() })?;
    let entry =
        |(number, identity)| StreamEntry { name: stream_name(path, (lengths.len() > 1).then_some(number)), identity };
    let streams: Vec<StreamEntry> = streams.into_iter().enumerate().map(entry).collect();
    finish(&trace, &streams, plan, &receipts, Some(bits), options, out)
}
