//! The flags that several commands share.

use std::fmt;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use mixtrain_data::Split;
use mixtrain_runtime::isa::Isa;
use mixtrain_train::device::Choice;
use serde::Serialize;

use crate::commands::Command;

/// Learns a better final mixer for a cmix-family compressor, and says what it is worth
#[derive(Parser)]
#[command(name = "mixtrain", version, after_help = "Example:\n  mixtrain demo")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Use at most this many threads [default: all cores]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Keep prepared features here [default: mixtrain in your cache folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// Evict the oldest features to keep the cache under this size
    #[arg(long, global = true, value_name = "SIZE", default_value = "64GiB", value_parser = size)]
    pub cache_limit: u64,
    /// Lets tests and the benchmark hold the CPU step to a narrower instruction set
    #[arg(long, global = true, hide = true, value_parser = isa)]
    pub isa: Option<Isa>,
}

#[derive(Args)]
pub struct DeviceArgs {
    /// Where the model runs
    #[arg(long, value_enum, default_value = "auto")]
    pub device: DeviceName,
    /// Keep at most this much training data on the GPU, and stream the rest
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size)]
    pub gpu_memory: u64,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DeviceName {
    /// A hardware adapter if there is one, else the CPU
    Auto,
    /// A hardware adapter, or an error
    Gpu,
    /// Any adapter, a software one too
    Wgpu,
    /// The CPU
    Cpu,
}

impl From<DeviceName> for Choice {
    fn from(name: DeviceName) -> Self {
        match name {
            DeviceName::Auto => Self::Auto,
            DeviceName::Gpu => Self::Gpu,
            DeviceName::Wgpu => Self::Wgpu,
            DeviceName::Cpu => Self::Cpu,
        }
    }
}

/// The blocks that a command scores.
#[derive(Args)]
pub struct BlockArgs {
    /// The data set's folder or manifest [default: the run's own]
    #[arg(long)]
    pub data: Option<PathBuf>,
    /// The blocks to score
    #[arg(long, value_enum, default_value = "test")]
    pub split: SplitName,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum SplitName {
    Test,
    Val,
    Train,
    All,
}

impl SplitName {
    pub fn split(self) -> Option<Split> {
        match self {
            Self::Test => Some(Split::Test),
            Self::Val => Some(Split::Val),
            Self::Train => Some(Split::Train),
            Self::All => None,
        }
    }
}

impl fmt::Display for SplitName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A config key and the text of its value.
pub type Assignment = (String, String);

pub fn assignment(text: &str) -> Result<Assignment, &'static str> {
    let pair = text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE, such as train.epochs=4")
}

/// A size needs a unit: a bare 8 could be meant as bytes or as gigabytes.
fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [["b"; 3], ["k", "kb", "kib"], ["m", "mb", "mib"], ["g", "gb", "gib"], ["t", "tb", "tib"]];
    let power = units.iter().position(|names| names.contains(&unit.to_lowercase().as_str()));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err("write a number and a unit, such as 512MiB or 8GiB"),
    }
}

fn isa(name: &str) -> Result<Isa, String> {
    let sets = Isa::available();
    let names: Vec<&str> = sets.iter().map(Isa::name).collect();
    sets.into_iter().find(|set| set.name() == name).ok_or(format!("this processor has {}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(["8GiB", "1.5 gb", "512M", "0B"].map(size), [8 << 30, 3 << 29, 512 << 20, 0].map(Ok));
        assert!(["8", "GiB", "-1G", "8 furlongs"].map(size).iter().all(Result::is_err));
    }
}
