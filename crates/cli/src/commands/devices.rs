//! `mixtrain devices`.

use anyhow::Result;
use mixtrain_train::device::{Adapter, Choice, Device, adapters};
use mixtrain_train::peak_flops;
use serde_json::json;

use crate::context::Context;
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
    pub fn run(&self, context: &Context) -> Result<Output> {
        let (adapters, auto) = (adapters(), Device::open(Choice::Auto, context.isa, 0)?);
        let cpu = Device::open(Choice::Cpu, context.isa, 0)?.adapter();
        let row = |Adapter { name, backend, software, .. }: &Adapter| {
            [name.clone(), backend.clone(), if *software { "software" } else { "hardware" }.into()]
        };
        let rows = adapters.iter().map(row).chain([[cpu.clone(), "cpu".into(), "hardware".into()]]);
        let peak = self.peak.then(|| peak_flops(context.isa));
        let paragraphs = [
            table(["device", "through", "kind"], rows),
            format!("auto takes {} ({}).", auto.name(), auto.adapter()),
            peak.map_or(String::new(), |peak| format!("The CPU's multiply-add peak is {:.0} GFLOP/s.", peak / 1e9)),
        ];
        let keys = json!({"adapters": adapters, "cpu": cpu, "auto": auto.name(), "adapter": auto.adapter(), "cpu_peak_flops": peak});
        Ok(Output::new(keys, paragraphs))
    }
}
