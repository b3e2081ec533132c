//! `mixtrain demo`.

mod receipt;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mixtrain::{Config, Scope, TrainOptions};
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;
use mixtrain_recorder::{SOURCE, record};
use mixtrain_support::At;
use mixtrain_support::files::{lock_folder, resolved};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::replace;
use mixtrain_support::stores::check_unclaimed;
use serde_json::json;

use self::receipt::Receipt;
use super::compare::paragraphs;
use crate::args::{Common, DeviceArgs};
use crate::output::{Output, count, merged};
use crate::{report, terminal};

const MAX_BYTES: u64 = 512 << 10;
const MIN_BYTES: u64 = 1024;
const EPOCHS: &str = "4";
const BLOCKS: &str = "data";
const RUN: &str = "run";
const PAGE: &str = "report.html";
const PRODUCTS: [&str; 3] = [BLOCKS, RUN, PAGE];
/// Holds all that is unfinished. Its name is fixed, so that the next demo clears what a killed one left.
const SCRATCH: &str = ".mixtrain-scratch";

/// Record, pack, train, evaluate and compare, with nothing to download
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain demo book.txt --out demo")]
pub struct Args {
    /// The file to record, of which at most 512 KiB are taken [default: the middle of this program]
    file: Option<PathBuf>,
    /// The folder for the blocks, the run and the report; an earlier demo there is replaced, if it is unchanged
    #[arg(long, value_name = "DIR", default_value = "mixtrain-demo")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

/// Blocks that cover the stream after its first sixteenth, on which the compressor is still cold.
fn options(bytes: u64) -> Options {
    let blocks = 30;
    let first_byte = bytes / 16;
    Options {
        blocks: Some(blocks),
        block_bytes: Some((bytes - first_byte) / blocks as u64),
        first_byte: Some(first_byte),
        ..Options::default()
    }
}

impl Args {
    /// Records `file`, and packs it in `scratch`.
    fn make_blocks(&self, file: &Path, scratch: &Path, progress: &dyn Progress) -> Result<u64> {
        tracing::info!(
            "recording {} with the {SOURCE}; a trace is 448 times its input, so the demo takes at most 512 KiB",
            file.display()
        );
        let trace = scratch.join("demo.res");
        // A program opens with tables of addresses, on which the gain would be far from typical.
        let start = if self.file.is_some() { 0 } else { file.metadata().at(file)?.len() / 2 };
        let bytes = record(file, start..start + MAX_BYTES, &trace, progress)?.bytes;
        ensure!(
            bytes >= MIN_BYTES,
            "{}: has {bytes} bytes, too few to learn from; give at least {MIN_BYTES}",
            file.display()
        );
        pack(&Trace::open(&trace, None)?, &scratch.join(BLOCKS), &options(bytes), progress)?;
        fs::remove_file(&trace).at(&trace)?;
        Ok(bytes)
    }

    pub fn run(&self, common: &Common) -> Result<Output> {
        let file = self.file.clone().map_or_else(std::env::current_exe, Ok)?;
        file.metadata().at(&file)?;
        let [blocks, run, page] = &PRODUCTS.map(|name| self.out.join(name));
        Receipt::read(&self.out).own_entries(&PRODUCTS)?;
        if [blocks, run, page].iter().any(|product| resolved(&file).starts_with(resolved(product))) {
            anyhow::bail!(
                "{}: is part of the earlier demo, which this one replaces; choose another --out",
                file.display()
            );
        }
        check_unclaimed(&self.out)?;
        let mut context = self.device.context(common);
        let _lock = lock_folder(&self.out)?;
        terminal::catch_interrupts()?;
        fs::remove_dir_all(self.out.join(SCRATCH)).ok();
        let scratch = tempfile::Builder::new().prefix(SCRATCH).rand_bytes(0).tempdir_in(&self.out).at(&self.out)?;
        let bytes = self.make_blocks(&file, scratch.path(), &context.reporter())?;
        // An earlier demo goes only once the recording has worked.
        let mut receipt = Receipt::read(&self.out);
        receipt.clear(&PRODUCTS)?;
        receipt.deliver(scratch.path(), BLOCKS)?;

        // A small file gets small batches, so that an epoch still has a few hundred steps.
        let config = Config::shipped("replace")?.data([blocks]).set("train.epochs", EPOCHS)?;
        let config = config.set("train.batch_rows", &(bytes / 32).min(8192).to_string())?;
        context.cache_dir.get_or_insert(scratch.path().into());
        let trained = mixtrain::train(&config, &TrainOptions::new(scratch.path().join(RUN)), &context);
        // The run's own error would offer --resume, but its checkpoint goes with the scratch folder.
        ensure!(!terminal::is_interrupted(), "the demo was interrupted");
        trained?;
        receipt.deliver(scratch.path(), RUN)?;
        let comparison = mixtrain::compare(&[run], &Scope::default(), &context)?;
        replace(&scratch.path().join(PAGE), report::page(&comparison)?)?;
        receipt.deliver(scratch.path(), PAGE)?;
        let entry = comparison.contenders().next().expect("the run was compared");
        let mut paragraphs = paragraphs(&comparison);
        paragraphs[0] = format!("Recorded {} bytes of {}.\n{}", count(bytes), file.display(), paragraphs[0]);
        paragraphs.push(format!("Report: {}", page.display()));
        let keys = json!({
            "baseline": SOURCE,
            "baseline_bpb": entry.summary.cmix_bpb,
            "bpb": entry.summary.bpb,
            "saved_percent": entry.summary.saved_percent,
            "saved_percent_ci95": entry.summary.saved_percent_ci95,
            "mode": entry.mode,
            "recorded_bytes": bytes,
        });
        let paths =
            json!({"data": blocks.to_string_lossy(), "run": run.to_string_lossy(), "report": page.to_string_lossy()});
        Ok(Output::new(merged(paths, keys), paragraphs))
    }
}
