//! `mixtrain init`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use mixtrain::Config;
use mixtrain_support::guard::{Guard, Kind};
use mixtrain_support::replace::replace;
use serde_json::json;

use crate::output::Output;

/// Write out a shipped config, with comments
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain init residual")]
pub struct Args {
    /// The config
    #[arg(default_value = "replace", value_parser = PossibleValuesParser::new(Config::SHIPPED.iter().map(|own| own.0)))]
    name: String,
    /// The file to write [default: <NAME>.toml]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let path = self.out.clone().unwrap_or(format!("{}.toml", self.name).into());
        let text = Config::SHIPPED.iter().find(|own| own.0 == self.name).map_or("", |own| own.1);
        let kind = Kind { name: "this config, unchanged", matches: &|old| old == text.as_bytes() };
        Guard::new::<PathBuf>([]).admit(&path, &kind)?;
        replace(&path, text)?;
        let note = format!("Wrote {}. Give it to `mixtrain train`, with your blocks as --data.", path.display());
        Ok(Output::new(json!({"name": self.name, "path": path.to_string_lossy()}), [note]))
    }
}
