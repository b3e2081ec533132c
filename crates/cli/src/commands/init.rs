//! `mixtrain init`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use mixtrain::shipped;

use crate::output::Output;

/// Write out a shipped config or layout, with comments
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mixtrain init residual\n  mixtrain init paq8px")]
pub struct Args {
    /// A config, or the layout of cmix-neif, paq8px or paq8px-exe
    #[arg(default_value = "replace", value_parser = PossibleValuesParser::new(shipped().map(|own| own.0)))]
    name: String,
    /// The file to write [default: <NAME>.toml]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let written = mixtrain::init(&self.name, self.out.as_deref())?;
        let advice = if written.is_layout {
            "`mixtrain pack` as --layout"
        } else {
            "`mixtrain train`, with your blocks as --data"
        };
        Ok(Output::new(&written, [format!("Wrote {}. Give it to {advice}.", written.path)]))
    }
}
