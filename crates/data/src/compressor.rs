//! Running the user's own compressor, to record from it with no trace on the disk, and to prove what it records.

mod child;
mod command;
mod outlet;
mod proof;
mod total;
mod usage;

use std::io::{self, BufReader, Read};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use mixtrain_support::files::resolved;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result, ensure, ensure_at, first_few};

pub use self::child::Child;
pub use self::command::{CommandLine, Placeholder};
use self::proof::TrialFile;
pub use self::total::Total;
use crate::health::{Report, Severity};
use crate::layout::{FINAL_P, Layout};
use crate::manifest::check_stream_count;
use crate::trace::sidecar::Meta;
use crate::trace::{InOrder, Input, Reader, Survey, Trace, TraceFiles};

/// What a job may take beside its compressor, for its buffers and its mixers.
const OWN_BYTES_PER_JOB: u64 = 256 << 20;

/// How to run the user's compressor.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct CompressorOptions {
    /// Run this on each input, which is then a file to compress and no trace. {input} is that file, {output} a temporary
    /// archive, and {trace} and {second} are pipes that mixtrain reads. No shell runs it.
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND"))]
    pub compressor: Option<String>,
    /// Compress so many files at once; by default one for each core, as far as memory allows.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", requires = "compressor"))]
    pub jobs: Option<NonZeroUsize>,
    /// Do not first prove, on twins of a few KB, that no recorded value knows its own bit.
    #[cfg_attr(feature = "clap", arg(long, requires = "compressor"))]
    pub no_proof: bool,
    /// Give up on a compressor that writes no trace for so long; by default an hour, or 20 seconds if it does nothing.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SECONDS", requires = "compressor"))]
    pub timeout: Option<NonZeroU64>,
}

/// A compressor, and the files to record it on.
pub struct Recorder<'a> {
    pub command: CommandLine,
    pub options: &'a CompressorOptions,
    /// Its `traces` are the compressor's inputs.
    pub files: TraceFiles,
    /// What is known of the traces. It has no streams.
    pub trace: Trace,
    /// The size of each input.
    pub sizes: Vec<u64>,
    /// A folder in which each input's archive stays, under the input's number.
    pub archives: Option<&'a Path>,
    progress: &'a dyn Progress,
    /// The memory that was available at the start, and the most that a finished run has taken. Each is 0 if unknown.
    available_bytes: u64,
    peak_bytes: AtomicU64,
}

/// The size of an input, which must be a file that has something to compress.
fn input_size(input: &Path) -> Result<u64> {
    let file = input.metadata().at(input)?;
    ensure_at!(file.is_file(), input, "is not a file; with `compressor`, name the files to compress");
    ensure_at!(file.len() > 0, input, "is empty; leave it out");
    Ok(file.len())
}

impl<'a> Recorder<'a> {
    /// Makes every check that needs no run. The `traces` of `files` are the compressor's inputs.
    pub fn new(files: &TraceFiles, options: &'a CompressorOptions, progress: &'a dyn Progress) -> Result<Self> {
        let line = options.compressor.as_deref().ok_or_else(|| Error::invalid("give the `compressor` to run"))?;
        let command = CommandLine::new("compressor", line, &[Placeholder::Input, Placeholder::Trace])?;
        let inputs = &files.traces;
        ensure!(!inputs.is_empty(), "name a file to compress");
        check_stream_count(inputs.len())?;
        let sizes = inputs.iter().map(|input| input_size(input)).collect::<Result<_>>()?;
        let mut seen = std::collections::HashSet::new();
        for input in inputs {
            ensure_at!(seen.insert(resolved(input)), input, "is named twice; name each file once");
        }
        ensure!(files.seconds.is_empty(), "with `compressor`, write {{second}} in its command in place of `second`");
        ensure!([0, inputs.len()].contains(&files.texts.len()), "give `text` once for each input, in order");
        let has_second = Layout::read(files.layout.as_deref())?.second.is_some();
        ensure!(
            has_second == command.has(Placeholder::Second),
            "`compressor` needs {{second}} if the layout has a [second] table, and may not have it otherwise"
        );
        let files =
            TraceFiles { seconds: vec![PathBuf::new(); if has_second { inputs.len() } else { 0 }], ..files.clone() };
        Ok(Self {
            trace: Trace::without_streams(&files)?,
            available_bytes: usage::available_bytes().unwrap_or(0),
            peak_bytes: AtomicU64::new(0),
            archives: None,
            command,
            options,
            files,
            sizes,
            progress,
        })
    }

    /// The slots of a `res_v3` trace are in the `.meta` file beside it, which is written last. So a short run finds them.
    pub fn find_slots(&mut self) -> Result<()> {
        if self.trace.layout.is_res_v3() {
            let file = TrialFile::first(self)?;
            let child = self.start(&file.path, None)?;
            child.finish().map_err(|error| file.blamed(error))?;
            self.trace.meta = Meta::read(&child.path(Placeholder::Trace), child.received(Placeholder::Trace))?;
            self.trace.layout = self.trace.meta.layout();
        }
        Ok(())
    }

    /// Fails unless twins show that no recorded value knows its own bit, or the user wants no proof.
    pub fn prove(&mut self) -> Result<()> {
        if !self.options.no_proof {
            proof::prove(self)?;
            self.trace.layout.proved = true;
        }
        Ok(())
    }

    fn start(&self, input: &Path, archive: Option<&Path>) -> Result<Child<'a>> {
        Child::start(&self.command, input, archive, self.options.timeout, self.progress)
    }

    /// Gives `read` the rows that `child` writes. `trace` has their layout, and `files` that one input.
    fn read_from<T>(
        child: &Child,
        trace: &Trace,
        files: &TraceFiles,
        read: impl FnOnce(&mut InOrder) -> Result<T>,
    ) -> Result<T> {
        let input = &files.traces[0];
        let open = |outlet: Placeholder, header_bytes: u64| -> Result<Input> {
            let mut pipe = BufReader::with_capacity(1 << 18, child.reader(outlet));
            io::copy(&mut pipe.by_ref().take(header_bytes), &mut io::sink()).at(input)?;
            Ok(Box::new(pipe))
        };
        let layout = &trace.layout;
        let outcome = open(Placeholder::Trace, layout.header_bytes).and_then(|records| {
            let second = layout.second.map(|second| open(Placeholder::Second, second.header_bytes)).transpose()?;
            let reader = Reader::new(layout, input, records, second.map(|pipe| (input.as_path(), pipe)), 0);
            read(&mut InOrder::new(reader, layout, files))
        });
        // A crash or a hang also spoils the trace, and is the real cause.
        outcome.map_err(|fault| child.failure().unwrap_or(fault))
    }

    /// Waits for the end of a run, and checks that it has left whole records.
    fn finish(&self, child: &Child, input: &Path) -> Result<()> {
        child.finish()?;
        let Layout { header_bytes, record_bytes, second, .. } = self.trace.layout;
        let bytes = child.received(Placeholder::Trace).saturating_sub(header_bytes);
        let records = bytes / record_bytes as u64;
        if records < 8 {
            return Err(child.error("wrote no trace, or less than a byte's; check where it takes {trace}"));
        }
        ensure_at!(
            bytes.is_multiple_of(record_bytes as u64),
            input,
            "its trace has {bytes} bytes after the header, which are no whole number of records of {record_bytes}; \
             correct the layout, or close the trace before the compressor ends"
        );
        let written = child.received(Placeholder::Second);
        let needed = second.map_or(0, |second| second.file_bytes(records));
        ensure_at!(
            written == needed,
            input,
            "its second file has {written} bytes, where the layout's [second] makes {needed}"
        );
        Ok(())
    }

    /// Runs the compressor on the input with this number, and gives `read` its rows. Any that it leaves are read too.
    pub fn record<T>(&self, number: usize, read: impl FnOnce(&mut InOrder) -> Result<T>) -> Result<(T, Total)> {
        let files = self.files.only(number);
        let input = &files.traces[0];
        let child = self.start(input, self.archives.map(|folder| folder.join(number.to_string())).as_deref())?;
        let (found, bits) = Self::read_from(&child, &self.trace, &files, |streams| {
            let found = read(streams)?;
            streams.skip_rest().map(|()| (found, streams.bits))
        })?;
        self.finish(&child, input)?;
        self.peak_bytes.fetch_max(child.peak_bytes(), Ordering::Relaxed);
        Ok((found, Total::new(input, child.archive_bytes(), bits, &self.trace.layout)))
    }

    /// How many runs may go on at once. By default that is one, until a whole input has shown a run's memory.
    fn jobs(&self) -> usize {
        let fitting = || match self.peak_bytes.load(Ordering::Relaxed) {
            0 => 1,
            peak => (self.available_bytes / (peak + OWN_BYTES_PER_JOB)).max(1) as usize,
        };
        self.options.jobs.map_or_else(|| fitting().min(rayon::current_num_threads()), NonZeroUsize::get)
    }

    /// Calls `work` with each of these inputs' numbers, several at once. A failure does not stop the others.
    pub fn share_out<T: Send>(&self, numbers: &[usize], work: impl Fn(usize) -> Result<T> + Sync) -> Vec<Result<T>> {
        self.progress.start("recording", numbers.iter().map(|&number| self.sizes[number]).sum(), "bytes");
        let stopped = |&number: &usize| Err(Error::interruption(&self.files.traces[number], "recording"));
        let found = Mutex::new(numbers.iter().map(stopped).collect::<Vec<_>>());
        // The largest input goes first, since it may take the most memory.
        let mut order = Vec::from_iter(numbers.iter().copied().enumerate());
        order.sort_by_key(|&(_, number)| std::cmp::Reverse(self.sizes[number]));
        let next = AtomicUsize::new(0);
        let serve = |job: usize| {
            while next.load(Ordering::Relaxed) < numbers.len() && !self.progress.interrupted() {
                if job >= self.jobs() {
                    std::thread::sleep(Duration::from_millis(10));
                    continue;
                }
                let turn = next.fetch_add(1, Ordering::Relaxed);
                let Some(&(at, number)) = order.get(turn) else { break };
                let outcome = work(number);
                let verb = if outcome.is_ok() { "recorded" } else { "could not record" };
                tracing::info!("{verb} {} ({} of {})", self.files.traces[number].display(), turn + 1, numbers.len());
                found.lock().expect("no holder panics")[at] = outcome;
            }
        };
        let most_jobs = self.options.jobs.map_or_else(rayon::current_num_threads, NonZeroUsize::get).min(numbers.len());
        std::thread::scope(|scope| (0..most_jobs).for_each(|job| drop(scope.spawn(move || serve(job)))));
        found.into_inner().expect("no holder panics")
    }

    /// Records every input for `read`, which gets its number too. The survey is of all their rows.
    pub fn record_all<T: Send>(
        &self,
        read: impl Fn(usize, &mut InOrder) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, Vec<Total>, Survey)> {
        let all_rows = 8 * self.sizes.iter().sum::<u64>();
        let surveyed = |number: usize, streams: &mut InOrder| {
            streams.start_survey(8 * self.sizes[..number].iter().sum::<u64>(), all_rows);
            let found = read(number, streams)?;
            streams.skip_rest().map(|()| (found, streams.take_survey()))
        };
        let numbers = Vec::from_iter(0..self.sizes.len());
        let outcomes = self.share_out(&numbers, |number| self.record(number, |streams| surveyed(number, streams)));
        failure_among(&outcomes).map_or(Ok(()), Err)?;
        let (mut found, mut totals, mut survey) = <(Vec<T>, Vec<Total>, Survey)>::default();
        for ((own, own_survey), total) in outcomes.into_iter().flatten() {
            found.push(own);
            totals.push(total);
            survey.append(&own_survey);
        }
        Ok((found, totals, survey))
    }

    /// Takes in the archives' sizes. If all are the traces' costs they vouch for `final_p`, and otherwise it reports that.
    pub(crate) fn check_totals(&mut self, totals: &[Total]) -> Report {
        if !totals.is_empty() && totals.iter().all(|total| total.confirms_final_p) {
            self.trace.layout.vouched.insert(FINAL_P.into());
        }
        let problems: Vec<&str> = totals.iter().filter_map(|total| total.problem.as_deref()).collect();
        let others =
            if problems.len() > 1 { format!(". So it is with {} more", problems.len() - 1) } else { String::new() };
        Report(Vec::from_iter(problems.first().map(|first| (Severity::Mistake, format!("{first}{others}")))))
    }

    /// Checks the totals, and runs the health checks on the survey, which the trace then keeps.
    pub(crate) fn examine(&mut self, totals: &[Total], survey: Survey) -> Report {
        let mut report = self.check_totals(totals);
        report.0.extend(self.trace.examine_survey(&survey).0);
        self.trace.surveyed_rows = survey.rows;
        report
    }

    /// What is known of the traces once they have been recorded, unless they are surely miswritten.
    pub fn into_examined(mut self, totals: &[Total], survey: Survey) -> Result<Trace> {
        self.trace.warnings = self.examine(totals, survey).refuse_or_warn(&self.trace.name())?;
        Ok(self.trace)
    }
}

/// One error for all the inputs that failed, if any did. An interruption hides the others.
pub(crate) fn failure_among<T>(outcomes: &[Result<T>]) -> Option<Error> {
    let errors: Vec<&Error> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    if let Some(&interruption) = errors.iter().find(|error| matches!(error, Error::Interrupted(_))) {
        return Some(interruption.clone());
    }
    let (&first, others) = errors.split_first()?;
    let name = |error: &&Error| {
        if let Error::File(fault) = error { fault.path().display().to_string() } else { error.to_string() }
    };
    let others = first_few(&others.iter().map(name).collect::<Vec<_>>(), 8);
    Some(first.clone().reworded(|cause| {
        if others.is_empty() { cause.into() } else { format!("{cause}\nIt also failed on {others}.") }
    }))
}
