//! The flags that several commands share.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mixtrain::{Config, Context, Device, Engine, Isa, Kernel, Products, Scope, Split, TraceOptions};
use serde::de::DeserializeOwned;

use crate::terminal;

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

impl Common {
    pub fn context(&self) -> Context {
        let mut context = Context::default().on_progress(terminal::show);
        context.cache_dir = self.cache_dir.clone();
        context.cache_limit = self.cache_limit;
        context.isa = self.isa.unwrap_or(context.isa);
        context
    }
}

/// One of `names`, in any case, as the value that serde spells so.
pub fn named<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &[&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<T>(name.to_lowercase().into()))
}

#[derive(Args)]
pub struct EngineArgs {
    /// mixtrain's own step, or a burn Module under stock autodiff
    #[arg(long, default_value = "fused", ignore_case = true, value_parser = named::<Engine>(&["fused", "burn"]))]
    pub engine: Engine,
    /// The fused engine's kernels on a GPU: as few as the model allows, one for each stage, or the faster
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = named::<Kernel>(&["auto", "fused", "general"]))]
    pub kernel: Kernel,
    /// What the fused engine's training steps multiply: 16-bit numbers where those are quicker, or f32
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = named::<Products>(&["auto", "f32"]))]
    pub products: Products,
    /// Keep at most this much training data on the GPU, and stream the rest [default: what it has free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub gpu_memory: Option<u64>,
}

impl EngineArgs {
    pub fn context(&self, common: &Common) -> Context {
        let mut context = common.context();
        context.engine = self.engine;
        context.kernel = self.kernel;
        context.gpu_memory = self.gpu_memory.unwrap_or(context.gpu_memory);
        context.products = self.products;
        context
    }
}

#[derive(Args)]
pub struct DeviceArgs {
    /// Where the model runs: auto (a GPU if there is one), gpu, gpu:N as `devices` lists it, wgpu (any adapter) or cpu
    #[arg(long, default_value = "auto")]
    device: Device,
    #[command(flatten)]
    engine: EngineArgs,
}

impl DeviceArgs {
    pub fn context(&self, common: &Common) -> Context {
        let mut context = self.engine.context(common);
        context.device = self.device;
        context
    }
}

/// The scope of a data set, or of some traces.
pub fn scope(data: &[PathBuf], trace: &TraceOptions, set: &[Assignment]) -> Scope {
    let mut scope = Scope::default();
    scope.data = data.first().cloned();
    scope.more = data.iter().skip(1).cloned().collect();
    scope.layout.clone_from(&trace.layout);
    scope.seconds.clone_from(&trace.seconds);
    scope.texts.clone_from(&trace.texts);
    scope.set = set.to_vec();
    scope
}

#[derive(Args)]
pub struct TuningArg {
    /// Change model.reset_bytes, model.fallback, features.table_bits or a key of adapt, such as adapt.rate=0; no weight changes
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<Assignment>,
}

/// The rows that a command scores.
#[derive(Args)]
pub struct ScopeArgs {
    /// The data set's folder or manifest; eval and compare also take traces, and --compressor takes files, each with its
    /// own --data [default: the run's own]
    #[arg(long)]
    data: Vec<PathBuf>,
    #[command(flatten)]
    trace: TraceOptions,
    /// The blocks to score
    #[arg(long, ignore_case = true, default_value = "test", value_parser = ["test", "val", "train", "all"])]
    split: String,
    #[command(flatten)]
    tuning: TuningArg,
}

impl ScopeArgs {
    pub fn scope(&self) -> Scope {
        let mut scope = scope(&self.data, &self.trace, &self.tuning.set);
        scope.split = Split::ALL.into_iter().find(|split| split.to_string().eq_ignore_ascii_case(&self.split));
        scope
    }
}

/// The flags that say what to train, and on what.
#[derive(Args)]
pub struct ConfigArgs {
    /// A TOML or JSON config; `mixtrain init` writes one
    pub config: PathBuf,
    /// A data set's folder or manifest; give it again for more with the same columns [default: data.path in the config]
    #[arg(long)]
    pub data: Vec<PathBuf>,
    /// A data set whose val blocks count too, and which is not trained on
    #[arg(long, value_name = "DATA")]
    pub val_data: Vec<PathBuf>,
    /// Override a config key, such as train.epochs=4
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<Assignment>,
}

impl ConfigArgs {
    /// The file, then `--set`, then `--data`.
    pub fn load(&self) -> mixtrain::Result<Config> {
        let config = Config::read(&self.config)?.data(&self.data).val_data(&self.val_data);
        self.set.iter().try_fold(config, |config, (key, value)| config.set(key, value))
    }

    /// A folder under `runs`, named after the config.
    pub fn default_out(&self, suffix: &str) -> PathBuf {
        let mut name = self.config.file_stem().unwrap_or_default().to_owned();
        name.push(suffix);
        Path::new("runs").join(name)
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
    let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| text.trim().ends_with(char::is_alphabetic));
    size.map(|size| size.as_u64()).ok_or("write a number and a unit, such as 512MiB or 8GiB")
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
        let sizes = ["8GiB", "4GB", "1.5 gib", "512M", "0B"].map(size);
        assert_eq!(sizes, [8 << 30, 4_000_000_000, 3 << 29, 512_000_000, 0].map(Ok));
        assert!(["8", "GiB", "-1G", "8 furlongs"].map(size).iter().all(Result::is_err));
    }
}
