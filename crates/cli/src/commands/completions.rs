//! `mixtrain completions`.

use anyhow::Result;
use clap_complete::Shell;
use serde_json::json;

use crate::output::Output;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(mixtrain completions bash)")]
pub struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub fn run(&self, mut program: clap::Command) -> Result<Output> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "mixtrain", &mut script);
        let script = String::from_utf8(script)?;
        Ok(Output::new(json!({"script": script}), [script]))
    }
}
