//! Traces: the records that a compressor wrote while it coded one stream, or many.

mod alignment;
mod in_order;
mod reader;
mod record;
mod rows;
pub mod sidecar;
mod stream;
mod survey;

use std::path::{Path, PathBuf};

use mixtrain_runtime::spec::{Binding, Columns, Spec, StreamKind};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result, bail_at, ensure, ensure_at};
use rayon::prelude::*;

pub use self::in_order::{InOrder, StreamSoFar};
use self::reader::CODED_ROWS_HINT;
pub(crate) use self::reader::{Input, Reader};
pub use self::record::{RECORD_BYTES, TraceRecord};
pub use self::rows::{TraceRows, spell};
use self::sidecar::{ByteCosts, Meta};
pub use self::stream::name as stream_name;
pub use self::stream::{Origin, TraceStream};
pub use self::survey::Survey;
pub(crate) use self::survey::{SEARCHED_ROWS, fit_sides};
use crate::health::{Report, Sample};
use crate::layout::{Coverage, Layout};
use crate::manifest::check_stream_count;

/// The files that a user names. Each trace has one stream, or under `new_stream` any number.
#[derive(Clone, Debug, Default)]
pub struct TraceFiles {
    pub traces: Vec<PathBuf>,
    /// The layout file, unless the traces are `res_v3`.
    pub layout: Option<PathBuf>,
    /// Each trace's second file, if the layout has a `[second]` table.
    pub seconds: Vec<PathBuf>,
    /// The bytes of each stream, if the records leave some of their bits out.
    pub texts: Vec<PathBuf>,
}

impl TraceFiles {
    /// The files of the trace with this number.
    pub(crate) fn only(&self, number: usize) -> Self {
        let [traces, seconds, texts] =
            [&self.traces, &self.seconds, &self.texts].map(|paths| Vec::from_iter(paths.get(number).cloned()));
        Self { traces, layout: self.layout.clone(), seconds, texts }
    }

    /// Reads the layout, checks it against these files, and adds the place column if they need it.
    pub(crate) fn read_layout(&self) -> Result<Layout> {
        let mut layout = Layout::read(self.layout.as_deref())?;
        let path = self.layout.as_ref().unwrap_or(&self.traces[0]);
        let traces = self.traces.len();
        if layout.second.is_some() && self.seconds.len() != traces {
            bail_at!(path, "the layout has a [second] table, so give `second` once for each of the {traces} traces");
        }
        let has_stray_second = layout.second.is_none() && !self.seconds.is_empty();
        ensure_at!(!has_stray_second, path, "`second` needs a layout with a [second] table");
        if self.texts.is_empty() {
            layout.add_place_column();
        } else if layout.rows == Coverage::All {
            bail_at!(path, "`text` is for a layout with rows = \"coded\"; these records spell their text themselves");
        } else if layout.position.is_none() {
            let cure = "give the layout position = { offset, type }";
            bail_at!(path, "`text` needs each bit's offset in the stream: {cure}");
        }
        let has_pipe = self.seconds.iter().any(|path| path.metadata().is_ok_and(|file| !file.is_file()));
        ensure_at!(!has_pipe, path, "`second` must be a file; only the trace itself can be a pipe");
        layout.columns.check().map(|()| layout).at(self.layout.as_deref().unwrap_or(Path::new("")))
    }

    /// The streams have text if the records hold every bit, or if the text is given beside them.
    pub(crate) fn kind(&self, layout: &Layout) -> StreamKind {
        if layout.rows == Coverage::All || !self.texts.is_empty() { StreamKind::Text } else { StreamKind::Rows }
    }

    pub(crate) fn wrong_text_count(&self) -> Error {
        let problem = format!("give `text` once for each stream, in order, and not {} times", self.texts.len());
        Error::file(&self.traces[0], problem)
    }

    /// Checks that stream number `stream` can start at record `first`, and returns the path of its text.
    pub(crate) fn start_stream(&self, layout: &Layout, stream: usize, first: u64) -> Result<Option<&Path>> {
        if !self.texts.is_empty() && stream >= self.texts.len() {
            return Err(self.wrong_text_count());
        }
        let is_aligned = layout.rows != Coverage::All || first.is_multiple_of(8);
        ensure!(is_aligned, "row {first} starts a stream within a byte; check new_stream, or, {CODED_ROWS_HINT}");
        Ok(self.texts.get(stream).map(PathBuf::as_path))
    }
}

/// Open traces of one layout.
#[derive(Debug)]
pub struct Trace {
    paths: Vec<PathBuf>,
    /// The layout, with its side columns' ranges fitted to these traces.
    pub layout: Layout,
    /// Traces that a running compressor wrote cannot be read again. They have no streams, and keep a sample of their rows.
    pub streams: Vec<TraceStream>,
    pub surveyed_rows: TraceRows,
    pub kind: StreamKind,
    pub meta: Meta,
    /// The expert that differs most from the others.
    pub specialist: Option<String>,
    /// Signs of a miswritten recording that are too weak to refuse it.
    pub warnings: Vec<String>,
}

impl Trace {
    /// Opens one trace, which is `res_v3` unless a layout file is given.
    pub fn open(path: &Path, layout: Option<&Path>) -> Result<Self> {
        let layout = layout.map(Into::into);
        Self::open_all(&TraceFiles { traces: vec![path.into()], layout, ..TraceFiles::default() })
    }

    /// Opens at least one trace. It refuses those that are surely miswritten, and warns of other doubts.
    pub fn open_all(files: &TraceFiles) -> Result<Self> {
        Self::open_unexamined(files, None)?.examined()
    }

    /// What the layout alone says of some traces.
    pub(crate) fn without_streams(files: &TraceFiles) -> Result<Self> {
        let layout = files.read_layout()?;
        Ok(Self {
            paths: files.traces.clone(),
            kind: files.kind(&layout),
            layout,
            streams: Vec::new(),
            surveyed_rows: TraceRows::default(),
            meta: Meta::default(),
            specialist: None,
            warnings: Vec::new(),
        })
    }

    /// Opens traces without the health checks. `piped` takes the place of the first file.
    pub(crate) fn open_unexamined(files: &TraceFiles, piped: Option<Origin>) -> Result<Self> {
        let mut trace = Self::without_streams(files)?;
        let is_unfinished = piped.as_ref().is_some_and(|origin| origin.is_unfinished);
        for (at, path) in files.traces.iter().enumerate() {
            let second = files.seconds.get(at).cloned();
            let file = Origin { path: path.clone(), piped: None, is_unfinished: false, second };
            trace.add(piped.clone().unwrap_or(file), files)?;
        }
        if files.texts.len() > trace.streams.len() && !is_unfinished {
            return Err(files.wrong_text_count());
        }
        Ok(trace)
    }

    fn add(&mut self, origin: Origin, files: &TraceFiles) -> Result<()> {
        let path = &origin.path;
        let ranges = origin.split(&self.layout)?;
        check_stream_count(self.streams.len() + ranges.len()).at(path)?;
        let is_first = self.streams.is_empty();
        for (number, records) in ranges.iter().enumerate() {
            let text = files.start_stream(&self.layout, self.streams.len(), records.start).at(path)?.map(Into::into);
            let name = stream_name(path, (ranges.len() > 1).then_some(number));
            self.streams.push(TraceStream::new(&self.layout, name, origin.clone(), records.clone(), text)?);
        }
        let last = self.streams.last_mut().expect("a file has a stream");
        let has_rows = last.rows > 0 || origin.is_unfinished;
        ensure_at!(has_rows, path, "has fewer than the 8 records of one byte; check the path and header_bytes");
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

    /// Fits the side columns' ranges to a sample of the rows, and runs the health checks on that sample.
    pub(crate) fn examine(&mut self) -> Report {
        self.examine_survey(&survey::sample(self))
    }

    pub(crate) fn examine_survey(&mut self, survey: &Survey) -> Report {
        survey::fit_sides(&mut self.layout.columns, &survey.rows.values);
        let sample = Sample::of_rows(&self.layout, &survey.rows.values, &survey.rows.final_p, &survey.rows.labels);
        let mut report = self.examine_sample(&sample);
        report.0.extend(alignment::diagnose(&self.layout, survey));
        report
    }

    /// Chooses the specialist, and runs the health checks.
    pub(crate) fn examine_sample(&mut self, sample: &Sample) -> Report {
        self.specialist = if self.layout.is_res_v3() { self.columns().last_expert() } else { sample.specialist() };
        Report::new(sample)
    }

    pub(crate) fn examined(mut self) -> Result<Self> {
        self.warnings = self.examine().refuse_or_warn(&self.name())?;
        Ok(self)
    }

    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    /// The name of all the traces together, for messages.
    pub fn name(&self) -> PathBuf {
        let others = self.paths.len() - 1;
        if others == 0 { self.path().into() } else { format!("{} and {others} more", self.path().display()).into() }
    }

    /// The name of the recorded compressor.
    pub fn baseline(&self) -> &str {
        self.layout.source.as_deref().unwrap_or("cmix")
    }

    pub fn columns(&self) -> &Columns {
        &self.layout.columns
    }

    /// How a model reads these rows, or why it cannot.
    pub fn bind(&self, spec: &Spec) -> Result<Binding> {
        Binding::new(spec, self.columns(), self.kind).at(self.path())
    }

    pub fn rows(&self) -> u64 {
        self.streams.iter().map(|stream| stream.rows).sum()
    }

    /// The bytes of all streams. Without the text, eight rows stand for a byte.
    pub fn bytes(&self) -> u64 {
        self.streams.iter().map(TraceStream::bytes).sum()
    }

    /// The cost in bits of all streams: from their `.bytes` files if they have them, else from every record.
    pub fn total_bits(&self, progress: &dyn Progress) -> Result<f64> {
        const PIECE_BYTES: u64 = 1 << 16;
        progress.start("whole-corpus cost", self.bytes(), "bytes");
        let starts = |stream: &TraceStream| (0..stream.bytes()).step_by(PIECE_BYTES as usize);
        let pieces = self.streams.iter().flat_map(|stream| starts(stream).map(move |start| (stream, start)));
        let piece_bits = |(stream, start): (&TraceStream, u64)| -> Result<f64> {
            let bytes = start..stream.bytes().min(start + PIECE_BYTES);
            progress.advance(bytes.end - bytes.start);
            if let Some(costs) = &stream.byte_costs {
                return Ok(costs.read(bytes)?.1);
            }
            let mut bits = 0.0;
            // A `res_v3` record's columns are never invalid, so they need not be decoded.
            stream.read(&self.layout, 8 * bytes.start..8 * bytes.end, !self.layout.is_res_v3(), |rows| {
                bits += rows.bits();
                Ok(())
            })?;
            Ok(bits)
        };
        let bits: Vec<Result<f64>> = pieces.collect::<Vec<_>>().into_par_iter().map(piece_bits).collect();
        bits.into_iter().sum()
    }
}
