//! `mixtrain init`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use mixtrain_data::files::replace;
use serde_json::json;

use crate::output::Output;
use crate::settings::{SHIPPED, shipped};

/// Write out a shipped config, with comments
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain init residual")]
pub struct Args {
    /// The config
    #[arg(default_value = "replace", value_parser = PossibleValuesParser::new(SHIPPED.map(|(name, _)| name)))]
    name: String,
    /// The file to write [default: <NAME>.toml]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let (path, text) = (self.out.clone().unwrap_or(format!("{}.toml", self.name).into()), shipped(&self.name));
        let is_free = !path.exists() || std::fs::read(&path).is_ok_and(|old| old == text.as_bytes());
        ensure!(is_free, "{}: exists already, and is kept; give another --out", path.display());
        replace(&path, text)?;
        let note = format!("Wrote {}. Give it to `mixtrain train`, with your blocks as --data.", path.display());
        Ok(Output::new(json!({"name": self.name, "path": path.to_string_lossy()}), [note]))
    }
}
