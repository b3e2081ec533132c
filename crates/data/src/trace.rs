//! Traces: the records that a compressor wrote while it coded one stream, or many.

mod alignment;
mod reader;
mod record;
mod rows;
pub mod sidecar;
mod stream;
mod survey;

use std::ops::Range;
use std::path::{Path, PathBuf};

use mixtrain_runtime::spec::{Binding, Columns, Spec, StreamKind};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result, bail_at};
use rayon::prelude::*;

use self::reader::CODED_ROWS_HINT;
pub(crate) use self::reader::{Input, Reader};
pub use self::record::{RECORD_BYTES, TraceRecord};
pub use self::rows::{TraceRows, spell};
use self::sidecar::{ByteCosts, Meta};
pub use self::stream::{Origin, TraceStream};
pub(crate) use self::stream::{identity, name as stream_name, split_byte};
pub(crate) use self::survey::{SEARCHED_ROWS, fit_sides};
use crate::health::{Report, Sample};
use crate::layout::{Coverage, Layout};
use crate::manifest::check_stream_count;

/// The files that a user names. Each trace has one stream, or under `new_stream` any number.
#[derive(Clone, Debug, Default)]
pub struct TraceFiles {
    pub traces: Vec<PathBuf>,
    /// Their layout file, unless they are `res_v3`.
    pub layout: Option<PathBuf>,
    /// The slower file of each trace, if the layout has one.
    pub seconds: Vec<PathBuf>,
    /// The bytes of each stream, if the records leave some of their bits out.
    pub texts: Vec<PathBuf>,
}

impl TraceFiles {
    /// Their layout, with the columns that it gives for these files.
    pub(crate) fn read_layout(&self) -> Result<Layout> {
        let mut layout = Layout::read(self.layout.as_deref())?;
        let problem = match (layout.second, self.seconds.len()) {
            (None, 1..) => "`second` needs a layout with a [second] table".into(),
            (Some(_), given) if given != self.traces.len() => {
                format!(
                    "the layout has a [second] table, so give `second` once for each of the {} traces",
                    self.traces.len()
                )
            }
            _ if !self.texts.is_empty() && layout.rows == Coverage::All => {
                "`text` is for a layout with rows = \"coded\"; these records spell their text themselves".into()
            }
            _ if !self.texts.is_empty() && layout.position.is_none() => {
                "`text` needs each bit's offset in the stream: give the layout position = { offset, type }".into()
            }
            _ if self.seconds.iter().any(|path| path.metadata().is_ok_and(|file| !file.is_file())) => {
                "`second` must be a file; only the trace itself can be a pipe".into()
            }
            _ => {
                if self.texts.is_empty() {
                    layout.add_place_column();
                }
                return layout.columns.check().map(|()| layout).at(self.layout.as_deref().unwrap_or(Path::new("")));
            }
        };
        Err(Error::file(self.layout.as_ref().unwrap_or(&self.traces[0]), problem))
    }

    /// Their streams have text if the records spell it, or if it is given beside them.
    pub(crate) fn kind(&self, layout: &Layout) -> StreamKind {
        if layout.rows == Coverage::All || !self.texts.is_empty() { StreamKind::Text } else { StreamKind::Rows }
    }

    /// The error for a number of texts that is not that of the streams.
    pub(crate) fn wrong_text_count(&self) -> Error {
        Error::file(
            &self.traces[0],
            format!("give `text` once for each stream, in order, and not {} times", self.texts.len()),
        )
    }
}

/// Open traces of one layout.
#[derive(Debug)]
pub struct Trace {
    /// Their layout, whose side columns have the ranges of these traces.
    pub layout: Layout,
    /// Their streams, in order.
    pub streams: Vec<TraceStream>,
    /// Whether they have text.
    pub kind: StreamKind,
    /// What their `.meta` files say.
    pub meta: Meta,
    /// The expert that differs most from the others.
    pub specialist: Option<String>,
    /// What looks miswritten, without being sure enough to refuse.
    pub warnings: Vec<String>,
}

impl Trace {
    /// Opens one trace, which is `res_v3` unless a layout file is given.
    pub fn open(path: &Path, layout: Option<&Path>) -> Result<Self> {
        Self::open_all(&TraceFiles {
            traces: vec![path.into()],
            layout: layout.map(Into::into),
            ..TraceFiles::default()
        })
    }

    /// Opens at least one trace. It refuses those that are surely miswritten, and warns of other doubts.
    pub fn open_all(files: &TraceFiles) -> Result<Self> {
        Self::open_unexamined(files, None)?.examined()
    }

    /// Opens traces whatever their rows say. `piped` takes the place of the first.
    pub(crate) fn open_unexamined(files: &TraceFiles, piped: Option<Origin>) -> Result<Self> {
        let layout = files.read_layout()?;
        let kind = files.kind(&layout);
        let mut trace =
            Self { layout, streams: Vec::new(), kind, meta: Meta::default(), specialist: None, warnings: Vec::new() };
        let is_unfinished = piped.as_ref().is_some_and(|origin| origin.is_unfinished);
        for (at, path) in files.traces.iter().enumerate() {
            let second = files.seconds.get(at).cloned();
            let origin =
                piped.clone().unwrap_or(Origin { path: path.clone(), piped: None, is_unfinished: false, second });
            trace.add(origin, files)?;
        }
        if files.texts.len() > trace.streams.len() && !is_unfinished {
            return Err(files.wrong_text_count());
        }
        Ok(trace)
    }

    /// Adds the streams of one file.
    fn add(&mut self, origin: Origin, files: &TraceFiles) -> Result<()> {
        let path = &origin.path;
        let ranges = origin.split(&self.layout)?;
        check_stream_count(self.streams.len() + ranges.len()).at(path)?;
        let is_first = self.streams.is_empty();
        for (number, records) in ranges.iter().enumerate() {
            let text = files.texts.get(self.streams.len()).cloned();
            if text.is_none() && !files.texts.is_empty() {
                return Err(files.wrong_text_count());
            }
            if self.layout.rows == Coverage::All && records.start % 8 != 0 {
                return Err(split_byte(path, records.start));
            }
            let name = stream_name(path, (ranges.len() > 1).then_some(number));
            self.streams.push(TraceStream::new(&self.layout, name, origin.clone(), records.clone(), text)?);
        }
        let last = self.streams.last_mut().expect("a file has a stream");
        if last.rows == 0 && !origin.is_unfinished {
            bail_at!(path, "has fewer than the 8 records of one byte; check the path and header_bytes");
        }
        last.read(&self.layout, 0..4096, true, |_| Ok(()))?;
        let torn = last.torn_bytes(&self.layout)?;
        if torn > 0 && !origin.is_unfinished {
            let hint = if self.layout.is_res_v3() { String::new() } else { format!("; {CODED_ROWS_HINT}") };
            let problem = format!("the last record or byte is torn; ignoring the final {torn} bytes of the file{hint}");
            tracing::warn!("{}: {problem}", path.display());
        }
        if self.layout.is_res_v3() && origin.piped.is_none() {
            let meta = Meta::read(path, RECORD_BYTES * last.rows + torn)?;
            last.byte_costs = ByteCosts::open(path, last.bytes())?;
            if is_first {
                self.layout = meta.layout();
                self.meta = meta;
            } else if meta.slots != self.meta.slots {
                bail_at!(path, "its .meta file gives it other slots than the first trace has");
            }
        }
        Ok(())
    }

    /// Fits the side columns to a sample of the rows, and says what that sample shows.
    pub(crate) fn examine(&mut self) -> Report {
        let rows = survey::sample(self);
        survey::fit_sides(&mut self.layout.columns, &rows.rows.values);
        let sample = Sample::of_rows(&self.layout, &rows.rows.values, &rows.rows.final_p, &rows.rows.labels);
        self.specialist = if self.layout.is_res_v3() { self.columns().last_expert() } else { sample.specialist() };
        let mut report = Report::new(&sample);
        report.0.extend(alignment::diagnose(&self.layout, &rows));
        report
    }

    pub(crate) fn examined(mut self) -> Result<Self> {
        self.warnings = self.examine().announce(&self.name())?;
        Ok(self)
    }

    /// The path of the first.
    pub fn path(&self) -> &Path {
        &self.streams[0].origin.path
    }

    /// What stands for all of them in a message.
    pub fn name(&self) -> PathBuf {
        let others = self.streams.chunk_by(|a, b| a.origin.path == b.origin.path).count() - 1;
        if others == 0 { self.path().into() } else { format!("{} and {others} more", self.path().display()).into() }
    }

    /// The name of the recorded compressor.
    pub fn baseline(&self) -> &str {
        self.layout.source.as_deref().unwrap_or("cmix")
    }

    /// The columns that `pack` stores.
    pub fn columns(&self) -> &Columns {
        &self.layout.columns
    }

    /// How a model reads these rows, or why it cannot.
    pub fn bind(&self, spec: &Spec) -> Result<Binding> {
        Binding::new(spec, self.columns(), self.kind).at(self.path())
    }

    /// The rows of all streams.
    pub fn rows(&self) -> u64 {
        self.streams.iter().map(|stream| stream.rows).sum()
    }

    /// The bytes of all streams. Without the text, eight rows stand for a byte.
    pub fn bytes(&self) -> u64 {
        self.streams.iter().map(TraceStream::bytes).sum()
    }

    /// The cost in bits of all streams: from their `.bytes` files if they have them, else from every record.
    pub fn total_bits(&self, progress: &dyn Progress) -> Result<f64> {
        const SHARE: u64 = 1 << 16;
        progress.start("whole-corpus cost", self.bytes(), "bytes");
        let shares = self.streams.iter().flat_map(|stream| {
            (0..stream.bytes())
                .step_by(SHARE as usize)
                .map(move |start| (stream, start..stream.bytes().min(start + SHARE)))
        });
        let share_bits = |(stream, bytes): (&TraceStream, Range<u64>)| -> Result<f64> {
            progress.advance(bytes.end - bytes.start);
            if let Some(costs) = &stream.byte_costs {
                return Ok(costs.read(bytes)?.1);
            }
            let mut bits = 0.0;
            // No value of `res_v3` can be at fault, so none needs reading.
            stream.read(&self.layout, 8 * bytes.start..8 * bytes.end, !self.layout.is_res_v3(), |rows| {
                bits += rows.bits();
                Ok(())
            })?;
            Ok(bits)
        };
        let bits: Vec<Result<f64>> = shares.collect::<Vec<_>>().into_par_iter().map(share_bits).collect();
        bits.into_iter().sum()
    }
}
