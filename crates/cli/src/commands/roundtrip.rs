//! `mixtrain roundtrip`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_data::progress::Progress;
use mixtrain_score::replay::{self, RoundTrip};
use mixtrain_score::saved_percent;
use rayon::prelude::*;
use serde_json::json;

use crate::args::BlockArgs;
use crate::notes::trained_on_note;
use crate::output::{Output, count, percent, table};
use crate::scoring::{Selection, Trained};
use crate::terminal::Terminal;

/// Arithmetic-code the blocks with a model, decode them, and count real bytes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain roundtrip mixer.safetensors --data blocks")]
pub struct Args {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    blocks: BlockArgs,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let trained = Trained::open(&self.model)?;
        let (selection, model) = (Selection::open(&self.blocks, &[&trained], None)?, &trained.model);
        let rows: usize = selection.blocks.iter().map(|block| block.rows()).sum();
        Terminal.start("coding and decoding", rows as u64, "rows");
        let mut trips: Vec<RoundTrip> = Vec::new();
        for blocks in selection.blocks.chunks(replay::workers(model.spec())) {
            let code = |block| replay::round_trip(model, block);
            trips.par_extend(blocks.par_iter().map(code).inspect(|trip| Terminal.advance(trip.rows as u64)));
        }
        let (coded, other) =
            trips.iter().fold((0, 0), |sum, trip| (sum.0 + trip.coded_bytes, sum.1 + trip.cmix_coded_bytes));
        let ns_per_bit = trips.iter().map(|trip| trip.ns_per_bit).sum::<f64>() / trips.len() as f64;
        let failure = trips.iter().find_map(|trip| {
            let row = trip.first_mismatch?;
            Some(format!(
                "block {} decodes wrongly from row {row}; do not ship this model, and report the fault",
                trip.id
            ))
        });
        let trained_on: Vec<&str> =
            selection.blocks.iter().filter(|block| trained.has_seen(block)).map(|block| block.id()).collect();

        let row = |name: &str, own: usize, other: usize| {
            [name.into(), count(own), count(other), percent(saved_percent(own as f64, other as f64))]
        };
        let lines = trips
            .iter()
            .map(|trip| row(&trip.id, trip.coded_bytes, trip.cmix_coded_bytes))
            .chain([row("all", coded, other)]);
        let verdict = if failure.is_none() { "Every bit came back." } else { "The decoder did not get the bits back." };
        let paragraphs = [
            format!("{}: {} mode. Coded bytes, over whole blocks:", self.model.display(), model.spec().mode),
            table(["block", "model", selection.baseline(), "saved"], lines),
            trained_on_note(&trained_on).unwrap_or_default(),
            format!("{verdict} Predict and update took {ns_per_bit:.0} ns a bit."),
        ];
        let keys = json!({
            "identical": failure.is_none(),
            "mode": model.spec().mode,
            "split": self.blocks.split,
            "baseline": selection.baseline(),
            "rows": rows,
            "coded_bytes": coded,
            "cmix_coded_bytes": other,
            "ns_per_bit": ns_per_bit,
            "trained_on_blocks": trained_on,
            "blocks": trips,
        });
        Ok(Output::new(keys, paragraphs).failing(failure))
    }
}
