//! The whole way from a file to a report, with nothing to download.

mod receipt;

use std::fs;
use std::path::{Path, PathBuf};

use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;
use mixtrain_recorder::{SOURCE, record};
use mixtrain_score::Interval;
use mixtrain_support::files::{lock_folder, resolved};
use mixtrain_support::replace::replace;
use mixtrain_support::stores::check_unclaimed;
use mixtrain_support::{At, Error, Result, ensure_at};
use serde::Serialize;

use self::receipt::Receipt;
use crate::compare::{Comparison, compare};
use crate::config::Config;
use crate::context::Context;
use crate::scope::Scope;
use crate::train::{TrainOptions, train};

const MAX_BYTES: u64 = 512 << 10;
const MIN_BYTES: u64 = 1024;
const BLOCKS: &str = "data";
const RUN: &str = "run";
const PAGE: &str = "report.html";
const PRODUCTS: [&str; 3] = [BLOCKS, RUN, PAGE];
/// Holds all that is unfinished. Its name is fixed, so that the next demo clears what a killed one left.
const SCRATCH: &str = ".mixtrain-scratch";

/// What [`demo`] made, and its model's score on `test`. Fields have the names of the JSON keys.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Demo {
    pub baseline: &'static str,
    pub baseline_bpb: f64,
    pub bpb: f64,
    pub saved_percent: f64,
    pub saved_percent_ci95: Interval,
    pub mode: Option<String>,
    pub recorded_bytes: u64,
    pub data: String,
    pub run: String,
    pub report: String,
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    pub comparison: Comparison,
}

/// Records `file` from the byte `start`, packs it in `scratch`, and returns how many bytes it took.
fn make_blocks(file: &Path, start: u64, scratch: &Path, context: &Context) -> Result<u64> {
    let name = file.display();
    tracing::info!(
        "recording {name} with the {SOURCE}; a trace is 448 times its input, so the demo takes at most 512 KiB"
    );
    let trace = scratch.join("demo.res");
    let progress = &context.reporter();
    let bytes = record(file, start..start + MAX_BYTES, &trace, progress)?.bytes;
    ensure_at!(bytes >= MIN_BYTES, file, "has {bytes} bytes, too few to learn from; give at least {MIN_BYTES}");
    // The blocks leave out the stream's first sixteenth, on which the compressor is still cold.
    let first_byte = bytes / 16;
    let block_bytes = Some((bytes - first_byte) / 30);
    let options = Options { blocks: Some(30), block_bytes, first_byte: Some(first_byte), ..Options::default() };
    pack(&Trace::open(&trace, None)?, &scratch.join(BLOCKS), &options, progress)?;
    fs::remove_file(&trace).at(&trace)?;
    Ok(bytes)
}

/// Records at most 512 KiB of `file`, or by default of the running program, and packs, trains and compares in `out`.
///
/// `render` makes the text of `report.html`. An earlier demo in `out` is replaced, if it is unchanged.
pub fn demo(
    file: Option<&Path>,
    out: &Path,
    render: impl FnOnce(&Comparison) -> Result<String>,
    context: &Context,
) -> Result<Demo> {
    let is_program = file.is_none();
    let file = file.map_or_else(std::env::current_exe, |file| Ok(file.into())).map_err(Error::invalid)?;
    let size = file.metadata().at(&file)?.len();
    let products = PRODUCTS.map(|name| out.join(name));
    Receipt::read(out).own_entries(&PRODUCTS)?;
    let is_product = products.iter().any(|product| resolved(&file).starts_with(resolved(product)));
    ensure_at!(!is_product, &file, "is part of the earlier demo, which this one replaces; choose another `out`");
    check_unclaimed(out)?;
    let _lock = lock_folder(out)?;
    fs::remove_dir_all(out.join(SCRATCH)).ok();
    let scratch = tempfile::Builder::new().prefix(SCRATCH).rand_bytes(0).tempdir_in(out).at(out)?;
    // A program opens with tables of addresses, on which the gain would be far from typical.
    let bytes = make_blocks(&file, if is_program { size / 2 } else { 0 }, scratch.path(), context)?;
    // An earlier demo is deleted only once the recording has worked.
    let mut receipt = Receipt::read(out);
    receipt.clear(&PRODUCTS)?;
    receipt.deliver(scratch.path(), BLOCKS)?;

    // A small file gets small batches, so that an epoch still has a few hundred steps.
    let config = Config::shipped("replace")?.data([out.join(BLOCKS)]).set("train.epochs", "4")?;
    let config = config.set("train.batch_rows", &(bytes / 32).min(8192).to_string())?;
    let mut context = context.clone();
    context.cache_dir.get_or_insert(scratch.path().into());
    train(&config, &TrainOptions::new(scratch.path().join(RUN)), &context).map_err(|error| match error {
        // The run's own message would offer `resume`, but its checkpoint is deleted with the scratch folder.
        Error::Interrupted(_) => Error::Interrupted("the demo was interrupted".into()),
        other => other,
    })?;
    receipt.deliver(scratch.path(), RUN)?;
    let comparison = compare(&[out.join(RUN)], &Scope::default(), &context)?;
    replace(&scratch.path().join(PAGE), render(&comparison)?)?;
    receipt.deliver(scratch.path(), PAGE)?;
    let entry = comparison.contenders().next().expect("the run was compared");
    let [data, run, report] = products.map(|path| path.to_string_lossy().into());
    Ok(Demo {
        baseline: SOURCE,
        baseline_bpb: entry.summary.cmix_bpb,
        bpb: entry.summary.bpb,
        saved_percent: entry.summary.saved_percent,
        saved_percent_ci95: entry.summary.saved_percent_ci95,
        mode: entry.mode.clone(),
        recorded_bytes: bytes,
        data,
        run,
        report,
        file,
        comparison,
    })
}
