//! The proof that no recorded value knows its own bit, from [twins](crate::twin) that mixtrain makes and records itself.
//!
//! A twin is a few KB of an input with one bit flipped, or one letter made an accented one. That bit is well predicted, so that the twin's update there is
//! large, and a value that is read after the update moves. Every run has the same path, length and time.

mod targets;

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use mixtrain_support::files::open_at;
use mixtrain_support::{At, Error, Result, bail_at, first_few};
use tempfile::TempDir;

use self::targets::Targets;
use super::Recorder;
use crate::layout::{Coverage, FINAL_P};
use crate::trace::{InOrder, Trace, TraceFiles, TraceRows};
use crate::twin::{Comparison, Difference, Parting, SKIP};

/// The most bytes that are cut from an input, and the most memory that their rows may take.
const MOST_BYTES: usize = 4096;
const ROW_MEMORY: usize = 48 << 20;
/// So many places in the inputs are tried, in case the first have no coded rows.
const MOST_CUTS: usize = 6;
/// The proof is given up after so many twins for each target, or once the compressor has failed on so many.
const TWINS_PER_TARGET: usize = 16;
const MOST_FAILURES: usize = 4;

/// A temporary file that has an input's name, and starts as a few KB of it.
pub struct TrialFile<'a> {
    pub path: PathBuf,
    input: &'a Path,
    bytes: Vec<u8>,
    modified: SystemTime,
    _folder: TempDir,
}

impl<'a> TrialFile<'a> {
    /// Pieces of the largest inputs: first their starts, by which a compressor may know their kind, then their middles.
    fn all(recorder: &'a Recorder) -> impl Iterator<Item = Result<Self>> {
        let length = (ROW_MEMORY / (8 * size_of::<f32>() * recorder.trace.columns().len())).min(MOST_BYTES) as u64;
        let mut inputs: Vec<(u64, &Path)> =
            recorder.sizes.iter().copied().zip(recorder.files.traces.iter().map(PathBuf::as_path)).collect();
        inputs.sort_by_key(|&(size, _)| std::cmp::Reverse(size));
        let starts = move |(size, input): (u64, &'a Path)| {
            [Some(0), (size > 2 * length).then_some(size / 2)].into_iter().flatten().map(move |start| (input, start))
        };
        inputs.into_iter().flat_map(starts).take(MOST_CUTS).map(move |(input, start)| {
            let mut bytes = Vec::new();
            open_at(input, start).and_then(|file| file.take(length).read_to_end(&mut bytes)).at(input)?;
            let _folder = TempDir::with_prefix("mixtrain-twin-").at(&std::env::temp_dir())?;
            let path = _folder.path().join(input.file_name().unwrap_or_default());
            let file = Self { path, input, bytes, modified: SystemTime::now(), _folder };
            file.write(&file.bytes).map(|()| file)
        })
    }

    pub fn first(recorder: &'a Recorder) -> Result<Self> {
        Self::all(recorder).next().expect("there is an input")
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        let write = |mut file: File| file.write_all(bytes).and_then(|()| file.set_modified(self.modified));
        File::create(&self.path).and_then(write).at(&self.path)
    }

    /// The same error, with the user's file in place of the temporary one.
    pub fn blamed(&self, error: Error) -> Error {
        let Error::File(fault) = &error else { return error };
        let cause = fault.to_string().replacen(&format!("{}: ", self.path.display()), "", 1);
        Error::file(self.input, format!("on {} bytes of it, {cause}", self.bytes.len()))
    }
}

/// A piece of an input, and its rows.
struct Original<'a> {
    recorder: &'a Recorder<'a>,
    file: &'a TrialFile<'a>,
    /// The layout in which the proof reads the rows, and the files of a run.
    trace: Trace,
    files: TraceFiles,
    rows: TraceRows,
}

impl<'a> Original<'a> {
    /// With `is_own_text`, the file is taken as the text of a trace that has a position in each record.
    fn record(recorder: &'a Recorder, file: &'a TrialFile, is_own_text: bool) -> Result<Self> {
        let texts = Vec::from_iter(is_own_text.then(|| file.path.clone()));
        let files = TraceFiles { traces: vec![file.path.clone()], texts, ..recorder.files.only(0) };
        let mut trace = Trace::without_streams(&files)?;
        if trace.layout.is_res_v3() {
            trace.layout = recorder.trace.layout.clone();
        }
        let mut all = TraceRows::default();
        let child = recorder.start(&file.path, None)?;
        Recorder::read_from(&child, &trace, &files, |streams| {
            first_stream(streams, |rows| {
                all.append(rows);
                // A compressor that expands its input must not fill the memory.
                size_of_val(&all.values[..]) < ROW_MEMORY
            })
        })?;
        recorder.finish(&child, &file.path)?;
        Ok(Self { recorder, file, trace, files, rows: all })
    }

    /// Runs the compressor on `bytes`, until its bits part from the original's.
    fn compare(&self, bytes: &[u8]) -> Result<(Option<Parting>, Vec<Difference>)> {
        self.file.write(bytes)?;
        let mut comparison = Comparison::new(&self.trace);
        let mut parting = None;
        let child = self.recorder.start(&self.file.path, None)?;
        Recorder::read_from(&child, &self.trace, &self.files, |streams| {
            first_stream(streams, |rows| {
                parting = comparison.go_on(&self.rows, comparison.rows as usize, rows);
                parting.is_none() && (comparison.rows as usize) < self.rows.labels.len()
            })
        })?;
        // A trace that ends before it has parted may be a crash's.
        if parting.is_none() && (comparison.rows as usize) < self.rows.labels.len() {
            child.finish()?;
        }
        Ok((parting, comparison.differences()))
    }

    /// Fails unless a second run on the same file gives the same rows.
    fn check_deterministic(&self) -> Result<()> {
        let (parting, mut differences) = self.compare(&self.file.bytes).map_err(|error| self.file.blamed(error))?;
        differences.extend(parting.map(|parting| Difference { name: "the bit".into(), row: parting.row }));
        let Some(row) = differences.iter().map(|own| own.row).min() else { return Ok(()) };
        bail_at!(
            self.file.input,
            "the compressor is not deterministic: two runs on the same file differ in {}, from row {row} on. No decoder \
             could repeat that; look for memory that is not initialised, a clock, a random seed or threads",
            first_few(&differences.iter().map(|own| own.name.as_str()).collect::<Vec<_>>(), 6)
        )
    }

    /// Why a value may differ from row `difference.row` on, when the bits part in row `parting`.
    fn likely_cause(&self, difference: &Difference, parting: Option<u64>) -> &'static str {
        let layout = &self.trace.layout;
        let location = layout.columns.find(&difference.name).and_then(|column| layout.locations.get(column));
        let is_in_second = location.is_some_and(|location| location.is_in_second);
        match parting.map(|row| row - difference.row) {
            Some(early) if is_in_second && layout.second.is_some_and(|second| early < second.every_rows) => {
                "the second file seems to be one record late; write each of its records before the rows that it serves"
            }
            Some(0) if difference.name == SKIP => {
                "whether a row is skipped depends on the row's own bit, which no decoder knows; decide it from the prediction alone"
            }
            Some(0) => "it is read after the update, or a part of it, and knows its own bit; record it before",
            Some(1..8) => "it knows later bits of the byte that is being coded; record only the bits so far",
            _ => "it depends on later bytes of the file; record only what the decoder has by then",
        }
    }

    /// The error for values that differ before the bits do.
    fn leak(&self, differences: &[Difference], parting: Option<Parting>) -> Error {
        let row = parting.map(|parting| parting.row);
        let mut causes = std::collections::BTreeMap::<&str, Vec<&str>>::new();
        differences.iter().for_each(|own| causes.entry(self.likely_cause(own, row)).or_default().push(&own.name));
        let lines: String =
            causes.iter().map(|(cause, names)| format!("\n  {}: {cause}", first_few(names, 6))).collect();
        let until = row.map_or("in all their bits".into(), |row| format!("before row {row}"));
        let problem = format!(
            "the trace leaks, so any saving would be false. Two files that agree {until} differ up to there in:{lines}"
        );
        Error::file(self.file.input, problem)
    }

    /// Records twins until they have parted at all the `targets`. Returns how many it took.
    fn record_twins(&self, mut targets: Targets) -> Result<usize> {
        let mut failures = 0;
        let mut is_suspect = false;
        let mut twins = 0;
        let most_twins = TWINS_PER_TARGET * targets.left();
        while targets.left() > 0 && twins < most_twins {
            twins += 1;
            let (twin, flipped_place) = targets.next_twin(&self.file.bytes);
            let (parting, differences) = match self.compare(&twin) {
                Ok(found) => found,
                // A flipped bit may spoil a file for a compressor that parses it.
                Err(Error::File(_)) if failures < MOST_FAILURES => {
                    failures += 1;
                    continue;
                }
                Err(error) => return Err(self.file.blamed(error)),
            };
            // Without the text, the flipped bit may have no record, and honest values then differ before the recorded bits
            // do. Such a twin is known by its final_p, and passed over. In case final_p is equal by chance, it takes two
            // twins to show a leak there.
            let is_text = self.trace.kind.is_text();
            if !is_text && (parting.is_none() || differences.iter().any(|own| own.name == FINAL_P)) {
                continue;
            }
            if !differences.is_empty() && (is_text || std::mem::replace(&mut is_suspect, true)) {
                return Err(self.leak(&differences, parting));
            }
            let left = targets.left();
            parting.filter(|_| differences.is_empty()).inspect(|&parting| targets.reach(parting, flipped_place));
            self.recorder.progress.advance((left - targets.left()) as u64);
        }
        if targets.left() > 0 {
            bail_at!(
                self.file.input,
                "the proof failed: none of {twins} twins parted at {}. Either final_p is read after the update, or the \
                 compressor transforms this input too much; try a plain text, or do without the proof by `no_proof`",
                targets.describe_left()
            );
        }
        Ok(twins)
    }
}

/// Shows `visit` the rows of the first stream, for as long as it returns true.
fn first_stream(streams: &mut InOrder, mut visit: impl FnMut(&TraceRows) -> bool) -> Result<()> {
    let mut rows = TraceRows::default();
    let mut goes_on = streams.next_stream()?;
    while goes_on {
        goes_on = streams.read(u64::MAX, &mut rows)? && visit(&rows);
    }
    Ok(())
}

/// Fails if a recorded value differs between twins where it may not, or if they cannot show that none does.
pub fn prove(recorder: &Recorder) -> Result<()> {
    let layout = &recorder.trace.layout;
    let has_positions = layout.rows == Coverage::Coded && layout.position.is_some();
    for file in TrialFile::all(recorder) {
        let file = &file?;
        // With the text, a bit that has no record can be tested too. It is the file itself unless that is transformed.
        let with_text = has_positions.then(|| Original::record(recorder, file, true).ok()).flatten();
        let original = with_text
            .map_or_else(|| Original::record(recorder, file, false), Ok)
            .map_err(|error| file.blamed(error))?;
        let Some(targets) = Targets::new(&original.trace, &original.rows) else { continue };
        let began = Instant::now();
        original.check_deterministic()?;
        let seconds = began.elapsed().as_secs_f64();
        let twins = targets.fewest_twins();
        tracing::info!(
            "proving the trace on twins of {} bytes: {twins} more runs take about {:.0} s, or a few times that if the \
             compressor transforms its input or leaves bits out; `no_proof` skips this",
            file.bytes.len(),
            (twins as f64 * seconds).ceil()
        );
        recorder.progress.start("proving", targets.left() as u64, "places");
        let twins = original.record_twins(targets)?;
        tracing::info!("proved on {twins} twins: no recorded value knows its own bit");
        return Ok(());
    }
    let cure = "give a longer input, check the layout's skip, or do without the proof by `no_proof`";
    bail_at!(&recorder.trace.name(), "the proof found too few coded rows in the first and middle KB; {cure}")
}
