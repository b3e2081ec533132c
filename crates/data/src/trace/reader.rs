//! Reading records in order, from a file or a pipe, as the rows of their streams.

use std::io::{BufRead, Read};
use std::ops::Range;
use std::path::Path;

use mixtrain_support::{At, Content, Error, Result, bail, bail_at, ensure};

use super::rows::{TraceRows, column_runs, number};
use crate::layout::{Coverage, Layout};

/// One call of [`Reader::read`] gives rows with about this many values in all.
const CHUNK_VALUES: usize = 1 << 19;
/// The hint for a trace whose records do not fall into bytes.
pub const CODED_ROWS_HINT: &str =
    "if it has no record for the bits that the model never sees, its layout needs rows = \"coded\"";

pub type Input<'a> = Box<dyn BufRead + 'a>;

/// The second file, positioned at the record that goes with the trace's next record.
struct SecondFile<'a> {
    path: &'a Path,
    file: Input<'a>,
    record: Vec<u8>,
    /// The first of the trace's records that `record` does not cover.
    covers_until: u64,
    every_rows: u64,
}

pub struct Reader<'a> {
    layout: &'a Layout,
    runs: Vec<Range<usize>>,
    /// The trace's name in messages.
    path: &'a Path,
    input: Input<'a>,
    second: Option<SecondFile<'a>>,
    /// The next record, unless `is_consumed`. It is short if the input ended within it.
    record: Vec<u8>,
    is_consumed: bool,
    /// The index in the file of the next record, and of its stream's first record.
    pub next_record: u64,
    first: u64,
    /// The stream's bytes, where the records leave some of its bits out.
    text: Option<Content>,
    /// The next row's number in its stream.
    row: u64,
    /// The number of the row that follows the latest record's.
    after_last_record: u64,
    /// Whether to refuse a stream whose records stop long before its text. The input must run to the trace's end.
    pub checks_text_end: bool,
}

impl<'a> Reader<'a> {
    /// A reader of `input`, which is at the record with this `number`. `second` is at the record that goes with it.
    pub fn new(
        layout: &'a Layout,
        path: &'a Path,
        input: Input<'a>,
        second: Option<(&'a Path, Input<'a>)>,
        number: u64,
    ) -> Self {
        let second = layout.second.zip(second).map(|(second, (path, file))| SecondFile {
            path,
            file,
            record: vec![0; second.record_bytes],
            covers_until: number / second.every_rows * second.every_rows,
            every_rows: second.every_rows,
        });
        Self {
            layout,
            runs: column_runs(layout),
            path,
            input,
            second,
            record: Vec::new(),
            is_consumed: true,
            next_record: number,
            first: number,
            text: None,
            row: 0,
            after_last_record: 0,
            checks_text_end: false,
        }
    }

    /// Continues at `row` of the stream whose first record has the index `first`.
    pub fn enter_stream(&mut self, first: u64, row: u64, text: Option<&Path>) -> Result<()> {
        self.text = text.map(Content::open).transpose()?;
        self.first = first;
        self.row = row;
        Ok(())
    }

    /// Whether a whole record is left, of this stream or the next.
    #[inline(always)]
    pub fn has_record(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.is_consumed) {
            let bytes = self.layout.record_bytes;
            self.record.clear();
            if let Some(whole) = self.input.fill_buf().at(self.path)?.get(..bytes) {
                self.record.extend_from_slice(whole);
                self.input.consume(bytes);
            } else {
                self.input.by_ref().take(bytes as u64).read_to_end(&mut self.record).at(self.path)?;
            }
        }
        Ok(self.record.len() == self.layout.record_bytes)
    }

    #[inline(always)]
    fn has_record_in_stream(&mut self) -> Result<bool> {
        let starts_stream = |reader: &Self| reader.layout.new_stream.is_some_and(|flag| flag.of(&reader.record));
        Ok(self.has_record()? && (self.next_record == self.first || !starts_stream(self)))
    }

    pub fn has_row(&mut self) -> Result<bool> {
        Ok(self.has_record_in_stream()? || self.text.as_ref().is_some_and(|text| self.row / 8 < text.len() as u64))
    }

    fn fault(&self, problem: impl std::fmt::Display) -> Error {
        let cause = match self.layout.is_res_v3() {
            true => format!("is not a res_v3 trace, or is damaged: record {} {problem}", self.next_record),
            false => format!("row {}: {problem}", self.next_record),
        };
        Error::file(self.path, cause)
    }

    /// The next record's bit position in its byte, if known. The `place` and `position` fields and the row must agree.
    #[inline(always)]
    fn place(&self) -> Result<Option<u8>> {
        let Layout { place, position, rows, skip, .. } = self.layout;
        let position = position.map(|position| position.of(&self.record));
        let is_every_bit = *rows == Coverage::All;
        if let Some(position) = position.filter(|&position| is_every_bit && position != self.row) {
            bail!("its position is {position}, so the records do not fall into bytes; {CODED_ROWS_HINT}");
        }
        let implied = position.or(is_every_bit.then_some(self.row)).map(|bit| (bit % 8) as u8);
        let Some(place) = place.filter(|_| !skip.is_some_and(|skip| skip.of(&self.record))) else { return Ok(implied) };
        match number(place.kind, &self.record[place.offset..]) {
            value if !(0.0..8.0).contains(&value) || value.fract() != 0.0 => {
                bail!("place is {value}, not 0 to 7; check its offset and type")
            }
            value if implied.is_none_or(|implied| implied == value as u8) => Ok(Some(value as u8)),
            value if is_every_bit => {
                bail!("place is {value}, so the records do not fall into bytes; {CODED_ROWS_HINT}")
            }
            value => bail!("place is {value}, which is not that of its position; position counts bits"),
        }
    }

    /// Makes a row of the next record.
    #[inline(always)]
    fn consume(&mut self, rows: &mut TraceRows, with_values: bool) -> Result<()> {
        if let Some(second) = self.second.as_mut().filter(|second| second.covers_until <= self.next_record) {
            if let Err(error) = second.file.read_exact(&mut second.record) {
                let row = self.next_record;
                bail_at!(second.path, "has no record for the trace's row {row} ({error}); check second.every_rows");
            }
            second.covers_until += second.every_rows;
        }
        let records = [&self.record[..], self.second.as_ref().map_or(&[][..], |second| &second.record)];
        let pushed = self.place().and_then(|place| rows.push(self.layout, &self.runs, records, place, with_values));
        pushed.map_err(|problem| self.fault(problem))?;
        self.next_record += 1;
        self.after_last_record = self.row + 1;
        self.is_consumed = true;
        Ok(())
    }

    /// Replaces `rows` by the next ones before row `end` of the stream, and says whether there were any. Unless the
    /// stream ends, they stop at a multiple of eight or at `end`. After an error, `rows` has those before the fault.
    pub fn read(&mut self, end: u64, with_values: bool, rows: &mut TraceRows) -> Result<bool> {
        let columns = self.layout.columns.len();
        let first = self.row;
        let chunk = (CHUNK_VALUES / columns).min(1 << 15) as u64;
        rows.clear();
        let filled = self.fill(end.min((first + chunk).next_multiple_of(8)), with_values, rows);
        rows.truncate((self.row - first) as usize, columns);
        filled.map(|()| self.row > first)
    }

    fn fill(&mut self, end: u64, with_values: bool, rows: &mut TraceRows) -> Result<()> {
        while self.row < end {
            let has_record = self.has_record_in_stream()?;
            match self.text.as_ref().zip(self.layout.position) {
                None if has_record => self.consume(rows, with_values)?,
                None => break,
                Some((text, position)) => {
                    let position = has_record.then(|| position.of(&self.record));
                    let bit = text.get((self.row / 8) as usize).map(|byte| byte << (self.row % 8) >= 128);
                    match (position, bit) {
                        (None, None) => break,
                        (Some(position), None) => return Err(self.fault(past_text(position))),
                        (Some(position), _) if position < self.row => return Err(self.fault(NOT_ASCENDING)),
                        (Some(position), Some(bit)) if position == self.row => {
                            if self.layout.bit.of(&self.record) != bit {
                                return Err(self.fault(format!(
                                    "its bit is not bit {position} of `text`; give the very bytes that were coded, after \
                                     any transform, and check that position counts bits from 0"
                                )));
                            }
                            self.consume(rows, with_values)?;
                        }
                        (position, Some(bit)) => {
                            if position.is_none() && self.checks_text_end && self.row <= self.after_last_record {
                                check_text_end(text, self.row).at(self.path)?;
                            }
                            rows.push_skipped(self.layout, bit, None, with_values);
                        }
                    }
                }
            }
            self.row += 1;
        }
        Ok(())
    }
}

/// Refuses a stream whose records cover only the first `recorded_rows` bits of its text, since a score would be
/// mistaken for that of the whole text. A short tail, or a run of one byte, is allowed to have no record.
pub fn check_text_end(text: &[u8], recorded_rows: u64) -> Result<()> {
    let recorded = recorded_rows.div_ceil(8) as usize;
    let tail = text.get(recorded..).unwrap_or_default();
    let changes = tail.windows(2).filter(|pair| pair[0] != pair[1]).count();
    ensure!(
        changes <= (text.len() / 100).clamp(256, 1 << 16),
        "its records end at byte {recorded} of the {} of `text`, so the recording was cut short or is of another text; \
         to use this part alone, give only the first {recorded} bytes of the text",
        text.len()
    );
    Ok(())
}

pub fn past_text(position: u64) -> String {
    format!("the position {position} lies past the end of `text`; give the very bytes that were coded")
}

pub const NOT_ASCENDING: &str = "the positions do not ascend here; check the offset and type of position, or mark each stream's start with new_stream";
