//! One stream of a trace: where its records lie, and reading any stretch of its rows.

use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mixtrain_runtime::file::Stream;
use mixtrain_support::files::{open_at, resolved, sha256, stamp};
use mixtrain_support::{At, Content, Error, Result, bail_at, ensure_at};

use super::reader::{Input, NOT_ASCENDING, Reader, check_text_end, past_text};
use super::rows::TraceRows;
use super::sidecar::ByteCosts;
use crate::layout::{Coverage, Layout, Second};

/// A file of records, or what has come through a pipe.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The file's path, or the pipe's name in messages.
    pub path: PathBuf,
    pub piped: Option<Arc<Vec<u8>>>,
    /// Whether `piped` is only the start of the trace, so that it may end anywhere.
    pub is_unfinished: bool,
    pub second: Option<PathBuf>,
}

impl Origin {
    fn size(&self) -> Result<u64> {
        let of_file = || self.path.metadata().map(|file| if file.is_file() { file.len() } else { 0 }).at(&self.path);
        self.piped.as_ref().map_or_else(of_file, |piped| Ok(piped.len() as u64))
    }

    /// The content from record number `record` on.
    fn open(&self, layout: &Layout, record: u64, buffer_bytes: usize) -> Result<Input<'_>> {
        let offset = layout.header_bytes + record * layout.record_bytes as u64;
        Ok(match &self.piped {
            Some(piped) => Box::new(piped.get(offset as usize..).unwrap_or_default()),
            None => Box::new(BufReader::with_capacity(buffer_bytes, open_at(&self.path, offset).at(&self.path)?)),
        })
    }

    /// The second file, from the record that goes with the trace's record number `record`.
    fn open_second(&self, layout: &Layout, record: u64) -> Result<Option<(&Path, Input<'_>)>> {
        let Some((second, path)) = layout.second.zip(self.second.as_deref()) else { return Ok(None) };
        let file = open_at(path, second.file_bytes(record - record % second.every_rows)).at(path)?;
        Ok(Some((path, Box::new(BufReader::new(file)))))
    }

    fn records(&self, layout: &Layout) -> Result<u64> {
        let Layout { header_bytes, record_bytes, .. } = *layout;
        let size = self.size()?;
        let body = size.saturating_sub(header_bytes);
        let records = body / record_bytes as u64;
        let over = body % record_bytes as u64;
        let problem = match layout.is_res_v3() {
            true if records < 8 => "is not a res_v3 trace: a trace is a file with 448 bytes for each coded byte".into(),
            false if over > 0 && !self.is_unfinished => format!(
                "its {size} bytes, less {header_bytes} header_bytes, are no whole number of records: {over} bytes are left \
                 after {records} of {record_bytes} record_bytes; correct the layout, or cut off a torn end"
            ),
            false if records == 0 => "has no record; check the path and header_bytes".into(),
            _ if self.is_unfinished => return Ok(records),
            _ => return self.check_second(layout, records).map(|()| records),
        };
        Err(Error::file(&self.path, problem))
    }

    /// The second file must have one record for every `every_rows` of the trace's, and no more.
    pub fn check_second(&self, layout: &Layout, records: u64) -> Result<()> {
        let Some((second, path)) = layout.second.zip(self.second.as_ref()) else { return Ok(()) };
        let Second { header_bytes, record_bytes, every_rows } = second;
        let size = path.metadata().at(path)?.len();
        let needed = second.file_bytes(records);
        ensure_at!(
            size == needed,
            path,
            "has {size} bytes, where a record of {record_bytes} for every {every_rows} of the trace's {records}, after \
             {header_bytes} header_bytes, makes {needed}; correct the layout's [second], or give the file of the same run"
        );
        Ok(())
    }

    /// The range of records of each stream. With `new_stream`, finding them takes a pass over the whole file.
    pub fn split(&self, layout: &Layout) -> Result<Vec<Range<u64>>> {
        let records = self.records(layout)?;
        let mut starts = vec![0];
        if let Some(flag) = layout.new_stream {
            let mut input = self.open(layout, 1, 1 << 20)?;
            let mut record = vec![0; layout.record_bytes];
            for number in 1..records {
                input.read_exact(&mut record).at(&self.path)?;
                starts.extend(flag.of(&record).then_some(number));
                crate::manifest::check_stream_count(starts.len()).at(&self.path)?;
            }
        }
        starts.push(records);
        Ok(starts.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }
}

/// What a compressor coded from one cold start.
#[derive(Debug)]
pub struct TraceStream {
    /// The file's name, with the stream's number if the file has several streams.
    pub name: String,
    pub origin: Origin,
    records: Range<u64>,
    text: Option<PathBuf>,
    /// The number of rows: one for each record, or, if the text is given, one for each of its bits.
    pub rows: u64,
    pub byte_costs: Option<ByteCosts>,
}

/// Identifies a stream of `bytes` bytes by hashes of its `start`.
pub fn identity(start: &[u8], bytes: u64) -> Stream {
    let hashes = Stream::PREFIXES.iter().map_while(|&length| Some(sha256(start.get(..length)?)[..16].to_owned()));
    Stream { bytes, hashes: hashes.collect() }
}

/// A stream's name, from its number among those of its file.
pub fn name(path: &Path, number: Option<usize>) -> String {
    number.map_or(path.display().to_string(), |number| format!("{}#{}", path.display(), number + 1))
}

impl TraceStream {
    pub(super) fn new(
        layout: &Layout,
        name: String,
        origin: Origin,
        records: Range<u64>,
        text: Option<PathBuf>,
    ) -> Result<Self> {
        let count = records.end - records.start;
        let rows = match &text {
            Some(text) => 8 * text.metadata().at(text)?.len(),
            None if layout.rows == Coverage::All => count / 8 * 8,
            None => count,
        };
        let mut stream = Self { name, origin, records, text, rows, byte_costs: None };
        if let Some(text) = &stream.text {
            let last = stream.position(layout, stream.records.end - 1)?;
            ensure_at!(last < rows, &stream.origin.path, "{}", past_text(last));
            if stream.origin.is_unfinished {
                stream.rows = (last + 1).next_multiple_of(8);
            } else {
                check_text_end(&Content::open(text)?, last + 1).at(&stream.origin.path)?;
            }
        }
        Ok(stream)
    }

    /// Its length in bytes. Without the text, eight rows stand for a byte.
    pub fn bytes(&self) -> u64 {
        self.rows.div_ceil(8)
    }

    /// The number of bytes at the end of the file that are left over after the last whole coded byte.
    pub(super) fn torn_bytes(&self, layout: &Layout) -> Result<u64> {
        let whole = if layout.rows == Coverage::All { self.records.start + self.rows } else { self.records.end };
        Ok(self.origin.size()? - layout.header_bytes - whole * layout.record_bytes as u64)
    }

    /// Changes with the path, size or time of any file that the stream is read from. A pipe has no stamp.
    pub fn stamp(&self) -> Result<Option<String>> {
        if self.origin.piped.is_some() {
            return Ok(None);
        }
        let files = [&self.origin.path].into_iter().chain(&self.origin.second).chain(&self.text);
        files.map(|path| Ok(Some(format!("{:?} {} ", resolved(path), stamp(path)?)))).collect()
    }

    fn position(&self, layout: &Layout, number: u64) -> Result<u64> {
        let mut record = vec![0; layout.record_bytes];
        self.origin.open(layout, number, 0)?.read_exact(&mut record).at(&self.origin.path)?;
        Ok(layout.position.map_or(0, |position| position.of(&record)))
    }

    /// The number of the first record whose row is `row` or later.
    fn record_at(&self, layout: &Layout, row: u64) -> Result<u64> {
        if self.text.is_none() {
            return Ok(self.records.start + row);
        }
        let mut candidates = self.records.clone();
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            let is_before = self.position(layout, middle)? < row;
            candidates = if is_before { middle + 1..candidates.end } else { candidates.start..middle };
        }
        Ok(candidates.start)
    }

    /// Passes `rows` to `visit`, a chunk at a time.
    pub fn read(
        &self,
        layout: &Layout,
        rows: Range<u64>,
        with_values: bool,
        mut visit: impl FnMut(&TraceRows) -> Result<()>,
    ) -> Result<()> {
        let end = rows.end.min(self.rows);
        if rows.start >= end {
            return Ok(());
        }
        let path = &self.origin.path;
        let records = self.record_at(layout, rows.start)?..self.record_at(layout, end)?;
        let bytes = records.end.saturating_sub(records.start) * layout.record_bytes as u64;
        let input = self.origin.open(layout, records.start, bytes.min(1 << 20) as usize)?.take(bytes);
        let second = self.origin.open_second(layout, records.start)?;
        let mut reader = Reader::new(layout, path, Box::new(input), second, records.start);
        reader.enter_stream(self.records.start, rows.start, self.text.as_deref())?;
        let mut chunk = TraceRows::default();
        while reader.read(end, with_values, &mut chunk)? {
            visit(&chunk)?;
        }
        match (reader.next_record == records.end, self.text.is_some()) {
            (true, _) => Ok(()),
            (false, true) => bail_at!(path, "row {}: {NOT_ASCENDING}", reader.next_record),
            (false, false) => bail_at!(path, "has changed while it was being read"),
        }
    }

    /// The stream's bytes in a range, packed from its rows' bits.
    pub fn text(&self, layout: &Layout, bytes: Range<u64>) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.read(layout, 8 * bytes.start..8 * bytes.end, false, |rows| {
            text.extend(rows.text());
            Ok(())
        })?;
        Ok(text)
    }

    /// Identifies the stream by its length and the hashes of its start.
    pub fn identity(&self, layout: &Layout) -> Stream {
        // An unreadable prefix is left unhashed here. Whatever needs those rows reports the error.
        let mut starts = Stream::PREFIXES.iter().rev().filter(|&&length| length as u64 <= self.rows / 8);
        let start = starts.find_map(|&length| self.text(layout, 0..length as u64).ok());
        identity(&start.unwrap_or_default(), self.bytes())
    }
}
