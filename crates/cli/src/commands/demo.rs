//! `mixtrain demo`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::Error;

use super::compare::paragraphs;
use crate::args::{Common, DeviceArgs};
use crate::output::{Output, count};
use crate::{report, terminal};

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

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        terminal::catch_interrupts()?;
        let context = self.device.context(common);
        let demo = mixtrain::demo(
            self.file.as_deref(),
            &self.out,
            |found| report::page(found).map_err(Error::invalid),
            &context,
        )?;
        let mut paragraphs = paragraphs(&demo.comparison);
        paragraphs[0]
            .insert_str(0, &format!("Recorded {} bytes of {}.\n", count(demo.recorded_bytes), demo.file.display()));
        paragraphs.push(format!("Report: {}", demo.report));
        Ok(Output::new(&demo, paragraphs))
    }
}
