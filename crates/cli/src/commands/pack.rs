//! `mixtrain pack`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_data::Split;
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;

use crate::output::{Output, count};
use crate::terminal::Terminal;

/// Cut a trace into a block data set; every size defaults to one that fits the trace
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain pack enc.res --out blocks")]
pub struct Args {
    /// A res_v3 trace
    trace: PathBuf,
    /// The data set's folder; blocks there that verify are kept
    #[arg(long, value_name = "DATA")]
    out: PathBuf,
    /// How many blocks, spread evenly along the stream
    #[arg(long, value_name = "N")]
    blocks: Option<usize>,
    /// Bytes of the stream in a block
    #[arg(long, value_name = "N")]
    block_bytes: Option<u64>,
    /// Bytes of earlier text stored with each block
    #[arg(long, value_name = "N")]
    ctx_bytes: Option<u64>,
    /// Where the first block starts
    #[arg(long, value_name = "N")]
    first_byte: Option<u64>,
    /// Bytes at the start of each block that are seen but not scored
    #[arg(long, value_name = "N")]
    warmup_bytes: Option<u64>,
    /// A letter for each block: t train, v val, s test
    #[arg(long, value_name = "LETTERS")]
    splits: Option<String>,
    /// Do not read the whole trace for the corpus's cost; scores then have no projection
    #[arg(long)]
    skip_anchor: bool,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let Self { blocks, block_bytes, ctx_bytes, first_byte, warmup_bytes, skip_anchor, .. } = *self;
        let options = Options {
            blocks,
            block_bytes,
            ctx_bytes,
            first_byte,
            warmup_bytes,
            skip_anchor,
            splits: self.splits.clone(),
        };
        let packed = pack(&Trace::open(&self.trace)?, &self.out, &options, &Terminal)?;
        let splits = Split::ALL
            .map(|split| format!("{} {split}", packed.plan.splits.iter().filter(|&&own| own == split).count()));
        let text = format!(
            "Packed {} blocks of {} bytes ({}) into {}; skipped {} that were there already.",
            packed.blocks,
            count(packed.plan.block_bytes),
            splits.join(", "),
            self.out.display(),
            packed.skipped
        );
        Ok(Output::new(&packed, [text]))
    }
}
