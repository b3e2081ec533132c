//! The engines of a device, and what the benchmark can measure of each beside its steps.

use std::hint::black_box;
use std::time::Instant;

use mixtrain_cpu::Cpu;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::engine::Engine;
use mixtrain_train::prepared::Corpus;
use rayon::prelude::*;

use super::workload::Workload;
use crate::context::Context;
use crate::engines;

/// An engine under test.
pub trait Subject: Engine {
    /// Whether it runs our kernels on a hardware GPU.
    fn is_card(&self) -> bool {
        false
    }

    /// The same engine with room for only `bytes` of rows, if it keeps rows in device memory.
    fn with_memory(&self, _bytes: u64) -> Option<Box<dyn Engine>> {
        None
    }

    /// The device's peak floating-point operations a second at these `products`, if that can be measured.
    fn peak(&self, _products: &str) -> Result<Option<f64>> {
        Ok(None)
    }

    /// The name and the seconds of each part of a step, if the host's clock cannot show them.
    fn stages(&self, _workload: &Workload) -> Result<Option<Vec<(String, f64)>>> {
        Ok(None)
    }

    /// The bytes a second at which the host hands over the sequences of `order`, `window` of them at a time.
    fn feed_rate(&self, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
        let words = corpus.tile_shape().sequence_words();
        let mut target = vec![1; window * words];
        let began = Instant::now();
        for ids in order.chunks(window) {
            target
                .par_chunks_mut(words)
                .zip(ids)
                .for_each(|(target, &id)| target.copy_from_slice(corpus.source(id).words));
            black_box(&target);
        }
        Ok((4 * words * order.len()) as f64 / began.elapsed().as_secs_f64())
    }
}

impl Subject for Cpu {
    fn peak(&self, products: &str) -> Result<Option<f64>> {
        Ok((products == "f32").then(|| self.peak_flops()))
    }
}

#[cfg(feature = "gpu")]
impl Subject for mixtrain_burn::Burn {}

#[cfg(feature = "gpu")]
impl Subject for mixtrain_gpu::Gpu {
    fn is_card(&self) -> bool {
        !self.is_software()
    }

    fn with_memory(&self, bytes: u64) -> Option<Box<dyn Engine>> {
        let mut gpu = self.clone();
        gpu.memory = bytes;
        Some(Box::new(gpu))
    }

    fn peak(&self, products: &str) -> Result<Option<f64>> {
        (products == self.products()).then(|| self.peak_flops()).transpose()
    }

    fn stages(
        &self,
        Workload { shape, corpus, schedule, start, bits }: &Workload,
    ) -> Result<Option<Vec<(String, f64)>>> {
        let update = schedule.update(0, schedule.batch * shape.sequence_rows);
        self.stage_seconds(shape, corpus, schedule.batch, start, update, *bits).map(Some)
    }

    fn feed_rate(&self, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
        self.streaming_rate(corpus, order, window)
    }
}

/// The engines that a run may take by default, and then those that must be asked for.
pub type Subjects = [Vec<Box<dyn Subject>>; 2];

fn on_cpu(isa: Isa) -> Subjects {
    let usual = Cpu::new(isa, false);
    [vec![Box::new(usual)], Vec::from_iter(usual.has_integer_products().then(|| Box::new(Cpu::exact(isa)) as _))]
}

#[cfg(not(feature = "gpu"))]
pub fn open(context: &Context) -> Result<Subjects> {
    engines::adapter(context.device).map(|_| on_cpu(context.isa))
}

#[cfg(feature = "gpu")]
pub fn open(context: &Context) -> Result<Subjects> {
    use mixtrain_gpu::Gpu;

    use crate::context::Kernel;

    let both_kernels = |gpu: Gpu| {
        Vec::from([Kernel::Fused, Kernel::General].map(|kernels| {
            let mut gpu = gpu.clone();
            gpu.kernels = kernels;
            // The engine's own trial would replace a wrong kernel, and so hide it from the check.
            gpu.verifies_kernels = false;
            Box::new(gpu) as Box<dyn Subject>
        }))
    };
    let adapter = engines::adapter(context.device)?;
    let [usual, mut others] = match &adapter {
        None => on_cpu(context.isa),
        Some(adapter) => {
            let open = |exact: bool| Gpu::open(adapter, u64::MAX, Kernel::Fused, exact);
            let usual = open(false)?;
            let exact = (usual.products() != "f32").then(|| open(true)).transpose()?;
            [both_kernels(usual), exact.map(both_kernels).unwrap_or_default()]
        }
    };
    others.push(Box::new(mixtrain_burn::Burn::new(adapter.as_ref(), context.isa, Vec::new())?));
    Ok([usual, others])
}
