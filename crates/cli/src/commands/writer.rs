//! `mixtrain writer`.

use std::path::PathBuf;

use anyhow::Result;

use crate::output::Output;

/// Print the C function that writes a layout's record
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain writer --layout mine.toml > trace.h")]
pub struct Args {
    /// The layout file of the trace [default: res_v3, which is built in]
    #[arg(long, value_name = "FILE")]
    layout: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<Output> {
        let writer = mixtrain::writer(self.layout.as_deref())?;
        Ok(Output::new(&writer, [writer.code.clone()]))
    }
}
