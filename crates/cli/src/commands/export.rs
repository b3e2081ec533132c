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
    /// The safetensors file to write
    #[arg(long, value_name = "FILE", required_unless_present = "c_header")]
    out: Option<PathBuf>,
    /// The type of the stored weights [default: the model's own, which is f32 for a run]
    #[arg(long, ignore_case = true, value_parser = named::<Precision>(&["f32", "f16", "int8"]))]
    precision: Option<Precision>,
    /// Write the model as one C99 header
    #[arg(long, value_name = "FILE")]
    c_header: Option<PathBuf>,
    /// Put the code, the weights and one state in this C file, which the header then only declares
    #[arg(long, value_name = "FILE", requires = "c_header")]
    c_source: Option<PathBuf>,
    /// Name the C functions NAME_init and so on, and the macros in capitals [default: mixtrain]
    #[arg(long, value_name = "NAME", requires = "c_header")]
    c_prefix: Option<String>,
    /// Measure the rounding on this data set's val blocks [default: the run's own]
    #[arg(long)]
    data: Option<PathBuf>,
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
        let mut options = ExportOptions::default();
        options.out = self.out.clone();
        options.precision = self.precision;
        options.data = self.data.clone();
        options.c_header = self.c_header.clone();
        options.c_source = self.c_source.clone();
        options.c_prefix = self.c_prefix.clone();
        options.set = self.tuning.set.clone();
        let found = mixtrain::export(&self.run, &options, &common.context())?;
        let file = self.out.iter().map(|path| {
            format!(
                "Wrote {}: {} bytes, {}.",
                path.display(),
                count(found.bytes),
                weight_type(found.precision, found.weight_bits)
            )
        });
        let code = self.c_header.iter().chain(&self.c_source).map(|path| format!("Wrote {}.", path.display()));
        let rounding = found.rounding.as_ref().map(rounding_note).unwrap_or_default();
        Ok(Output::new(&found, [families(&found.families), rounding, file.chain(code).collect::<Vec<_>>().join("\n")]))
    }
}
