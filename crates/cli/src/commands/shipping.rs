//! The commands that prepare a model for a compressor and check it: `export`, `roundtrip` and `fidelity`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::{DifferingRow, Distance, ExportOptions, Precision, Rounding, WiredFile, WiringOptions, saved_percent};

use crate::args::{Common, ScopeArgs, TuningArg, named};
use crate::notes::trained_on_note;
use crate::output::{Output, count, families, percent, signed_count, table, weight_type};
use crate::terminal;

/// Write one model file, and a C header for a compressor
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mixtrain export runs/first --out mixer.safetensors --precision int8 --c-header mixer.h"
)]
pub struct Export {
    /// A run folder, a model file, or the built-in cmix-lex or cmix-lex-wide
    run: PathBuf,
    #[command(flatten)]
    options: ExportOptions,
    /// The type of the stored weights [default: the model's own, which is f32 for a run]
    #[arg(long, ignore_case = true, value_parser = named::<Precision>(&["f32", "f16", "int8"]))]
    precision: Option<Precision>,
    #[command(flatten)]
    tuning: TuningArg,
}

fn rounding_note(rounding: &Rounding) -> String {
    let before = rounding.val_saved_percent_before;
    let after = rounding.val_saved_percent;
    let kept = if before > 0.0 { format!(", which keeps {:.1}% of it", 100.0 * after / before) } else { String::new() };
    let warning = if rounding.trained_on { " The model was trained on those blocks." } else { "" };
    format!("Rounding takes the saving on val from {} to {}{kept}.{warning}", percent(before), percent(after))
}

impl Export {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let mut options = self.options.clone();
        options.precision = self.precision;
        options.set = self.tuning.set.clone();
        let found = mixtrain::export(&self.run, &options, &common.context())?;
        let size = format!("{} bytes, {}", count(found.bytes), weight_type(found.precision, found.weight_bits));
        let file = options.out.iter().map(|path| format!("Wrote {}: {size}.", path.display()));
        let code = options.c_header.iter().chain(&options.c_source).map(|path| format!("Wrote {}.", path.display()));
        let rounding = found.rounding.as_ref().map(rounding_note).unwrap_or_default();
        Ok(Output::new(&found, [families(&found.families), rounding, file.chain(code).collect::<Vec<_>>().join("\n")]))
    }
}

/// Arithmetic-code the blocks with a model and decode them, or check a compressor that has the model in it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain roundtrip mixer.safetensors --data blocks\n  mixtrain roundtrip mixer.safetensors --data unseen.txt --layout mine.toml \\\n    --compressor './wired {input} {output} {trace}' --decompressor './wired -d {input} {output}'"
)]
pub struct Roundtrip {
    /// A run folder, a model file, or the built-in cmix-lex or cmix-lex-wide
    model: PathBuf,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    wiring: WiringOptions,
}

impl Roundtrip {
    fn check_wiring(&self, common: &Common) -> Result<Output> {
        terminal::catch_interrupts()?;
        let found = mixtrain::roundtrip_compressor(&self.model, &self.scope.scope(), &self.wiring, &common.context())?;
        let row = |file: &WiredFile| {
            let rest = signed_count(file.archive_bytes as f64 - file.coded_bytes as f64);
            let restored = if file.identical { "yes" } else { "no" }.into();
            [
                file.name.clone(),
                count(file.archive_bytes),
                count(file.coded_bytes),
                rest,
                count(file.cmix_coded_bytes),
                restored,
            ]
        };
        let sizes =
            table(["file", "archive", "eval", "difference", "eval of stock", "came back"], found.files.iter().map(row));
        let problems =
            found.files.iter().flat_map(|file| file.problems.iter().map(|problem| format!("{}: {problem}", file.name)));
        let failure = problems.reduce(|all, next| all + "\n" + &next);
        let verdict =
            if failure.is_none() { "Each archive has eval's size plus a header, and each file came back." } else { "" };
        Ok(Output::new(&found, [sizes, verdict.into()]).failing(failure))
    }

    pub fn run(&self, common: &Common) -> Result<Output> {
        if self.wiring.compressor.is_some() {
            return self.check_wiring(common);
        }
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

/// Say how far two captured sets of probabilities differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain fidelity captures/f32 captures/int8")]
pub struct Fidelity {
    /// The reference: a folder that `eval --capture` wrote
    first: PathBuf,
    /// The capture to hold against it
    second: PathBuf,
}

impl Fidelity {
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
