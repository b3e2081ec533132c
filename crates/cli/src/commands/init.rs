//! `mixtrain init`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use mixtrain::Config;
use mixtrain_data::layout;
use mixtrain_support::guard::{Guard, Kind};
use mixtrain_support::replace::replace;
use serde_json::json;

use crate::output::Output;

/// The name and the text of each config, and then of each layout.
fn shipped() -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    Config::SHIPPED.iter().chain(layout::SHIPPED)
}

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
        let path = self.out.clone().unwrap_or(format!("{}.toml", self.name).into());
        let text = shipped().find(|own| own.0 == self.name).map_or("", |own| own.1);
        let kind = Kind { name: "this file, unchanged", matches: &|old| old == text.as_bytes() };
        Guard::new::<PathBuf>([]).admit(&path, &kind)?;
        replace(&path, text)?;
        let advice = match layout::SHIPPED.iter().any(|own| own.0 == self.name) {
            true => "Give it to `mixtrain pack` as --layout.",
            false => "Give it to `mixtrain train`, with your blocks as --data.",
        };
        let note = format!("Wrote {}. {advice}", path.display());
        Ok(Output::new(json!({"name": self.name, "path": path.to_string_lossy()}), [note]))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_layout_has_the_name_of_a_config() {
        let names: std::collections::BTreeSet<&str> = super::shipped().map(|own| own.0).collect();
        assert_eq!(names.len(), super::shipped().count());
    }
}
