//! `mixtrain pack`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::support::is_pipe;
use mixtrain::{PackOptions, Split};

use crate::args::Common;
use crate::output::{Output, count, length};
use crate::terminal;

/// Cut traces into a block data set; every size defaults to one that fits them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain pack enc.res --out blocks\n  mixtrain pack trace.bin --layout mine.toml --all --out blocks\n  mixtrain pack *.trace --layout paq8px.toml --out blocks\n  xz -dc enc.res.xz | mixtrain pack - --out blocks"
)]
pub struct Args {
    /// Traces, each of a stream from a cold start; or one pipe, which may be - for standard input
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The data set's folder; blocks there that verify are kept
    #[arg(long, value_name = "DATA")]
    out: PathBuf,
    #[command(flatten)]
    options: PackOptions,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        // A pipe cannot be read again, so an interrupt has to leave what has come as a data set.
        if self.traces.iter().any(|path| is_pipe(path)) {
            terminal::catch_interrupts()?;
        }
        let packed = mixtrain::pack(&self.traces, &self.out, &self.options, &common.context())?;
        let describe = |split: Split| {
            let usable = packed.usable_blocks[&split];
            match packed.plan.splits.iter().filter(|&&own| own == split).count() - usable {
                0 => format!("{usable} {split}"),
                idle => format!("{usable} {split} and {idle} more with no row to use"),
            }
        };
        let size = length(8 * packed.plan.block_bytes, packed.kind.is_text());
        let streams =
            if packed.stream_count > 1 { format!(" of {} streams", count(packed.stream_count)) } else { String::new() };
        let text = format!(
            "Packed {} blocks of up to {size} ({}){streams} into {}; skipped {} that were there already.",
            packed.blocks,
            Split::ALL.map(describe).join(", "),
            self.out.display(),
            packed.skipped
        );
        Ok(Output::new(&packed, [text]))
    }
}
