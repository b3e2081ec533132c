//! The streams of a trace that can be read only once, and what has been learnt of them on the way.

use mixtrain_runtime::file::Stream;
use mixtrain_support::{At, Result};
use serde::{Deserialize, Serialize};

use super::stream::identity;
use super::{Reader, Survey, TraceFiles, TraceRows};
use crate::health::{STRETCHES, wanted_rows};
use crate::layout::Layout;
use crate::manifest::check_stream_count;

/// A stream, as far as it has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StreamSoFar {
    pub rows: u64,
    pub identity: Stream,
}

/// A survey that takes the first `quota` coded rows of every `stride` rows.
struct Surveying {
    survey: Survey,
    stride: u64,
    quota: u64,
    /// The rows that have passed since the current stride began, and how many of them were taken.
    passed: u64,
    taken: u64,
    /// The rows that it may still take. A stream may be longer than was expected.
    room: usize,
}

impl Surveying {
    fn take(&mut self, rows: &TraceRows, first: u64) {
        self.survey.has_skipped_rows |= rows.skipped.contains(&1);
        for (row, &skipped) in rows.skipped.iter().enumerate() {
            if self.passed == self.stride {
                self.passed = 0;
                self.taken = 0;
            }
            self.passed += 1;
            if skipped == 0 && self.taken < self.quota && self.room > 0 {
                self.survey.push(rows, row, first + row as u64);
                self.taken += 1;
                self.room -= 1;
            }
        }
    }
}

pub struct InOrder<'a> {
    reader: Reader<'a>,
    layout: &'a Layout,
    files: &'a TraceFiles,
    /// The last is the current one.
    pub streams: Vec<StreamSoFar>,
    /// The cost of all rows so far.
    pub bits: f64,
    /// The current stream's first bytes, whose hashes identify it.
    first_bytes: Vec<u8>,
    surveying: Option<Surveying>,
}

impl<'a> InOrder<'a> {
    /// `reader` is at the first record of the one trace of `files`.
    pub(crate) fn new(mut reader: Reader<'a>, layout: &'a Layout, files: &'a TraceFiles) -> Self {
        reader.checks_text_end = true;
        Self { reader, layout, files, streams: Vec::new(), bits: 0.0, first_bytes: Vec::new(), surveying: None }
    }

    /// Samples the coming rows, as part of about `all_rows` in several traces, of which `earlier_rows` are before them.
    pub(crate) fn start_survey(&mut self, earlier_rows: u64, all_rows: u64) {
        let room = wanted_rows(self.layout.columns.len());
        let quota = room as u64 / STRETCHES;
        let stride = all_rows.div_ceil(STRETCHES).max(quota);
        let passed = earlier_rows % stride;
        self.surveying = Some(Surveying { survey: Survey::default(), stride, quota, passed, taken: passed, room });
    }

    pub(crate) fn take_survey(&mut self) -> Survey {
        self.surveying.take().map(|own| own.survey).unwrap_or_default()
    }

    /// Enters the next stream, if there is one. The current one must have been read to its end.
    pub fn next_stream(&mut self) -> Result<bool> {
        let Self { reader, layout, files, streams, .. } = self;
        if !reader.has_record()? {
            return if files.texts.len() > streams.len().max(1) { Err(files.wrong_text_count()) } else { Ok(false) };
        }
        let path = &files.traces[0];
        let first = reader.next_record;
        let text = files.start_stream(layout, streams.len(), first).at(path)?;
        check_stream_count(streams.len() + 1).at(path)?;
        reader.enter_stream(first, 0, text)?;
        streams.push(StreamSoFar::default());
        self.first_bytes.clear();
        Ok(true)
    }

    pub fn current(&self) -> &StreamSoFar {
        self.streams.last().expect("a stream has been entered")
    }

    pub(crate) fn has_row(&mut self) -> Result<bool> {
        self.reader.has_row()
    }

    /// Replaces `rows` by the current stream's next ones before row `end`, and says whether there were any. After an
    /// error, `rows` has the whole bytes before the fault.
    pub fn read(&mut self, end: u64, rows: &mut TraceRows) -> Result<bool> {
        let read = self.reader.read(end, true, rows);
        if self.files.kind(self.layout).is_text() {
            // Only a fault or the end of a stream can leave a byte unfinished.
            rows.truncate(rows.labels.len() / 8 * 8, self.layout.columns.len());
        }
        let stream = self.streams.last_mut().expect("a stream has been entered");
        self.surveying.iter_mut().for_each(|surveying| surveying.take(rows, stream.rows));
        stream.rows += rows.labels.len() as u64;
        stream.identity.bytes = stream.rows.div_ceil(8);
        let hashed = stream.identity.hashes.len();
        if let Some(&next_prefix) = Stream::PREFIXES.get(hashed) {
            self.first_bytes.extend(&rows.text()[..rows.labels.len() / 8]);
            if self.first_bytes.len() >= next_prefix {
                stream.identity = identity(&self.first_bytes, stream.identity.bytes);
            }
        }
        self.bits += rows.bits();
        read
    }

    /// Reads all that is left, of this stream and any others.
    pub(crate) fn skip_rest(&mut self) -> Result<()> {
        let mut rows = TraceRows::default();
        while (!self.streams.is_empty() && self.read(u64::MAX, &mut rows)?) || self.next_stream()? {}
        Ok(())
    }
}
