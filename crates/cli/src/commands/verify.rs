//! `mixtrain verify`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use mixtrain_data::verify::{verify, verify_trace};
use mixtrain_data::{DataSet, twin};
use serde_json::json;

use crate::args::{Common, TraceArgs};
use crate::notes::readings_note;
use crate::output::{Output, count, merged};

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
    trace: TraceArgs,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        if !self.twin.is_empty() {
            return self.compare_twins();
        }
        let progress = common.context().reporter();
        let (verdict, blocks) = if DataSet::is_trace(&self.data) {
            (verify_trace(&self.trace.files(vec![self.data.clone()]), &progress)?, None)
        } else {
            let data = DataSet::open(&self.data)?;
            ensure!(!self.trace.is_given(), "--layout, --second and --text go with a trace; leave them out");
            (verify(&data, &progress), Some(data.manifest().blocks.len()))
        };
        let faults: Vec<String> = verdict.faults.iter().map(ToString::to_string).collect();
        let warnings: Vec<String> = verdict.warnings.iter().map(ToString::to_string).collect();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let checked = blocks.map_or("Every record was read".into(), |blocks| format!("Blocks checked: {blocks}"));
        let text = format!("{checked}. Faults: {}. {}", faults.len(), readings_note(verdict.readings.iter().copied()));
        let failure = (!faults.is_empty())
            .then(|| format!("{} does not verify:\n  {}", self.data.display(), faults.join("\n  ")));
        let keys = json!({"ok": faults.is_empty(), "blocks": blocks, "faults": faults, "warnings": warnings, "recorded_covers": verdict.readings});
        Ok(Output::new(keys, [text]).failing(failure))
    }

    fn compare_twins(&self) -> Result<Output> {
        let traces = [std::slice::from_ref(&self.data), &self.twin].concat();
        for path in &traces {
            ensure!(!path.is_dir(), "{}: --twin compares two traces, and this is a folder", path.display());
        }
        let twins = twin::compare(&self.trace.files(traces))?;
        let row = count(twins.first_differing_row);
        let names: Vec<String> =
            twins.differences.iter().map(|own| format!("{} (from row {})", own.name, count(own.row))).collect();
        let verdict = match &twins.unchecked_places[..] {
            _ if !names.is_empty() => String::new(),
            [] => " The twins part at each bit of a byte, and up to there final_p and every column are equal.".into(),
            places => format!(
                " Up to and including it, final_p and every column are equal.\nThat is no proof yet: a column could \
                 still leak at the places {places:?} of a byte, where 0 is the highest bit. Add a --twin that parts at each."
            ),
        };
        let failure = (!names.is_empty()).then(|| {
            format!(
                "these differ where the compressor has seen only equal bits: {}. A value that first differs in row {row} \
                 was read after the update, and knows its own bit; record it before. One that differs earlier depends \
                 on something else, such as a later bit, or the file's name or length",
                names.join(", ")
            )
        });
        let text = format!("The bits first differ in row {row}.{verdict}");
        Ok(Output::new(merged(&twins, json!({"ok": names.is_empty()})), [text]).failing(failure))
    }
}
