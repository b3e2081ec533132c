//! The `mixtrain` program: flags, tables and reports over the library.

mod args;
mod commands;
mod notes;
mod output;
mod report;
mod slurm;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::args::Common;
use crate::commands::Command;

/// Learns a better final mixer for a cmix-family compressor, and says what it is worth
#[derive(Parser)]
#[command(name = "mixtrain", version, after_help = "Example:\n  mixtrain demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

fn run(Cli { command, common }: Cli) -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(common.threads.unwrap_or(0).into()).build_global()?;
    let output = command.run(&common, Cli::command);
    terminal::clear();
    output?.print(common.json)
}

fn main() -> ExitCode {
    // Without this variable, Mesa prints errors while it looks for a display that no command needs.
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var("XDG_RUNTIME_DIR", "/dev/null") };
    }
    let cli = Cli::parse();
    terminal::start_logging(&Cli::command());
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
