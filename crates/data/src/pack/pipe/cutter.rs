//! Cutting the rows of a pipe into blocks, end to end, and keeping a manifest of those that are done.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mixtrain_support::files::lock_folder;
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::{replace_json, sync_file_system};
use mixtrain_support::stores::{MANIFEST, PACK_JOB};
use mixtrain_support::{At, Error, Result, ensure_at};

use crate::manifest::{EXPERTS, MAX_BLOCKS, MAX_CORPUS_BYTES, Split, StreamEntry};
use crate::pack::files::Receipt;
use crate::pack::plan::PackPlan;
use crate::pack::sides::SideValues;
use crate::pack::slicer::{Sliced, Slicer};
use crate::pack::{Contents, Job, Options, Packed, REFUSED_MANIFEST, block_folder, write_manifest};
use crate::trace::{InOrder, StreamSoFar, Trace, stream_name};

/// The manifest is rewritten whenever the blocks have grown by a sixteenth, or after a block once it is this old.
const MAX_MANIFEST_AGE: Duration = Duration::from_secs(10);
/// Ranges fitted to a whole trace clip up to 1% of a side column. Above this share, the ranges are fitted again.
const MAX_CLIPPED_SHARE: f64 = 0.02;

/// How a pipe ended, and so how far its blocks can be trusted.
pub enum Ending {
    /// The blocks are the whole recording.
    Whole,
    /// The blocks are sound, and are what came before this fault.
    CutShort(Error),
    /// This fault makes every block suspect.
    Refused(Error),
}

impl Ending {
    /// The worse of two endings, or the earlier one if they are as bad.
    pub fn or(self, later: Self) -> Self {
        match (&self, &later) {
            (Self::Whole, _) | (Self::CutShort(_), Self::Refused(_)) => later,
            _ => self,
        }
    }
}

pub struct Cutter<'a> {
    /// The part of the trace that is held in memory. Its layout has the side columns' current quantisation ranges.
    trace: Trace,
    options: &'a Options,
    out: &'a Path,
    manifest_name: &'static str,
    plan: PackPlan,
    receipts: Vec<Receipt>,
    streams: InOrder<'a>,
    slicer: Slicer<'a>,
    /// How many blocks there were when the side columns were last fitted, and when the manifest was last written.
    fitted_blocks: usize,
    listed_blocks: usize,
    listed_at: Instant,
    _lock: File,
}

impl<'a> Cutter<'a> {
    /// Locks the folder `out` for a pipe whose start is `trace`.
    pub fn new(
        trace: Trace,
        streams: InOrder<'a>,
        options: &'a Options,
        out: &'a Path,
        progress: &'a dyn Progress,
        is_refused: bool,
    ) -> Result<Self> {
        let plan = PackPlan::of_unknown_length(options, trace.kind).at(trace.path())?;
        let lock = lock_folder(out)?;
        replace_json(&out.join(PACK_JOB), &Job::new(&plan))?;
        let online = options.online_mixers(trace.columns(), trace.kind)?;
        Ok(Self {
            slicer: Slicer::new(&trace, plan.ctx_bytes, online, out, progress)?,
            trace,
            options,
            out,
            manifest_name: if is_refused { REFUSED_MANIFEST } else { MANIFEST },
            plan,
            receipts: Vec::new(),
            streams,
            fitted_blocks: 0,
            listed_blocks: 0,
            listed_at: Instant::now(),
            _lock: lock,
        })
    }

    /// Cuts the stream that has been entered.
    fn cut_stream(&mut self) -> Result<()> {
        for [start, end] in self.options.kept_blocks(self.plan.first_byte..MAX_CORPUS_BYTES, self.plan.block_bytes) {
            if !self.slicer.skip_to(&mut self.streams, start)? {
                break;
            }
            let has_room = self.receipts.len() != MAX_BLOCKS;
            ensure_at!(has_room, self.trace.path(), "passes the limit of {MAX_BLOCKS} blocks; raise `block_bytes`");
            let folder = block_folder(self.out, self.receipts.len());
            let Sliced { block, outcome } = self.slicer.slice(&self.trace, &mut self.streams, end, &folder)?;
            if let Some((receipt, range)) = block {
                self.receipts.push(receipt);
                self.plan.ranges.push(range);
                self.plan.streams.push(self.streams.streams.len() - 1);
            }
            outcome?;
            if self.receipts.len() > self.listed_blocks * 17 / 16 || self.listed_at.elapsed() > MAX_MANIFEST_AGE {
                self.write_interim_manifest()?;
            }
        }
        Ok(())
    }

    /// Cuts every stream, up to the end of the pipe or its first fault.
    pub fn cut_all(&mut self) -> Result<()> {
        while self.slicer.next_stream(&self.trace, &mut self.streams)? {
            self.cut_stream()?;
        }
        Ok(())
    }

    /// Gives the side columns the ranges of all rows so far. The new files are written beside the old ones, so that a
    /// kill or a full disk leaves the data set as its manifest describes it.
    fn refit_sides(&mut self) -> Result<()> {
        let Some(values) = &self.slicer.side_values else { return Ok(()) };
        self.fitted_blocks = self.receipts.len();
        let columns =
            values.fit(self.trace.columns(), &Vec::from_iter(self.streams.streams.iter().map(|stream| stream.rows)));
        let paths = |block: usize| [EXPERTS, "experts_i8.next"].map(|name| block_folder(self.out, block).join(name));
        let requantise = |(block, receipt): (usize, &Receipt)| {
            let start = (self.plan.stream(block), 8 * self.plan.bytes(block).start);
            values.requantise(&columns, start, receipt, paths(block).each_ref().map(PathBuf::as_path))
        };
        let receipts: Result<Vec<Receipt>> = self.receipts.iter().enumerate().map(requantise).collect();
        let receipts = receipts.and_then(|receipts| sync_file_system(self.out).map(|()| receipts));
        for [old, new] in (0..self.receipts.len()).map(paths) {
            match receipts {
                Ok(_) => fs::rename(new, &old).at(&old)?,
                Err(_) => fs::remove_file(new).unwrap_or_default(),
            }
        }
        match receipts {
            Ok(receipts) => {
                self.receipts = receipts;
                self.trace.layout.columns = columns;
            }
            Err(error) => tracing::warn!("the side columns keep the ranges of an earlier part of the pipe: {error}"),
        }
        Ok(())
    }

    /// The plan with its splits, and the options that gave them. If the pipe has too few blocks for the user's
    /// `splits`, the default ones are used. The `Option<Error>` then says why the user's did not fit.
    fn assign_splits(&self, streams: &[StreamEntry]) -> Result<(PackPlan, Options, Option<Error>)> {
        let lengths = &Vec::from_iter(streams.iter().map(|stream| stream.identity.bytes));
        let assign = |options: &Options| self.plan.clone().with_lengths(lengths, options).at(self.trace.path());
        let letters = self.options.splits.as_deref().unwrap_or_default();
        let trains_and_validates = |plan: &PackPlan| {
            let has_rows = |block: usize| self.receipts[block].coded_until > 8 * plan.warmup_bytes;
            let has = |split: Split| (0..plan.splits.len()).any(|block| plan.splits[block] == split && has_rows(block));
            (has(Split::Train) || !letters.contains('t')) && (has(Split::Val) || !letters.contains('v'))
        };
        let refusal = match assign(self.options) {
            Ok(plan) if trains_and_validates(&plan) => return Ok((plan, self.options.clone(), None)),
            assigned => assigned.err(),
        };
        let default = Options { splits: None, ..self.options.clone() };
        Ok((assign(&default)?, default, refusal))
    }

    /// Writes the manifest, and returns the error that the user's `splits` gave, if any.
    fn write_manifest(&mut self, is_cut_short: bool) -> Result<(Packed, Option<Error>)> {
        let streams = &self.streams.streams[..self.plan.streams.last().map_or(1, |last| last + 1)];
        let entry = |(number, stream): (usize, &StreamSoFar)| StreamEntry {
            name: stream_name(self.trace.path(), (streams.len() > 1).then_some(number)),
            identity: stream.identity.clone(),
        };
        let streams: Vec<StreamEntry> = streams.iter().enumerate().map(entry).collect();
        let (plan, options, refusal) = self.assign_splits(&streams)?;
        replace_json(&self.out.join(PACK_JOB), &Job::new(&plan))?;
        let Self { trace, receipts, .. } = &*self;
        let online = self.slicer.online.as_ref();
        let contents =
            Contents { trace, streams: &streams, plan, receipts, online, bits: Some(self.streams.bits), is_cut_short };
        let mut packed = write_manifest(contents, &options, self.out, self.manifest_name)?;
        if options.splits != self.options.splits {
            let warning = "the pipe has too little for the letters of `splits`, so it gets the default ones";
            packed.warnings.push(warning.into());
        }
        self.listed_blocks = self.receipts.len();
        self.listed_at = Instant::now();
        Ok((packed, refusal))
    }

    /// Writes a manifest of the finished blocks, so that they are a data set even if the process is killed.
    pub fn write_interim_manifest(&mut self) -> Result<()> {
        if self.receipts.is_empty() {
            return Ok(());
        }
        // Refitting only after the blocks have doubled keeps the total rewriting linear in their number.
        let has_outgrown = |values: &SideValues| values.clipped_share(&self.receipts) > MAX_CLIPPED_SHARE;
        if self.receipts.len() >= 2 * self.fitted_blocks && self.slicer.side_values.as_ref().is_some_and(has_outgrown) {
            self.refit_sides()?;
        }
        self.write_manifest(true).map(drop)
    }

    /// Writes the last manifest. An error says what has been kept.
    pub fn finish(mut self, ending: Ending) -> Result<Packed> {
        let (fault, is_cut_short) = match ending {
            Ending::Whole => (None, false),
            Ending::CutShort(fault) => (Some(fault), true),
            Ending::Refused(fault) => {
                fs::remove_file(self.out.join(MANIFEST)).ok();
                self.manifest_name = REFUSED_MANIFEST;
                (Some(fault), false)
            }
        };
        if self.receipts.is_empty() {
            return Err(fault.unwrap_or_else(|| Error::file(self.trace.path(), "ended before its first block")));
        }
        let listed = self.refit_sides().and_then(|()| self.write_manifest(is_cut_short));
        let (packed, refusal) = listed.map_err(|failure| fault.clone().unwrap_or(failure))?;
        let packed = packed.with_warnings_logged(&self.trace);
        let Some(fault) = fault.or(refusal) else { return Ok(packed) };
        let kept = format!("{} blocks are kept in {}", packed.blocks, self.out.display());
        Err(fault.reworded(|cause| match self.manifest_name {
            MANIFEST => format!("{cause}\n{kept}, as a data set of what came before."),
            name => format!("{cause}\n{kept}. If they are sound after all, rename its {name} to {MANIFEST}."),
        }))
    }
}
