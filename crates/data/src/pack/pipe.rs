//! Packing a trace as it comes through a pipe, in constant memory.
//!
//! A recording is days of work, and a pipe cannot be read twice. So all that can be checked beforehand is checked before
//! the first byte is read. After a later fault, what came before it is a data set, and the rest of the pipe is still
//! read, so that the compressor can finish.
//!
//! The start is held in memory and examined there. A sound trace that ends within it is packed just as a file is.

mod cutter;
mod feed;

use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use mixtrain_support::files::{holds_files, lock_folder, read_json, stamp};
use mixtrain_support::progress::Progress;
use mixtrain_support::stores::{MANIFEST, PACK_JOB};
use mixtrain_support::{At, Error, Result};

use self::cutter::{Cutter, Ending};
use self::feed::Feed;
use super::plan::PackPlan;
use super::{Job, Options, Packed, check_output_folder, pack, refusal};
use crate::layout::Layout;
use crate::trace::{InOrder, Input, Origin, Reader, Trace, TraceFiles};

/// How much of the pipe's start is held in memory.
const BUFFERED_BYTES: u64 = 64 << 20;
/// The default number of blocks for a pipe that has a fault and ends within the part held in memory.
const BLOCKS_OF_SHORT_PIPE: u64 = 12;

/// Makes every check that does not need the records.
fn check_beforehand(files: &TraceFiles, out: &Path, options: &Options) -> Result<Layout> {
    let path = &files.traces[0];
    let layout = files.read_layout()?;
    PackPlan::of_unknown_length(options, files.kind(&layout)).at(path)?;
    options.online_mixers(&layout.columns, files.kind(&layout)).at(path)?;
    if layout.new_stream.is_some() {
        options.check_for_several_streams().at(path)?;
    } else if files.texts.len() > 1 {
        return Err(files.wrong_text_count());
    }
    // The compressor may not have made its second file yet, but the folder for that file must be there.
    let folders = files.seconds.iter().filter_map(|second| second.parent()).filter(|folder| *folder != Path::new(""));
    folders.into_iter().try_for_each(|folder| folder.metadata().map(drop).at(folder))?;
    files.texts.iter().try_for_each(|text| mixtrain_support::Content::open(text).map(drop))?;

    check_output_folder(out)?;
    let has_no_finished_block =
        read_json::<Job>(&out.join(PACK_JOB), "record").is_ok_and(|job| job.plan.corpus_bytes == 0);
    if out.join(MANIFEST).exists() || (holds_files(&out.join("blocks")) && !has_no_finished_block) {
        return Err(refusal(out, "a data set already"));
    }
    lock_folder(out).map(|_| layout)
}

struct Pipe<'a> {
    files: &'a TraceFiles,
    out: &'a Path,
    options: &'a Options,
    layout: Layout,
    feed: Feed<'a>,
    progress: &'a dyn Progress,
    /// The size and time of the second file before any record came, if it was there.
    second_stamp: Option<String>,
}

impl Pipe<'_> {
    fn origin(&self, held: &Arc<Vec<u8>>, is_unfinished: bool) -> Origin {
        let second = self.files.seconds.first().cloned();
        Origin { path: self.files.traces[0].clone(), piped: Some(Arc::clone(held)), is_unfinished, second }
    }

    /// The whole records that have come so far, and the bytes that are left over after them.
    fn records(&self) -> (u64, u64) {
        let bytes = self.feed.received().saturating_sub(self.layout.header_bytes);
        (bytes / self.layout.record_bytes as u64, bytes % self.layout.record_bytes as u64)
    }

    /// Waits until the compressor has written the second file's part of the first `records` records.
    fn wait_for_second(&self, records: u64) {
        if let Some((second, path)) = self.layout.second.zip(self.files.seconds.first()) {
            self.feed.wait_for_file(path, second.file_bytes(records));
        }
    }

    /// Opens the held start as a trace. If that has a fault, a shorter start may not.
    fn open_start(&self, held: &Arc<Vec<u8>>) -> Result<Trace> {
        let open = |held: &Arc<Vec<u8>>| Trace::open_unexamined(self.files, Some(self.origin(held, true)));
        open(held).or_else(|fault| {
            let mut shorter = (1..16).map(|halvings| Arc::new(held[..held.len() >> halvings].to_vec()));
            shorter.find_map(|start| open(&start).ok()).ok_or(fault)
        })
    }

    /// Checks what only the end of the pipe can show: a torn record, or a second file of the wrong length.
    fn check_end(&self, held: &Arc<Vec<u8>>) -> Ending {
        let path = &self.files.traces[0];
        let (records, torn_bytes) = self.records();
        if torn_bytes > 0 {
            let problem =
                format!("the last record is torn: it has {torn_bytes} of its {} bytes", self.layout.record_bytes);
            if !self.layout.is_res_v3() {
                return Ending::CutShort(Error::file(path, problem));
            }
            tracing::warn!("{}: {problem}", path.display());
        }
        self.wait_for_second(records);
        match self.origin(held, false).check_second(&self.layout, records) {
            Ok(()) => Ending::Whole,
            // A second file that has changed since the start is this run's: the compressor stopped between two writes.
            Err(Error::File(fault)) if stamp(fault.path()).ok() != self.second_stamp => {
                Ending::CutShort(Error::File(fault))
            }
            Err(fault) => Ending::Refused(fault),
        }
    }

    fn pack(&self) -> Result<Packed> {
        let Self { files, out, progress, .. } = *self;
        let path = &files.traces[0];
        let mut options = self.options.clone();
        let mut held = Vec::new();
        let limit = self.layout.header_bytes + BUFFERED_BYTES;
        // A read that fails here fails again below, when the records before it have been packed.
        let is_whole = (&self.feed).take(limit).read_to_end(&mut held).is_ok_and(|bytes| (bytes as u64) < limit);
        let held = Arc::new(held);
        self.wait_for_second(self.records().0.min(BUFFERED_BYTES / self.layout.record_bytes as u64));

        let mut ending = Ending::Whole;
        if is_whole {
            let packed = match Trace::open_unexamined(files, Some(self.origin(&held, false))) {
                Ok(trace) => pack(&trace.examined()?, out, &options, progress),
                Err(fault) => Err(fault),
            };
            let Err(fault) = packed else { return packed };
            ending = Ending::CutShort(fault);
        }
        let mut trace = match (self.open_start(&held), &ending) {
            (Ok(trace), _) => trace,
            (Err(_), Ending::CutShort(first_fault)) => return Err(first_fault.clone()),
            (Err(fault), _) => return Err(self.drain_after(fault)),
        };
        if (held.len() as u64) < limit && options.block_bytes.is_none() {
            let least = 2 * options.warmup_bytes.unwrap_or(8);
            options.block_bytes = Some(trace.bytes().div_ceil(BLOCKS_OF_SHORT_PIPE).max(least));
        }
        match trace.examine().refuse_or_warn(path) {
            Ok(warnings) => trace.warnings = warnings,
            Err(fault) if is_whole => return Err(fault),
            Err(fault) => {
                tracing::warn!("{fault}\nThe pipe is packed all the same, in case you can vouch for it.");
                ending = Ending::Refused(fault);
            }
        }

        let records = held[self.layout.header_bytes as usize..].chain(&self.feed);
        let second = self.layout.second.zip(files.seconds.first()).map(|(second, path)| -> (&Path, Input) {
            (path, Box::new(BufReader::new(self.feed.follow(path, second.header_bytes))))
        });
        let reader = Reader::new(&self.layout, path, Box::new(BufReader::with_capacity(1 << 20, records)), second, 0);
        let streams = InOrder::new(reader, &self.layout, files);
        let is_refused = matches!(ending, Ending::Refused(_));
        let mut cutter = Cutter::new(trace, streams, &options, out, progress, is_refused)
            .map_err(|fault| self.drain_after(fault))?;
        if let Err(fault) = cutter.cut_all() {
            // The blocks are listed first, since the rest of the pipe may take days, or be killed.
            cutter.write_interim_manifest().ok();
            ending = ending.or(Ending::CutShort(self.drain_after(fault)));
        }
        if self.feed.has_ended() {
            ending = ending.or(self.check_end(&held));
        }
        cutter.finish(ending)
    }

    /// Reads the rest of the pipe, so that the compressor can finish. The user hears of the fault first.
    fn drain_after(&self, fault: Error) -> Error {
        if !self.feed.has_ended() && !self.progress.interrupted() {
            tracing::warn!(
                "{fault}\nNo more is packed. The rest of the pipe is read, so that the compressor can finish."
            );
            std::io::copy(&mut &self.feed, &mut std::io::sink()).ok();
        }
        fault
    }
}

/// Cuts the one trace of `files`, which is a pipe or `-` for standard input, into the folder `out`.
pub fn pack_pipe(files: &TraceFiles, out: &Path, options: &Options, progress: &dyn Progress) -> Result<Packed> {
    let layout = check_beforehand(files, out, options)?;
    let second_stamp = files.seconds.first().and_then(|path| stamp(path).ok());
    progress.start("packing", 0, "bytes");
    let feed = Feed::new(files.traces[0].clone(), progress);
    Pipe { files, out, options, layout, feed, progress, second_stamp }.pack()
}
