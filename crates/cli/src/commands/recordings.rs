//! The commands that make and check recordings: `record`, `writer`, `pack` and `verify`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::support::is_pipe;
use mixtrain::{CompressorOptions, PackOptions, Recorded, Split, TraceOptions};

use crate::args::Common;
use crate::notes::readings_note;
use crate::output::{Output, count, length};
use crate::terminal;

/// Write a res_v3 trace of any file from the built-in compressor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain record book.txt --out book.res")]
pub struct Record {
    /// The file to compress
    file: PathBuf,
    /// The trace to write, which is 448 times as large
    #[arg(long, value_name = "TRACE")]
    out: PathBuf,
}

impl Record {
    pub fn run(&self, common: &Common) -> Result<Output> {
        terminal::catch_interrupts()?;
        let found @ Recorded { baseline, bytes, bpb, .. } = mixtrain::record(&self.file, &self.out, &common.context())?;
        let out = self.out.display();
        let text = format!("Wrote {out}: the {baseline} took {bpb:.6} bits per byte on {} bytes.", count(bytes));
        Ok(Output::new(found, [text]))
    }
}

/// Print the C function that writes a layout's record
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain writer --layout mine.toml > trace.h")]
pub struct Writer {
    /// The layout file of the trace [default: res_v3, which is built in]
    #[arg(long, value_name = "FILE")]
    layout: Option<PathBuf>,
}

impl Writer {
    pub fn run(&self) -> Result<Output> {
        let writer = mixtrain::writer(self.layout.as_deref())?;
        Ok(Output::new(&writer, [writer.code.clone()]))
    }
}

/// Cut traces into a block data set; every size defaults to one that fits them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain pack enc.res --out blocks\n  mixtrain pack trace.bin --layout mine.toml --all --out blocks\n  mixtrain pack *.trace --layout paq8px.toml --out blocks\n  xz -dc enc.res.xz | mixtrain pack - --out blocks\n  mixtrain pack texts/* --layout mine.toml --compressor './mine {input} {output} {trace}' --out blocks"
)]
pub struct Pack {
    /// Traces, each of a stream from a cold start; or one pipe, which may be - for standard input; or with
    /// --compressor, the files to compress
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The data set's folder; blocks there that verify are kept
    #[arg(long, value_name = "DATA")]
    out: PathBuf,
    #[command(flatten)]
    options: PackOptions,
}

impl Pack {
    pub fn run(&self, common: &Common) -> Result<Output> {
        // A pipe cannot be read again, so an interrupt has to leave what has come as a data set.
        if self.options.compressor.compressor.is_some() || self.traces.iter().any(|path| is_pipe(path)) {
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

/// Check a data set or a trace and list every fault, or check on twins that no column knows its own bit
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain verify blocks\n  mixtrain verify a.trace --twin b.trace --layout mine.toml\n  mixtrain verify sample.txt --layout mine.toml --compressor './mine {input} {output} {trace}'"
)]
pub struct Verify {
    /// A data set's folder or manifest, or a trace; or with --compressor, a file to compress
    data: PathBuf,
    /// The trace of a file that begins like the first; all values must be equal up to the first bit that differs.
    /// Give it eight times, with twins that part at each bit of a byte
    #[arg(long, value_name = "TRACE", conflicts_with = "compressor")]
    twin: Vec<PathBuf>,
    #[command(flatten)]
    trace: TraceOptions,
    #[command(flatten)]
    compressor: CompressorOptions,
}

impl Verify {
    pub fn run(&self, common: &Common) -> Result<Output> {
        if !self.twin.is_empty() {
            return self.compare_twins();
        }
        let verdict = match self.compressor.compressor {
            Some(_) => {
                terminal::catch_interrupts()?;
                mixtrain::verify_compressor(&self.data, &self.trace, &self.compressor, &common.context())?
            }
            None => mixtrain::verify(&self.data, &self.trace, &common.context())?,
        };
        let faults: String = verdict.faults.iter().map(|fault| format!("\n  {fault}")).collect();
        let checked = match verdict.blocks {
            Some(blocks) => format!("Blocks checked: {blocks}"),
            None if self.compressor.compressor.is_some() => "The compressor was run".into(),
            None => "Every record was read".into(),
        };
        let proof = if verdict.proved { "Twins have proved that no recorded value knows its own bit. " } else { "" };
        let readings = readings_note(verdict.recorded_covers.iter().copied());
        let text = format!("{checked}. Faults: {}. {proof}{readings}", verdict.faults.len());
        let failure = (!verdict.ok).then(|| format!("{} does not verify:{faults}", self.data.display()));
        Ok(Output::new(&verdict, [text]).failing(failure))
    }

    fn compare_twins(&self) -> Result<Output> {
        let twins = mixtrain::verify_twins(&self.data, &self.twin, &self.trace)?;
        let row = count(twins.first_differing_row);
        let names: Vec<String> =
            twins.differences.iter().map(|own| format!("{} (from row {})", own.name, count(own.row))).collect();
        let verdict = match &twins.unchecked_places[..] {
            _ if !twins.ok => String::new(),
            [] => " The twins part at each bit of a byte, and up to there final_p and every column are equal.".into(),
            places => format!(
                " Up to and including it, final_p and every column are equal.\nThat is no proof yet: a column could \
                 still leak at the places {places:?} of a byte, where 0 is the highest bit. Add a --twin that parts at each."
            ),
        };
        let failure = (!twins.ok).then(|| {
            format!(
                "these differ where the compressor has seen only equal bits: {}. A value that first differs in row {row} \
                 was read after the update, and knows its own bit; record it before. One that differs earlier depends \
                 on something else, such as a later bit, or the file's name or length",
                names.join(", ")
            )
        });
        let text = format!("The bits first differ in row {row}.{verdict}");
        Ok(Output::new(&twins, [text]).failing(failure))
    }
}
