//! The engines of a device, and what the benchmark can ask of each beside its steps.

use std::cell::OnceCell;

use mixtrain_cpu::{Cpu, peak_flops};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::engine::Engine;
use mixtrain_train::prepared::Corpus;

use super::StageTime;
use super::timing::{Steps, gather_rate};
use crate::context::Context;
use crate::engines;

pub trait Subject {
    fn engine(&self) -> &dyn Engine;

    /// Whether it is our kernels on hardware.
    fn is_card(&self) -> bool {
        false
    }

    /// The same engine with room for only so many bytes of rows, if it keeps rows in a memory of its own.
    fn with_memory(&self, _bytes: u64) -> Option<Box<dyn Engine>> {
        None
    }

    /// The device's floating-point operations a second at these `products`, if that can be measured.
    fn peak_flops(&self, _products: &str) -> Result<Option<f64>> {
        Ok(None)
    }

    /// The parts of a step, if the host's own clock does not show them.
    fn stages(&self, _steps: &Steps) -> Result<Option<Vec<StageTime>>> {
        Ok(None)
    }

    /// The bytes a second at which the host hands over `order`, `window` sequences at a time.
    fn feed_rate(&self, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
        Ok(gather_rate(corpus, order, window))
    }
}

struct OnCpu {
    engine: Cpu,
    isa: Isa,
    peak: OnceCell<f64>,
}

impl Subject for OnCpu {
    fn engine(&self) -> &dyn Engine {
        &self.engine
    }

    fn peak_flops(&self, products: &str) -> Result<Option<f64>> {
        Ok((products == "f32").then(|| *self.peak.get_or_init(|| peak_flops(self.isa))))
    }
}

pub struct Subjects {
    /// What a run may take unless it is told otherwise. Every model is measured on these.
    pub usual: Vec<Box<dyn Subject>>,
    /// Those that must be asked for, which are measured on the first model alone.
    others: Vec<Box<dyn Subject>>,
}

impl Subjects {
    fn on_cpu(isa: Isa) -> Self {
        let subject = |engine: Cpu| Box::new(OnCpu { engine, isa, peak: OnceCell::new() }) as Box<dyn Subject>;
        let usual = Cpu::new(isa, false);
        let exact = usual.has_integer_products().then(|| subject(Cpu::exact(isa)));
        Self { usual: vec![subject(usual)], others: Vec::from_iter(exact) }
    }

    #[cfg(not(feature = "gpu"))]
    pub fn open(context: &Context) -> Result<Self> {
        engines::require_cpu(context.device)?;
        Ok(Self::on_cpu(context.isa))
    }

    #[cfg(feature = "gpu")]
    pub fn open(context: &Context) -> Result<Self> {
        let adapter = engines::adapter(context.device)?;
        let mut subjects = adapter.as_ref().map_or_else(|| Ok(Self::on_cpu(context.isa)), on_adapter::subjects)?;
        subjects.others.push(Box::new(mixtrain_burn::Burn::new(adapter.as_ref(), context.isa, Vec::new())?));
        Ok(subjects)
    }

    /// The subjects of the `index`th model.
    pub fn for_case(&self, index: usize) -> impl Iterator<Item = &dyn Subject> {
        self.usual.iter().chain(self.others.iter().filter(move |_| index == 0)).map(|subject| &**subject)
    }
}

#[cfg(feature = "gpu")]
mod on_adapter {
    use mixtrain_burn::Burn;
    use mixtrain_gpu::{Adapter, Gpu};
    use mixtrain_train::engine::KernelChoice;

    use super::*;

    impl Subject for Burn {
        fn engine(&self) -> &dyn Engine {
            self
        }
    }

    struct OnGpu {
        gpu: Gpu,
        is_card: bool,
        peak: OnceCell<f64>,
    }

    impl Subject for OnGpu {
        fn engine(&self) -> &dyn Engine {
            &self.gpu
        }

        fn is_card(&self) -> bool {
            self.is_card
        }

        fn with_memory(&self, bytes: u64) -> Option<Box<dyn Engine>> {
            let mut gpu = self.gpu.clone();
            gpu.memory = bytes;
            Some(Box::new(gpu))
        }

        fn peak_flops(&self, products: &str) -> Result<Option<f64>> {
            if self.peak.get().is_none() {
                self.peak.set(self.gpu.peak_flops()?).ok();
            }
            Ok(self.peak.get().copied().filter(|_| products == self.gpu.products()))
        }

        fn stages(&self, Steps { shape, corpus, schedule, start }: &Steps) -> Result<Option<Vec<StageTime>>> {
            let update = schedule.update(0, schedule.batch * shape.sequence_rows);
            let stages = self.gpu.stage_seconds(shape, corpus, schedule.batch, start, update)?;
            Ok(Some(stages.into_iter().map(|(name, seconds)| StageTime { name, seconds }).collect()))
        }

        fn feed_rate(&self, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
            self.gpu.feed_rate(corpus, order, window)
        }
    }

    pub fn subjects(adapter: &Adapter) -> Result<Subjects> {
        let subject = |gpu: &Gpu, kernels: KernelChoice| {
            let mut gpu = gpu.clone();
            gpu.kernels = kernels;
            // A trial would put another kernel in the place of one that is wrong, and hide it from the check.
            gpu.verifies_kernels = false;
            Box::new(OnGpu { gpu, is_card: !adapter.software, peak: OnceCell::new() }) as Box<dyn Subject>
        };
        let open = |exact: bool| Gpu::open(adapter, u64::MAX, KernelChoice::Fused, exact);
        let usual = open(false)?;
        let exact = (usual.products() != "f32").then(|| open(true)).transpose()?;
        let both = |gpu: &Gpu| vec![subject(gpu, KernelChoice::Fused), subject(gpu, KernelChoice::General)];
        Ok(Subjects { usual: both(&usual), others: exact.as_ref().map(both).unwrap_or_default() })
    }
}
