//! `mixtrain demo`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mixtrain_data::files::{lock_folder, replace};
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;
use mixtrain_data::{At, DataSet};
use mixtrain_recorder::{SOURCE, record};
use mixtrain_train::cache::Cache;
use mixtrain_train::config::Config;
use mixtrain_train::{Job, train};
use serde_json::json;

use crate::args::{BlockArgs, DeviceArgs, SplitName};
use crate::comparison::{Comparison, Contender};
use crate::context::Context;
use crate::output::{Output, count, merged};
use crate::report;
use crate::scoring::{Engine, Selection};
use crate::settings::shipped;
use crate::terminal::{self, Terminal};

const MAX_BYTES: u64 = 512 << 10;
const MIN_BYTES: u64 = 1024;
const EPOCHS: usize = 4;
/// Marks a folder whose products the next demo may replace.
const MARK: &str = ".mixtrain-demo";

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
fn layout(bytes: u64) -> Options {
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
    fn make_blocks(&self, file: &Path, scratch: &Path, [blocks, run]: [&Path; 2]) -> Result<u64> {
        tracing::info!(
            "recording {} with the {SOURCE}; a trace is 448 times its input, so the demo takes at most 512 KiB",
            file.display()
        );
        let trace = scratch.join("demo.res");
        // A program opens with tables of addresses, on which the gain would be far from typical.
        let start = if self.file.is_some() { 0 } else { file.metadata().at(file)?.len() / 2 };
        let bytes = record(file, start..start + MAX_BYTES, &trace, &Terminal)?.bytes;
        ensure!(
            bytes >= MIN_BYTES,
            "{}: has {bytes} bytes, too few to learn from; give at least {MIN_BYTES}",
            file.display()
        );
        for folder in [blocks, run].into_iter().filter(|folder| folder.exists()) {
            fs::remove_dir_all(folder).at(folder)?;
        }
        replace(&self.out.join(MARK), "")?;
        pack(&Trace::open(&trace)?, blocks, &layout(bytes), &Terminal)?;
        fs::remove_file(&trace).at(&trace)?;
        Ok(bytes)
    }

    pub fn run(&self, context: &Context) -> Result<Output> {
        let file = self.file.clone().map_or_else(std::env::current_exe, Ok)?;
        file.metadata().at(&file)?;
        let products @ [blocks, run, page] = &["data", "run", "report.html"].map(|name| self.out.join(name));
        if let Some(path) = products.iter().find(|path| path.exists()).filter(|_| !self.out.join(MARK).exists()) {
            anyhow::bail!("{}: exists, and is not an earlier demo's; choose another --out", path.display());
        }
        let (device, _lock) = (context.device(&self.device)?, lock_folder(&self.out)?);
        terminal::catch_interrupts()?;
        let scratch = tempfile::tempdir_in(&self.out).at(&self.out)?;
        let bytes = self.make_blocks(&file, scratch.path(), [blocks, run])?;

        let mut config: Config = toml::from_str(shipped("replace"))?;
        config.train.epochs = EPOCHS;
        // A small file gets small batches, so that an epoch still has a few hundred steps.
        config.train.batch_rows = config.train.batch_rows.min(bytes as usize / 32);
        let cache =
            Cache { folder: context.cache_dir.clone().unwrap_or(scratch.path().into()), limit: context.cache_limit };
        let (data, started) = (&DataSet::open(blocks)?, context.started);
        train(Job {
            config: &config,
            data,
            out: run,
            resume: false,
            init: None,
            device: &device,
            cache: &cache,
            progress: &Terminal,
            started,
        })?;

        let (contenders, split) = ([Contender::open(run)?], SplitName::Test);
        let selection = Selection::open(&BlockArgs { data: Some(blocks.clone()), split }, &[], None)?;
        let comparison = Comparison::new(&contenders, &selection, &Engine::Fused(device, cache))?;
        replace(page, report::page(&comparison, split)?)?;
        let entry = comparison.contenders().next().expect("the run was compared");
        let mut paragraphs =
            vec![format!("Recorded {} bytes of {}.\n{}", count(bytes), file.display(), comparison.headline(split))];
        paragraphs.extend(comparison.paragraphs());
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
