//! `mixtrain devices`.

use anyhow::Result;

use crate::args::Common;
use crate::output::{Output, table};

/// List the adapters found, and say which device `auto` takes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain devices --peak")]
pub struct Args {
    /// Also measure the CPU's multiply-add peak
    #[arg(long)]
    peak: bool,
}

impl Args {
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
