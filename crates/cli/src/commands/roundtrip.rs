//! `mixtrain roundtrip`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::saved_percent;

use crate::args::{Common, ScopeArgs};
use crate::notes::trained_on_note;
use crate::output::{Output, count, percent, table};

/// Arithmetic-code the blocks with a model, decode them, and count real bytes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain roundtrip mixer.safetensors --data blocks")]
pub struct Args {
    /// A run folder, a model file, or the built-in cmix-lex or cmix-lex-wide
    model: PathBuf,
    #[command(flatten)]
    scope: ScopeArgs,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let found = mixtrain::roundtrip(&self.model, &self.scope.scope(), &common.context())?;
        let failure = found.blocks.iter().find_map(|trip| {
            let id = &trip.id;
            let row = trip.first_mismatch?;
            Some(format!("block {id} decodes wrongly from row {row}; do not ship this model, and report the fault"))
        });
        let row = |name: &str, own: usize, other: usize| {
            [name.into(), count(own), count(other), percent(saved_percent(own as f64, other as f64))]
        };
        let lines = found.blocks.iter().map(|trip| row(&trip.id, trip.coded_bytes, trip.cmix_coded_bytes));
        let frozen = found.frozen_coded_bytes.map(|bytes| row("all, frozen", bytes, found.cmix_coded_bytes));
        let lines = lines.chain([row("all", found.coded_bytes, found.cmix_coded_bytes)]).chain(frozen);
        let verdict = if found.identical { "Every bit came back." } else { "The decoder did not get the bits back." };
        let paragraphs = [
            format!("{}: {} mode. Coded bytes, over whole blocks:", self.model.display(), found.mode),
            table(["block", "model", &found.baseline, "saved"], lines),
            trained_on_note(&found.trained_on_blocks).unwrap_or_default(),
            format!("{verdict} Predict and update took {:.0} ns a bit, resets included.", found.ns_per_bit),
        ];
        Ok(Output::new(&found, paragraphs).failing(failure))
    }
}
