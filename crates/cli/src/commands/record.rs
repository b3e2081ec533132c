//! `mixtrain record`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_recorder::{SOURCE, record};
use serde_json::json;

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
        let recorded = record(&self.file, 0..u64::MAX, &self.out, &common.context().reporter())?;
        let bytes = recorded.bytes;
        let cost = recorded.bits_per_byte;
        let text = format!(
            "Wrote {}: the {SOURCE} took {cost:.6} bits per byte on {} bytes.",
            self.out.display(),
            count(bytes)
        );
        Ok(Output::new(json!({"baseline": SOURCE, "bytes": bytes, "rows": 8 * bytes, "bpb": cost}), [text]))
    }
}
