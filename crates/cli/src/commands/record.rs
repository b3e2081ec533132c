//! `mixtrain record`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::Recorded;

use crate::args::Common;
use crate::output::{Output, count};
use crate::terminal;

/// Write a res_v3 trace of any file from the built-in compressor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain record book.txt --out book.res")]
pub struct Args {
    /// The file to compress
    file: PathBuf,
    /// The trace to write, which is 448 times as large
    #[arg(long, value_name = "TRACE")]
    out: PathBuf,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        terminal::catch_interrupts()?;
        let found @ Recorded { baseline, bytes, bpb, .. } = mixtrain::record(&self.file, &self.out, &common.context())?;
        let out = self.out.display();
        let text = format!("Wrote {out}: the {baseline} took {bpb:.6} bits per byte on {} bytes.", count(bytes));
        Ok(Output::new(found, [text]))
    }
}
