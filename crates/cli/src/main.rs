//! The `mixtrain` program: flags, configs, tables and reports.

mod args;
mod commands;
mod comparison;
mod context;
mod notes;
mod output;
mod report;
mod scoring;
mod settings;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::args::Cli;
use crate::context::Context;

fn run(cli: Cli) -> Result<()> {
    let context = Context::new(&cli.common)?;
    let output = cli.command.run(&context);
    terminal::clear();
    output?.print(cli.common.json)
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::start_logging();
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
