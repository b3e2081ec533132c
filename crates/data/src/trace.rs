//! Traces: a record for each bit of a stream.

mod record;
mod rows;
pub mod sidecar;
mod survey;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use mixtrain_runtime::file::Stream;
use mixtrain_runtime::spec::Columns;
use mixtrain_support::files::sha256;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result};
use rayon::prelude::*;

pub use self::record::{RECORD_BYTES, Record};
pub use self::rows::Rows;
use self::sidecar::{ByteCosts, Meta};
use crate::health::{Report, Sample};
use crate::layout::Layout;

/// About this much of the file is read at a time.
const CHUNK_BYTES: usize = 2 << 20;

/// An open trace.
#[derive(Debug)]
pub struct Trace {
    path: PathBuf,
    /// Its layout, whose side columns have the ranges of this trace.
    pub layout: Layout,
    /// Whole bytes of the stream that it covers.
    pub bytes: u64,
    /// What its `.meta` file says.
    pub meta: Meta,
    /// Its `.bytes` file.
    pub byte_costs: Option<ByteCosts>,
    /// The expert that differs most from the others.
    pub specialist: Option<String>,
    /// What looks miswritten, without being sure enough to refuse.
    pub warnings: Vec<String>,
}

/// The whole bytes of stream in a file of `size` bytes.
fn stream_bytes(layout: &Layout, size: u64) -> std::result::Result<u64, String> {
    let (Layout { header_bytes, record_bytes, .. }, body) = (layout, size.saturating_sub(layout.header_bytes));
    let (records, over) = (body / *record_bytes as u64, body % *record_bytes as u64);
    match (layout.is_res_v3(), records / 8) {
        (true, 0) => Err("is not a res_v3 trace: a trace is a file with 448 bytes for each coded byte".into()),
        (false, _) if over > 0 => Err(format!(
            "its {size} bytes, less {header_bytes} header_bytes, are no whole number of records: {over} bytes are left \
             after {records} of {record_bytes} record_bytes; correct the layout, or cut off a torn end"
        )),
        (false, 0) => Err("has fewer than the 8 records of one byte; check the path and header_bytes".into()),
        (_, bytes) => Ok(bytes),
    }
}

impl Trace {
    /// Opens a trace, which is `res_v3` unless a layout file is given. It refuses one that is surely
    /// miswritten, and warns of other doubts and of a torn end.
    pub fn open(path: &Path, layout: Option<&Path>) -> Result<Self> {
        let (layout, metadata) =
            (Layout::read(layout)?.unwrap_or(Layout::res_v3(None, None)), path.metadata().at(path)?);
        let size = if metadata.is_file() { metadata.len() } else { 0 };
        let (bytes, meta, warnings) = (stream_bytes(&layout, size).at(path)?, Meta::default(), Vec::new());
        let mut trace = Self { path: path.into(), layout, bytes, meta, byte_costs: None, specialist: None, warnings };
        trace.stream(0..bytes.min(trace.chunk()), true, |_| Ok(()))?;
        if trace.layout.is_res_v3() {
            trace.meta = Meta::read(path, size)?;
            trace.byte_costs = ByteCosts::open(path, bytes)?;
            trace.layout = Layout::res_v3(trace.meta.source.clone(), trace.meta.slots.as_deref());
        }
        let torn = size - trace.layout.header_bytes - 8 * bytes * trace.layout.record_bytes as u64;
        if torn > 0 {
            let path = path.display();
            tracing::warn!("{path}: the last record or byte is torn; ignoring the final {torn} bytes of the file");
        }
        let sample = trace.sample();
        trace.specialist = if trace.layout.is_res_v3() { trace.columns().last_expert() } else { sample.specialist() };
        trace.warnings = Report::new(&sample).announce(path)?;
        Ok(trace)
    }

    /// Reads runs of rows from all over the trace, and fits the side columns to them.
    fn sample(&mut self) -> Sample {
        let mut all = Rows::default();
        for run in Sample::runs(self.bytes, 1, self.columns().len()) {
            // A stretch that cannot be read is refused by whatever needs it.
            let _ = self.stream(run, true, |rows| {
                for row in (0..rows.labels.len()).filter(|&row| rows.skipped[row] == 0) {
                    all.final_p.push(rows.final_p[row]);
                    all.labels.push(rows.labels[row]);
                    all.values.extend(&rows.values[row * self.columns().len()..][..self.columns().len()]);
                }
                Ok(())
            });
        }
        survey::fit_sides(&mut self.layout.columns, &all.values);
        let counts = all.values.iter().zip(self.columns().iter().cycle()).map(|(&value, column)| column.count(value));
        Sample { counts: counts.collect(), columns: self.columns().clone(), final_p: all.final_p, labels: all.labels }
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name of the recorded compressor.
    pub fn baseline(&self) -> &str {
        self.layout.source.as_deref().unwrap_or("cmix")
    }

    /// The columns that `pack` stores.
    pub fn columns(&self) -> &Columns {
        &self.layout.columns
    }

    /// Stream bytes that one read takes.
    fn chunk(&self) -> u64 {
        (CHUNK_BYTES / 8 / self.layout.record_bytes).clamp(1, 4096) as u64
    }

    /// Hands the rows of a stretch of the stream to `visit`, some whole bytes at a time.
    pub fn stream(
        &self,
        bytes: Range<u64>,
        with_values: bool,
        mut visit: impl FnMut(&Rows) -> Result<()>,
    ) -> Result<()> {
        let (mut file, byte) = (File::open(&self.path).at(&self.path)?, 8 * self.layout.record_bytes as u64);
        file.seek(SeekFrom::Start(self.layout.header_bytes + bytes.start * byte)).at(&self.path)?;
        let (mut records, mut rows) = (Vec::new(), Rows::default());
        for start in bytes.clone().step_by(self.chunk() as usize) {
            records.resize((byte * self.chunk().min(bytes.end - start)) as usize, 0);
            file.read_exact(&mut records).at(&self.path)?;
            rows.decode(&self.layout, &records, 8 * start, with_values)
                .map_err(|problem| Error::new(&self.path, problem))?;
            visit(&rows)?;
        }
        Ok(())
    }

    /// Names its text.
    pub fn identity(&self) -> Stream {
        let hash = |&length: &usize| {
            let mut text = Vec::new();
            let read = |rows: &Rows| {
                text.extend(rows.text());
                Ok(())
            };
            (length as u64 <= self.bytes).then(|| self.stream(0..length as u64, false, read).ok())??;
            Some(sha256(text)[..16].to_owned())
        };
        Stream { bytes: self.bytes, hashes: Stream::PREFIXES.iter().map_while(hash).collect() }
    }

    /// The whole stream's cost in bits per byte: from `.bytes` if it is there, else from every record.
    pub fn bits_per_byte(&self, progress: &dyn Progress) -> Result<f64> {
        const SHARE: u64 = 1 << 16;
        progress.start("whole-corpus cost", self.bytes, "bytes");
        let share_bits = |share: u64| -> Result<f64> {
            let bytes = share * SHARE..self.bytes.min((share + 1) * SHARE);
            progress.advance(bytes.end - bytes.start);
            if let Some(costs) = &self.byte_costs {
                return Ok(costs.read(bytes)?.1);
            }
            let mut bits = 0.0;
            // No value of `res_v3` can be at fault, so none needs reading.
            self.stream(bytes, !self.layout.is_res_v3(), |rows| {
                bits += rows.bits();
                Ok(())
            })?;
            Ok(bits)
        };
        let bits: Vec<Result<f64>> = (0..self.bytes.div_ceil(SHARE)).into_par_iter().map(share_bits).collect();
        Ok(bits.into_iter().sum::<Result<f64>>()? / self.bytes as f64)
    }
}
