//! The commands, a file to each.

mod compare;
mod completions;
mod demo;
mod devices;
mod eval;
mod eval_trace;
mod export;
mod fidelity;
mod init;
mod inspect;
mod pack;
mod record;
mod roundtrip;
mod sweep;
mod train;
mod verify;

use anyhow::Result;

use crate::context::Context;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Train(train::Args),
    Eval(eval::Args),
    Compare(compare::Args),
    Export(export::Args),
    Roundtrip(roundtrip::Args),
    Fidelity(fidelity::Args),
    Record(record::Args),
    Pack(pack::Args),
    Verify(verify::Args),
    Inspect(inspect::Args),
    Sweep(sweep::Args),
    Init(init::Args),
    Devices(devices::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(&self, context: &Context) -> Result<Output> {
        match self {
            Self::Demo(args) => args.run(context),
            Self::Train(args) => args.run(context),
            Self::Eval(args) => args.run(context),
            Self::Compare(args) => args.run(context),
            Self::Export(args) => args.run(context),
            Self::Roundtrip(args) => args.run(),
            Self::Fidelity(args) => args.run(),
            Self::Record(args) => args.run(),
            Self::Pack(args) => args.run(),
            Self::Verify(args) => args.run(),
            Self::Inspect(args) => args.run(),
            Self::Sweep(args) => args.run(context),
            Self::Init(args) => args.run(),
            Self::Devices(args) => args.run(context),
            Self::Completions(args) => args.run(),
        }
    }
}
