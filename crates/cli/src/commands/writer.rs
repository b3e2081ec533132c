//! `mixtrain writer`.

use anyhow::Result;
use mixtrain_data::layout::Layout;
use mixtrain_data::writer::writer;
use serde_json::json;

use crate::args::LayoutArg;
use crate::output::Output;

/// Print the C function that writes a layout's record
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain writer --layout mine.toml > trace.h")]
pub struct Args {
    #[command(flatten)]
    layout: LayoutArg,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let mut layout = Layout::read(self.layout.layout.as_deref())?;
        if layout.position.is_none() {
            layout.add_place_column();
        }
        let code = writer(&layout);
        Ok(Output::new(json!({"code": code, "columns": layout.columns.names()}), [code]))
    }
}
