//! `mixtrain demo`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mixtrain::{Config, Scope, TrainOptions};
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;
use mixtrain_recorder::{SOURCE, record};
use mixtrain_support::At;
use mixtrain_support::files::{lock_folder, resolved};
use mixtrain_support::guard::Guard;
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::replace;
use mixtrain_support::stores::check_unclaimed;
use serde_json::json;

use super::compare::paragraphs;
use crate::args::{Common, DeviceArgs};
use crate::output::{Output, count, merged};
use crate::{report, terminal};

const MAX_BYTES: u64 = 512 << 10;
const MIN_BYTES: u64 = 1024;
const EPOCHS: &str = "4";
/// Marks a folder whose products the next demo may replace.
const MARK: &str = ".mixtrain-demo";
/// Holds the trace and the features. Its name is fixed, so that the next demo clears what a killed one left.
const SCRATCH: &str = ".mixtrain-scratch";

/// Record, pack, train, evaluate and compare, with nothing to download
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain demo book.txt --out demo")]
pub struct Args {
    /// The file to record, of which at most 512 KiB are taken [default: the middle of this program]
    file: Option<PathBuf>,
    /// The folder for the blocks, the run and the report; an earlier demo there is replaced
    #[arg(long, value_name = "DIR", default_value = "mixtrain-demo")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

/// Blocks that cover the stream after its first sixteenth, on which the compressor is still cold.
fn options(bytes: u64) -> Options {
    let (blocks, first_byte) = (30, bytes / 16);
    Options {
        blocks: Some(blocks),
        block_bytes: Some((bytes - first_byte) / blocks as u64),
        first_byte: Some(first_byte),
        ..Options::default()
    }
}

impl Args {
    /// Records and packs `file`. An earlier demo goes only once the recording has worked.
    fn make_blocks(
        &self,
        file: &Path,
        scratch: &Path,
        [blocks, run]: [&Path; 2],
        progress: &dyn Progress,
    ) -> Result<u64> {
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
        for folder in [blocks, run].into_iter().filter(|folder| folder.exists()) {
            fs::remove_dir_all(folder).at(folder)?;
        }
        replace(&self.out.join(MARK), "")?;
        pack(&Trace::open(&trace, None)?, blocks, &options(bytes), progress)?;
        fs::remove_file(&trace).at(&trace)?;
        Ok(bytes)
    }

    pub fn run(&self, common: &Common) -> Result<Output> {
        let file = self.file.clone().map_or_else(std::env::current_exe, Ok)?;
        file.metadata().at(&file)?;
        let products @ [blocks, run, page] = &["data", "run", "report.html"].map(|name| self.out.join(name));
        if let Some(path) = products.iter().find(|path| path.exists()).filter(|_| !self.out.join(MARK).exists()) {
            anyhow::bail!("{}: exists, and is not an earlier demo's; choose another --out", path.display());
        }
        if [blocks, run].iter().any(|folder| resolved(&file).starts_with(resolved(folder))) {
            anyhow::bail!(
                "{}: is part of the earlier demo, which this one replaces; choose another --out",
                file.display()
            );
        }
        check_unclaimed(&self.out)?;
        Guard::new([&file]).admit(page, &report::PAGE)?;
        let (mut context, _lock) = (self.device.context(common), lock_folder(&self.out)?);
        terminal::catch_interrupts()?;
        fs::remove_dir_all(self.out.join(SCRATCH)).ok();
        let scratch = tempfile::Builder::new().prefix(SCRATCH).rand_bytes(0).tempdir_in(&self.out).at(&self.out)?;
        let bytes = self.make_blocks(&file, scratch.path(), [blocks, run], &context.reporter())?;

        // A small file gets small batches, so that an epoch still has a few hundred steps.
        let config = Config::shipped("replace")?.data([blocks]).set("train.epochs", EPOCHS)?;
        let config = config.set("train.batch_rows", &(bytes / 32).min(8192).to_string())?;
        context.cache_dir.get_or_insert(scratch.path().into());
        mixtrain::train(&config, &TrainOptions::new(run), &context)?;
        let comparison = mixtrain::compare(&[run], &Scope::default(), &context)?;
        replace(page, report::page(&comparison)?)?;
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
