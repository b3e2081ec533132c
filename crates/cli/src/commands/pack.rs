//! `mixtrain pack`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mixtrain_data::pack::{Options, Packed, held_out_ranges, pack, pack_pipe};
use mixtrain_data::trace::Trace;
use mixtrain_data::{DataSet, Split};

use crate::args::{Common, TraceArgs};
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
    #[command(flatten)]
    trace: TraceArgs,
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
    /// Bytes of the stream in a block; where the rows spell no text, eight rows stand for a byte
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
    /// A letter for each block, or with several streams for each stream: t train, v val, s test
    #[arg(long, value_name = "LETTERS")]
    splits: Option<String>,
    /// Do not read the whole trace for the corpus's cost; scores then have no projection
    #[arg(long)]
    skip_anchor: bool,
}

fn is_pipe(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

impl Args {
    fn options(&self) -> Result<Options> {
        let Self { blocks, block_bytes, ctx_bytes, first_byte, warmup_bytes, skip_anchor, all, .. } = *self;
        let splits = self.splits.clone();
        let mut options = Options {
            blocks,
            block_bytes,
            ctx_bytes,
            first_byte,
            warmup_bytes,
            skip_anchor,
            all,
            splits,
            ..Options::default()
        };
        for path in &self.keep_out {
            let data = DataSet::open(path)?;
            options.keep_out.extend(held_out_ranges(&data, self.margin_bytes)?);
            options.kept_out_streams.push(data.manifest().streams[0].identity.clone());
        }
        Ok(options)
    }

    fn pack(&self, common: &Common) -> Result<Packed> {
        let files = self.trace.files(self.traces.clone());
        let options = self.options()?;
        let progress = common.context().reporter();
        let Some(pipe) = self.traces.iter().find(|path| is_pipe(path)) else {
            return Ok(pack(&Trace::open_all(&files)?, &self.out, &options, &progress)?);
        };
        ensure!(
            self.traces.len() == 1,
            "{}: a pipe must be the only trace; send several streams through it with new_stream",
            pipe.display()
        );
        terminal::catch_interrupts()?;
        Ok(pack_pipe(&files, &self.out, &options, &progress)?)
    }

    pub fn run(&self, common: &Common) -> Result<Output> {
        let packed = self.pack(common)?;
        let describe = |split: Split| {
            let usable = packed.usable_blocks[&split];
            match packed.plan.splits.iter().filter(|&&own| own == split).count() - usable {
                0 => format!("{usable} {split}"),
                idle => format!("{usable} {split} and {idle} more with no row to use"),
            }
        };
        let size = length(8 * packed.plan.block_bytes, packed.kind);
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
