//! Where and how the work is done, and the callback that receives its progress.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{Error, Result};
use mixtrain_train::Choices;
use mixtrain_train::cache::Cache;
pub use mixtrain_train::engine::{EngineKind as Engine, KernelChoice as Kernel};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A hardware adapter if there is one, else the CPU.
    #[default]
    Auto,
    /// The first hardware adapter.
    Gpu,
    /// The adapter with this number in the list of `mixtrain devices`.
    Adapter(usize),
    /// Any adapter, a software one too.
    Wgpu,
    /// The CPU.
    Cpu,
}

impl FromStr for Device {
    type Err = Error;

    /// From `auto`, `gpu`, `gpu:N`, `wgpu` or `cpu`.
    fn from_str(text: &str) -> Result<Self> {
        let names = [("auto", Self::Auto), ("gpu", Self::Gpu), ("wgpu", Self::Wgpu), ("cpu", Self::Cpu)];
        let text = text.trim().to_lowercase();
        let named = names.into_iter().find(|own| own.0 == text).map(|own| own.1);
        let numbered = || text.strip_prefix("gpu:")?.parse().ok().map(Self::Adapter);
        named.or_else(numbered).ok_or_else(|| Error::invalid("a device is auto, gpu, gpu:N, wgpu or cpu"))
    }
}

/// What the fused engine's training steps multiply. Scores are always in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Products {
    /// Operands of 16 bits, where the device multiplies those faster than f32.
    #[default]
    Auto,
    /// f32 on every device.
    F32,
}

/// How far a stage of a call has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Such as `preparing features`, `training` or `scoring`.
    pub stage: String,
    /// `rows` or `bytes`.
    pub unit: String,
    /// Units finished; 0 when the stage begins.
    pub done: u64,
    /// Units in the stage.
    pub total: u64,
}

type Callback = dyn Fn(&Progress) -> ControlFlow<()> + Send + Sync;

/// What every call needs besides its own options. Work runs on rayon's current pool.
#[derive(Clone)]
pub struct Context {
    /// Where models run.
    pub device: Device,
    /// The engine that runs the models.
    pub engine: Engine,
    /// The fused engine's kernels on an adapter.
    pub kernel: Kernel,
    /// The precision of the fused engine's training steps.
    pub products: Products,
    /// The most bytes of training data that stay on an adapter; by default, all that it has room for. The rest is streamed.
    pub gpu_memory: u64,
    /// The folder of the feature cache, if not `mixtrain` in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// The cache's greatest size in bytes.
    pub cache_limit: u64,
    /// The instruction set of the CPU's steps; by default the widest that it has.
    pub isa: Isa,
    callback: Option<Arc<Callback>>,
    #[cfg(feature = "gpu")]
    pub(crate) kinds: Vec<Arc<dyn mixtrain_burn::LayerKind>>,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            device: Device::default(),
            engine: Engine::default(),
            kernel: Kernel::default(),
            products: Products::default(),
            gpu_memory: u64::MAX,
            cache_dir: None,
            cache_limit: 64 << 30,
            isa: Isa::best(),
            callback: None,
            #[cfg(feature = "gpu")]
            kinds: Vec::new(),
        }
    }
}

impl Context {
    /// Calls `callback` often, from any thread. If it breaks, training saves a checkpoint and returns an error.
    pub fn on_progress(self, callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self { callback: Some(Arc::new(callback)), ..self }
    }

    /// Adds a kind of layer that `model.layers` may name, and takes the burn engine, which alone can run it.
    #[cfg(feature = "gpu")]
    pub fn with_layer(mut self, kind: impl mixtrain_burn::LayerKind + 'static) -> Self {
        self.kinds.push(Arc::new(kind));
        Self { engine: Engine::Burn, ..self }
    }

    /// The same context, for work whose progress is not shown.
    pub(crate) fn silent(&self) -> Self {
        Self { callback: None, ..self.clone() }
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.products == Products::F32
    }

    /// The choices that decide how a training step rounds, as the command line spells them.
    pub(crate) fn choices(&self) -> Choices {
        let spelling = |choice: &dyn std::fmt::Debug| format!("{choice:?}").to_lowercase();
        Choices { engine: spelling(&self.engine), kernel: spelling(&self.kernel), products: spelling(&self.products) }
    }

    pub(crate) fn cache(&self) -> Result<Cache> {
        let folder = self.cache_dir.clone().or_else(Cache::default_folder);
        let folder = folder.ok_or_else(|| Error::invalid("you have no home folder; give `cache_dir`"))?;
        Ok(Cache { folder, limit: self.cache_limit })
    }

    /// The callback, as the other crates report to it.
    pub fn reporter(&self) -> impl mixtrain_support::progress::Progress + use<> {
        Reporter { callback: self.callback.clone(), progress: Mutex::default(), is_stopped: AtomicBool::new(false) }
    }
}

struct Reporter {
    callback: Option<Arc<Callback>>,
    progress: Mutex<Progress>,
    is_stopped: AtomicBool,
}

impl Reporter {
    fn report(&self, change: impl FnOnce(&mut Progress)) {
        if let Some(callback) = &self.callback
            && let Ok(mut progress) = self.progress.lock()
        {
            change(&mut progress);
            self.is_stopped.fetch_or(callback(&progress).is_break(), Ordering::Relaxed);
        }
    }
}

impl mixtrain_support::progress::Progress for Reporter {
    fn start(&self, stage: &str, total: u64, unit: &str) {
        self.report(|progress| *progress = Progress { stage: stage.into(), unit: unit.into(), done: 0, total });
    }

    fn advance(&self, units: u64) {
        self.report(|progress| progress.done += units);
    }

    fn interrupted(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }
}
