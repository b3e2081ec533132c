//! `mixtrain pack`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_data::pack::{Options, held_out_ranges, pack};
use mixtrain_data::trace::Trace;
use mixtrain_data::{DataSet, Split};

use crate::args::{Common, LayoutArg};
use crate::output::{Output, count};

/// Cut a trace into a block data set; every size defaults to one that fits the trace
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain pack enc.res --out blocks\n  mixtrain pack trace.bin --layout mine.toml --all --out blocks"
)]
pub struct Args {
    /// A trace
    trace: PathBuf,
    #[command(flatten)]
    layout: LayoutArg,
    /// The data set's folder; blocks there that verify are kept
    #[arg(long, value_name = "DATA")]
    out: PathBuf,
    /// Cover the whole stream with blocks, end to end; the letters of --splits then repeat
    #[arg(long)]
    all: bool,
    /// Take no block from the val and test blocks of this data set of the same text, or near them
    #[arg(long, value_name = "DATA")]
    keep_out: Vec<PathBuf>,
    /// Bytes to keep out on each side of those [default: that set's context]
    #[arg(long, value_name = "N", requires = "keep_out")]
    margin_bytes: Option<u64>,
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
    pub fn run(&self, common: &Common) -> Result<Output> {
        let Self { blocks, block_bytes, ctx_bytes, first_byte, warmup_bytes, skip_anchor, all, .. } = *self;
        let (trace, mut keep_out) = (Trace::open(&self.trace, self.layout.layout.as_deref())?, Vec::new());
        for data in &self.keep_out {
            keep_out.extend(held_out_ranges(&trace, &DataSet::open(data)?, self.margin_bytes));
        }
        let options = Options {
            blocks,
            block_bytes,
            ctx_bytes,
            first_byte,
            warmup_bytes,
            skip_anchor,
            all,
            keep_out,
            splits: self.splits.clone(),
        };
        let packed = pack(&trace, &self.out, &options, &common.context().reporter())?;
        let splits = Split::ALL
            .map(|split| format!("{} {split}", packed.plan.splits.iter().filter(|&&own| own == split).count()));
        let text = format!(
            "Packed {} blocks of up to {} bytes ({}) into {}; skipped {} that were there already.",
            packed.blocks,
            count(packed.plan.block_bytes),
            splits.join(", "),
            self.out.display(),
            packed.skipped
        );
        Ok(Output::new(&packed, [text]))
    }
}
