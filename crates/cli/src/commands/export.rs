//! `mixtrain export`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::{ExportOptions, Precision, Rounding};

use crate::args::{Common, TuningArg, named};
use crate::output::{Output, count, families, percent, weight_type};

/// Write one model file, and a C header for a compressor
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mixtrain export runs/first --out mixer.safetensors --precision int8 --c-header mixer.h"
)]
pub struct Args {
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

impl Args {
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
