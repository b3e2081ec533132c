//! `mixtrain fidelity`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::{DifferingRow, Distance};

use crate::output::{Output, count, table};

/// Say how far two captured sets of probabilities differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain fidelity captures/f32 captures/int8")]
pub struct Args {
    /// The reference: a folder that `eval --capture` wrote
    first: PathBuf,
    /// The capture to hold against it
    second: PathBuf,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let found = mixtrain::fidelity(&self.first, &self.second)?;
        let distance = |name: &str, own: &Distance| {
            [name.into(), count(own.rows), format!("{:.3e}", own.mean_kl_bits), count(own.max_abs_diff)]
        };
        let distances = found.halves.iter().map(|(half, own)| distance(half, own)).chain([distance("all", &found.all)]);
        let row = |DifferingRow { id, row, first, second, kl_bits }: &DifferingRow| {
            [id.clone(), row.to_string(), first.to_string(), second.to_string(), format!("{kl_bits:.3e}")]
        };
        let worst = if found.worst_rows.is_empty() {
            "The captures are identical.".into()
        } else {
            "The worst rows:\n".to_owned()
                + &table(["block", "row", "first", "second", "KL, bits"], found.worst_rows.iter().map(row))
        };
        Ok(Output::new(&found, [table(["half", "rows", "mean KL, bits", "largest difference"], distances), worst]))
    }
}
