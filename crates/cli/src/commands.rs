//! The commands, a file to each.

mod bench;
mod compare;
mod completions;
mod demo;
mod devices;
mod eval;
mod export;
mod fidelity;
mod init;
mod inspect;
mod pack;
mod prune;
mod record;
mod roundtrip;
mod sweep;
mod train;
mod verify;
mod writer;

use anyhow::Result;

use crate::args::Common;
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
    Prune(prune::Args),
    Writer(writer::Args),
    Init(init::Args),
    Devices(devices::Args),
    Bench(bench::Args),
    Completions(completions::Args),
}

impl Command {
    /// `program` describes all the commands.
    pub fn run(&self, common: &Common, program: fn() -> clap::Command) -> Result<Output> {
        match self {
            Self::Demo(args) => args.run(common),
            Self::Train(args) => args.run(common),
            Self::Eval(args) => args.run(common),
            Self::Compare(args) => args.run(common),
            Self::Export(args) => args.run(common),
            Self::Roundtrip(args) => args.run(common),
            Self::Fidelity(args) => args.run(),
            Self::Record(args) => args.run(common),
            Self::Pack(args) => args.run(common),
            Self::Verify(args) => args.run(common),
            Self::Inspect(args) => args.run(common),
            Self::Sweep(args) => args.run(common),
            Self::Prune(args) => args.run(common),
            Self::Writer(args) => args.run(),
            Self::Init(args) => args.run(),
            Self::Devices(args) => args.run(common),
            Self::Bench(args) => args.run(common),
            Self::Completions(args) => args.run(program()),
        }
    }
}
