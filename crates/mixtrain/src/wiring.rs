//! Checking a compressor that has a model wired in: its archives have the sizes that `eval` gives, and they decode.

use std::num::NonZeroU64;
use std::path::Path;

use mixtrain_data::compressor::Placeholder::{Input, Output, Trace};
use mixtrain_data::compressor::{Child, CommandLine, CompressorOptions, Recorder, Total};
use mixtrain_score::stream::StreamScore;
use mixtrain_support::{At, Content, Error, Result, ensure};
use serde::Serialize;

use crate::context::Context;
use crate::scope::Scope;
use crate::scoring::score_recorded;
use crate::trained::Trained;

/// Two arithmetic coders differ by a few bytes at their ends, and by up to this share in their rounding.
const END_BYTES: f64 = 4.0;
const ROUNDING_SHARE: f64 = 1e-4;

/// The commands of [`roundtrip_compressor`]. No shell runs them.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct WiringOptions {
    /// The compressor with the exported model in it, to run on each file of the data: from {input} to the archive {output}.
    /// Unless the stock compressor is given, it must still write its {trace}.
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND", requires = "decompressor"))]
    pub compressor: Option<String>,
    /// The command that restores the file {output} from the archive {input}.
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND", requires = "compressor"))]
    pub decompressor: Option<String>,
    /// The compressor without the model, as it was recorded. With it the header's size is known, and the check is exact.
    #[cfg_attr(feature = "clap", arg(long, value_name = "COMMAND", requires = "compressor"))]
    pub stock: Option<String>,
    /// Give up on a program that writes no trace for so long; by default an hour, or 20 seconds if it does nothing.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SECONDS", requires = "compressor"))]
    pub timeout: Option<NonZeroU64>,
}

/// One file's way through the compressor and back.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WiredFile {
    /// The file.
    pub name: String,
    /// The size of its archive with the model wired in.
    pub archive_bytes: u64,
    /// The size that `eval` gives it with the model, without a header.
    pub coded_bytes: u64,
    /// The same with the recorded compressor.
    pub cmix_coded_bytes: u64,
    /// Whether the archive has the model's size, plus a header.
    pub size_agrees: bool,
    /// Whether the file came back.
    pub identical: bool,
    /// What is wrong, with its likely causes.
    pub problems: Vec<String>,
}

/// What [`roundtrip_compressor`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wiring {
    /// Whether every file came back.
    pub identical: bool,
    /// Whether every archive has the size that `eval` gives, plus a header.
    pub size_agrees: bool,
    /// Each file's figures.
    pub files: Vec<WiredFile>,
}

/// The sizes that `eval` gives an input's streams together: with the model, with it frozen, and without it.
struct Expected {
    model: u64,
    frozen: Option<u64>,
    stock: u64,
}

impl Expected {
    /// A stream has its input's name, and where that has several, `#` and a number.
    fn of(input: &Path, streams: &[StreamScore]) -> Self {
        let name = input.display().to_string();
        let has_one = streams.iter().any(|stream| stream.name == name);
        let is_own = |stream: &&StreamScore| match has_one {
            true => stream.name == name,
            false => stream.name.rsplit_once('#').is_some_and(|(own, _)| own == name),
        };
        let own = streams.iter().filter(is_own);
        Self {
            model: own.clone().map(|stream| stream.coded_bytes).sum(),
            frozen: own.clone().map(|stream| stream.frozen_coded_bytes).sum(),
            stock: own.map(|stream| stream.cmix_coded_bytes).sum(),
        }
    }

    /// Why an archive of this size is not the model's, if it is not. `stock_archive` is the stock compressor's size.
    fn problem(&self, input: &Path, archive: u64, stock_archive: Option<u64>) -> Option<String> {
        let slack = END_BYTES + ROUNDING_SHARE * archive as f64;
        let headers = match stock_archive {
            Some(stock_archive) => [stock_archive as f64 - self.stock as f64; 2],
            None => [0.0, Total::most_header_bytes(input)],
        };
        let fits = |coded: u64| (headers[0] - slack..=headers[1] + slack).contains(&(archive as f64 - coded as f64));
        if fits(self.model) {
            if fits(self.stock) {
                let cure = if stock_archive.is_some() { "a longer file" } else { "a longer file, or `stock`" };
                tracing::warn!("{}: its archive could as well be the stock compressor's; give {cure}", input.display());
            }
            return None;
        }
        let causes = if fits(self.stock) {
            "That is the stock size, so the coder does not get what mixtrain_predict returns"
        } else if self.frozen.is_some_and(fits) {
            "That is the size of the frozen model, so the C was exported with other settings"
        } else {
            "Likely causes: the columns are not in the order of MIXTRAIN_COLUMN_NAMES, or not in the layout's units; a call \
             of mixtrain_init, mixtrain_update or mixtrain_skip is missing; the compressor's own update gets the model's \
             probability; the C is from another export, such as one of another precision"
        };
        let header = stock_archive.map_or("a header".into(), |_| format!("a header of {}", headers[0]));
        Some(format!("the archive has {archive} bytes, where eval gives {} and {header}. {causes}", self.model))
    }
}

/// Compresses each file of the scope with a compressor that has `model` wired in, and restores it.
pub fn roundtrip_compressor(
    model: impl AsRef<Path>,
    scope: &Scope,
    options: &WiringOptions,
    context: &Context,
) -> Result<Wiring> {
    let trained = Trained::open(model.as_ref(), &scope.set)?;
    let command = |option: &'static str, line: &Option<String>| {
        let line = line.as_deref().ok_or_else(|| Error::Invalid(format!("give the `{option}` to run")))?;
        CommandLine::new(option, line, &[Input, Output])
    };
    let wired = command("compressor", &options.compressor)?;
    let decompressor = command("decompressor", &options.decompressor)?;
    let traced = if options.stock.is_some() { command("stock", &options.stock)? } else { wired.clone() };
    ensure!(
        traced.has(Trace),
        "the expected size comes from a trace: give `stock` with {{trace}}, or `compressor` with it"
    );

    let folder = tempfile::TempDir::with_prefix("mixtrain-archives-").at(&std::env::temp_dir())?;
    let progress = context.reporter();
    let mut recording = CompressorOptions::default();
    recording.compressor = options.stock.clone().or(options.compressor.clone());
    recording.timeout = options.timeout;
    let mut recorder = Recorder::new(&scope.files(), &recording, &progress)?;
    recorder.command = traced;
    recorder.archives = Some(folder.path());
    recorder.find_slots()?;
    recorder.trace.bind(trained.model.spec())?;
    let (scores, totals, _) = score_recorded(&trained.model, &recorder, 0, &progress)?;

    let run = |command: &CommandLine, input: &Path, output: &Path| {
        std::fs::remove_file(output).ok();
        let child = Child::start(command, input, Some(output), options.timeout, &progress)?;
        child.finish()?;
        child.archive_bytes().ok_or_else(|| child.error("left no file at {output}"))
    };
    let check = |(number, (input, total)): (usize, (&std::path::PathBuf, &Total))| {
        let archive = folder.path().join(number.to_string());
        let restored = folder.path().join("restored");
        let recorded =
            total.archive_bytes.ok_or_else(|| Error::file(input, "the compressor left no file at {output}"))?;
        let stock_archive = options.stock.is_some().then_some(recorded);
        let archive_bytes = if options.stock.is_some() { run(&wired, input, &archive)? } else { recorded };
        let expected = Expected::of(input, &scores.streams);
        let of_size = expected.problem(input, archive_bytes, stock_archive);
        let of_content = match run(&decompressor, &archive, &restored) {
            Ok(_) if *Content::open(&restored)? == *Content::open(input)? => None,
            Ok(_) => Some("it does not come back. The decoder must make the very calls that the encoder makes, on the same values".into()),
            Err(Error::File(fault)) => Some(format!("it does not come back from {fault}")),
            Err(other) => return Err(other),
        };
        Ok(WiredFile {
            name: input.display().to_string(),
            archive_bytes,
            coded_bytes: expected.model,
            cmix_coded_bytes: expected.stock,
            size_agrees: of_size.is_none(),
            identical: of_content.is_none(),
            problems: of_size.into_iter().chain(of_content).collect(),
        })
    };
    let files = recorder.files.traces.iter().zip(&totals).enumerate().map(check).collect::<Result<Vec<_>>>()?;
    Ok(Wiring {
        identical: files.iter().all(|file| file.identical),
        size_agrees: files.iter().all(|file| file.size_agrees),
        files,
    })
}
