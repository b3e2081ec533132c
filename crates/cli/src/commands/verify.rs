//! `mixtrain verify`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_data::DataSet;
use mixtrain_data::verify::verify;
use serde_json::json;

use crate::args::Common;
use crate::notes::readings_note;
use crate::output::Output;

/// Check a data set's sizes, hashes, labels, recorded costs and calibration, and list every fault
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain verify blocks")]
pub struct Args {
    /// The data set's folder or manifest
    data: PathBuf,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let data = DataSet::open(&self.data)?;
        let (verdict, blocks) = (verify(&data, &common.context().reporter()), data.manifest().blocks.len());
        let faults: Vec<String> = verdict.faults.iter().map(ToString::to_string).collect();
        let warnings: Vec<String> = verdict.warnings.iter().map(ToString::to_string).collect();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let text = format!(
            "Blocks checked: {blocks}. Faults: {}. {}",
            faults.len(),
            readings_note(verdict.readings.iter().copied())
        );
        let failure = (!faults.is_empty())
            .then(|| format!("{} does not verify:\n  {}", self.data.display(), faults.join("\n  ")));
        let keys = json!({"ok": faults.is_empty(), "blocks": blocks, "faults": faults, "warnings": warnings, "recorded_covers": verdict.readings});
        Ok(Output::new(keys, [text]).failing(failure))
    }
}
