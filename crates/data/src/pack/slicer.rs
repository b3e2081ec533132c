//! Writing blocks as their rows come, from a pipe or from a running compressor.

use std::path::Path;

use mixtrain_runtime::spec::Mixers;
use mixtrain_support::Result;
use mixtrain_support::progress::Progress;

use super::files::{BlockFiles, Receipt};
use super::online::OnlinePass;
use super::sides::SideValues;
use crate::trace::{InOrder, Trace, TraceRows};

/// What is carried from block to block.
pub struct Slicer<'a> {
    progress: &'a dyn Progress,
    ctx_bytes: usize,
    /// The latest bytes of the current stream, which are the next block's context.
    last_bytes: Vec<u8>,
    pub side_values: Option<SideValues>,
    /// The online mixers to run over every row, and their pass along the current stream.
    pub online: Option<Mixers>,
    online_pass: Option<OnlinePass>,
}

/// How far a block got.
pub struct Sliced {
    /// Its receipt, its start and its end, if it has any rows.
    pub block: Option<(Receipt, [u64; 2])>,
    /// The fault of the trace that has cut it short, if any.
    pub outcome: Result<()>,
}

impl<'a> Slicer<'a> {
    /// It keeps any side columns' values in `folder`.
    pub fn new(
        trace: &Trace,
        ctx_bytes: u64,
        online: Option<Mixers>,
        folder: &Path,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let side_values = SideValues::new(trace.columns(), folder)?;
        Ok(Self {
            progress,
            ctx_bytes: ctx_bytes as usize,
            last_bytes: Vec::new(),
            side_values,
            online,
            online_pass: None,
        })
    }

    /// Enters the next stream, if there is one.
    pub fn next_stream(&mut self, trace: &Trace, streams: &mut InOrder) -> Result<bool> {
        self.last_bytes.clear();
        self.online_pass = self.online.as_ref().map(|mixers| OnlinePass::new(mixers, trace.columns()));
        streams.next_stream()
    }

    /// Reads the stream up to byte `end`, into a block if there is one. The outer error is a failure to write. The inner
    /// one is a fault of the trace, and the rows before it have been taken in.
    fn advance(&mut self, streams: &mut InOrder, end: u64, mut block: Option<&mut BlockFiles>) -> Result<Result<()>> {
        let mut rows = TraceRows::default();
        loop {
            let first_row = streams.current().rows;
            let read = streams.read(8 * end, &mut rows);
            if !rows.labels.is_empty() {
                let stream = streams.streams.len() - 1;
                self.side_values.iter_mut().try_for_each(|values| values.append(stream, first_row, &rows))?;
                block.iter_mut().try_for_each(|block| block.append(&rows))?;
                self.online_pass.iter_mut().try_for_each(|pass| pass.take(&rows))?;
                self.last_bytes.extend(rows.text());
                if self.last_bytes.len() > 2 * self.ctx_bytes {
                    self.last_bytes.drain(..self.last_bytes.len() - self.ctx_bytes);
                }
                self.progress.advance(rows.labels.len().div_ceil(8) as u64);
            }
            if !matches!(read, Ok(true)) {
                return Ok(read.map(drop));
            }
        }
    }

    /// Reads the stream up to byte `start`, and says whether it goes on from there.
    pub fn skip_to(&mut self, streams: &mut InOrder, start: u64) -> Result<bool> {
        self.advance(streams, start, None)??;
        streams.has_row()
    }

    /// Writes the stream's next bytes, up to `end`, as a block in `folder`.
    pub fn slice(&mut self, trace: &Trace, streams: &mut InOrder, end: u64, folder: &Path) -> Result<Sliced> {
        let start = streams.current().identity.bytes;
        let context = &self.last_bytes[self.last_bytes.len().saturating_sub(self.ctx_bytes)..];
        let mut files = BlockFiles::new(&trace.layout, Some(folder), trace.kind.is_text().then_some(context))?;
        self.online_pass.iter_mut().try_for_each(|pass| pass.start_block(folder))?;
        let outcome = self.advance(streams, end, Some(&mut files))?;
        let reached = streams.current().identity.bytes;
        if reached == start {
            return Ok(Sliced { block: None, outcome });
        }
        let mut receipt = files.finish()?;
        receipt.files.extend(self.online_pass.as_mut().map(OnlinePass::finish_block).transpose()?);
        Ok(Sliced { block: Some((receipt, [start, reached])), outcome })
    }
}
