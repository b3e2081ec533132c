//! Choosing where the model runs.

use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::layout::Layout;
use mixtrain_simd::Fused;

use crate::cpu::{self, CpuEngine};
use crate::engine::{Engine, State};
pub use crate::gpu::adapter::{Adapter, adapters};
use crate::gpu::{Gpu, GpuEngine, GpuScorer};
use crate::prepared::{Corpus, Prepared};
use crate::{Error, Result};

/// What the user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A hardware adapter if there is one, else the CPU.
    Auto,
    /// A hardware adapter.
    Gpu,
    /// Any adapter, a software one too.
    Wgpu,
    /// The CPU.
    Cpu,
}

/// An open device.
#[derive(Clone)]
pub struct Device(Kind);

#[derive(Clone)]
enum Kind {
    Cpu(Isa),
    Wgpu(Gpu),
}

/// Gives the coder's probability for each row of a block.
pub type Scorer<'a> = Box<dyn FnMut(&Prepared) -> Result<Vec<u16>> + 'a>;

impl Device {
    /// Opens a device. Up to `gpu_memory` bytes of training data stay on an adapter.
    pub fn open(choice: Choice, isa: Isa, gpu_memory: u64) -> Result<Self> {
        if choice == Choice::Cpu {
            return Ok(Self(Kind::Cpu(isa)));
        }
        let adapters = adapters();
        let opened = match adapters.iter().find(|adapter| !adapter.software || choice == Choice::Wgpu) {
            Some(adapter) => Gpu::open(adapter, gpu_memory),
            None if adapters.is_empty() => Err(Error::Other("no GPU adapter was found".into())),
            None => Err(Error::Other(format!("no GPU was found, only the software adapter {}", adapters[0].name))),
        };
        match opened {
            Ok(gpu) => Ok(Self(Kind::Wgpu(gpu))),
            Err(error) if choice == Choice::Auto => {
                tracing::info!("{error}; using the CPU");
                Ok(Self(Kind::Cpu(isa)))
            }
            Err(error) => Err(Error::Other(format!("{error}; install the GPU's Vulkan driver, or use --device cpu"))),
        }
    }

    /// `cpu` or `wgpu`.
    pub fn name(&self) -> &'static str {
        match self.0 {
            Kind::Cpu(_) => "cpu",
            Kind::Wgpu(_) => "wgpu",
        }
    }

    /// The adapter's name, or the CPU's instruction set and thread count.
    pub fn adapter(&self) -> String {
        match &self.0 {
            Kind::Cpu(isa) => format!("{}, {} threads", isa.name(), rayon::current_num_threads()),
            Kind::Wgpu(gpu) => gpu.name.clone(),
        }
    }

    /// A model, ready to score blocks.
    pub fn scorer(&self, layout: &Layout, weights: &[f32]) -> Result<Scorer<'static>> {
        Ok(match &self.0 {
            Kind::Cpu(isa) => {
                let model = Fused::new(*isa, layout, weights);
                Box::new(move |block| Ok(cpu::probabilities(&model, block)))
            }
            Kind::Wgpu(gpu) => {
                let mut scorer = GpuScorer::new(gpu, layout, weights);
                Box::new(move |block| scorer.probabilities(block))
            }
        })
    }

    /// An engine for batches of at most `batch` sequences.
    pub(crate) fn engine<'a>(
        &self,
        layout: &Layout,
        corpus: Corpus<'a>,
        batch: usize,
        state: &State,
    ) -> Result<Box<dyn Engine + 'a>> {
        Ok(match &self.0 {
            Kind::Cpu(isa) => Box::new(CpuEngine::new(*isa, layout, corpus, state)),
            Kind::Wgpu(gpu) => Box::new(GpuEngine::new(gpu, layout, corpus, batch, state)?),
        })
    }
}
