//! The commands that help a user to get started: `init`, `devices` and `completions`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap_complete::Shell;
use mixtrain::shipped;
use serde_json::json;

use crate::args::Common;
use crate::output::{Output, table};

/// Write out a shipped config or layout, with comments
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mixtrain init residual\n  mixtrain init paq8px")]
pub struct Init {
    /// A config, or the layout of cmix-neif, paq8px or paq8px-exe
    #[arg(default_value = "replace", value_parser = PossibleValuesParser::new(shipped().map(|own| own.0)))]
    name: String,
    /// The file to write [default: <NAME>.toml]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Init {
    pub fn run(&self) -> Result<Output> {
        let written = mixtrain::init(&self.name, self.out.as_deref())?;
        let advice = match written.is_layout {
            true => "`mixtrain pack` as --layout",
            false => "`mixtrain train`, with your blocks as --data",
        };
        Ok(Output::new(&written, [format!("Wrote {}. Give it to {advice}.", written.path)]))
    }
}

/// List the adapters found, and say which device `auto` takes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain devices --peak")]
pub struct Devices {
    /// Also measure the CPU's multiply-add peak
    #[arg(long)]
    peak: bool,
}

impl Devices {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let found = mixtrain::devices(&common.context(), self.peak)?;
        let adapters = found.adapters.iter().map(|adapter| {
            let kind = if adapter.software { "software" } else { "hardware" };
            let free = adapter.free_memory.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)));
            let mut row = vec![format!("gpu:{}", adapter.index), adapter.name.clone(), adapter.backend.clone()];
            row.extend([kind.into(), free.unwrap_or_default(), adapter.pci_address.clone().unwrap_or_default()]);
            row
        });
        let rows = adapters.chain([vec!["cpu".into(), found.cpu.clone(), "cpu".into(), "hardware".into()]]);
        let peak =
            found.cpu_peak_flops.map(|peak| format!("The CPU's multiply-add peak is {:.0} GFLOP/s.", peak / 1e9));
        let paragraphs = [
            table(["--device", "name", "through", "kind", "free memory", "PCI address"], rows),
            match &found.obstacle {
                Some(obstacle) => format!("auto stops: {obstacle}."),
                None => format!("auto takes {} ({}).", found.auto, found.adapter),
            },
            peak.unwrap_or_default(),
        ];
        Ok(Output::new(&found, paragraphs))
    }
}

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(mixtrain completions bash)")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(&self, mut program: clap::Command) -> Result<Output> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "mixtrain", &mut script);
        let script = String::from_utf8(script)?;
        Ok(Output::new(json!({"script": script}), [script]))
    }
}
