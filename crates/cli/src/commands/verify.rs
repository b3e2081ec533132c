//! `mixtrain verify`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::TraceOptions;

use crate::args::Common;
use crate::notes::readings_note;
use crate::output::{Output, count};

/// Check a data set or a trace and list every fault, or check on twins that no column knows its own bit
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain verify blocks\n  mixtrain verify a.trace --twin b.trace --layout mine.toml"
)]
pub struct Args {
    /// A data set's folder or manifest, or a trace
    data: PathBuf,
    /// The trace of a file that begins like the first; all values must be equal up to the first bit that differs.
    /// Give it eight times, with twins that part at each bit of a byte
    #[arg(long, value_name = "TRACE")]
    twin: Vec<PathBuf>,
    #[command(flatten)]
    trace: TraceOptions,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        if !self.twin.is_empty() {
            return self.compare_twins();
        }
        let verdict = mixtrain::verify(&self.data, &self.trace, &common.context())?;
        let faults: String = verdict.faults.iter().map(|fault| format!("\n  {fault}")).collect();
        let checked =
            verdict.blocks.map_or("Every record was read".into(), |blocks| format!("Blocks checked: {blocks}"));
        let readings = readings_note(verdict.recorded_covers.iter().copied());
        let text = format!("{checked}. Faults: {}. {readings}", verdict.faults.len());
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
