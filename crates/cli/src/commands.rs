//! The commands: the flags of each, and the text of its result.

mod bench;
mod comparing;
mod eval;
mod inspect;
mod recordings;
mod setup;
mod shipping;
mod sweep;
mod training;

use anyhow::Result;

use crate::args::Common;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(comparing::Demo),
    Train(training::Train),
    Eval(eval::Args),
    Compare(comparing::Compare),
    Export(shipping::Export),
    Roundtrip(shipping::Roundtrip),
    Fidelity(shipping::Fidelity),
    Record(recordings::Record),
    Pack(recordings::Pack),
    Verify(recordings::Verify),
    Inspect(inspect::Args),
    Sweep(sweep::Args),
    Prune(training::Prune),
    Writer(recordings::Writer),
    Init(setup::Init),
    Devices(setup::Devices),
    Bench(bench::Args),
    Completions(setup::Completions),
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
