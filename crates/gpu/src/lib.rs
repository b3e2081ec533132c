//! The fused engine on a GPU, as CubeCL kernels on wgpu.
//!
//! Stored integers are uploaded, inputs are made on the device, and a step reads nothing back. Work is cut into chunks
//! and shards that keep within the adapter's limits. `plan.rs` and `kernels/strips.rs` are the places to start reading.
//!
//! This crate serves the `mixtrain` library and is not a stable interface.

pub mod adapter;
mod choice;
pub mod connection;
mod device;
mod geometry;
mod kernels;
mod measure;
mod model;
mod optimizer;
mod pass;
mod plan;
mod queue;
mod scorer;
mod slots;
mod staging;
mod starvation;
mod steps;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_support::Result;
use mixtrain_train::checks;
use mixtrain_train::engine::{BoxedTrainer, Description, DeviceKind, Engine, EngineKind, KernelChoice, Scorer, State};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::trial::Trial;

use self::adapter::Language;
pub use self::adapter::{Adapter, adapters};
use self::choice::choose;
use self::device::Device;
use self::measure::Timing;
use self::pass::Pass;
use self::plan::DispatchPlan;
use self::scorer::Scores;
use self::steps::{PlacedOptimizer, Steps};

/// Our kernels on an open adapter.
#[derive(Clone)]
pub struct Gpu {
    /// The adapter as a device for WGSL, which scores, and trains in f32.
    device: Device,
    /// The same adapter as a device for SPIR-V, if training is to try its f16 products.
    half: Option<Device>,
    /// The most bytes of training data that stay on the device, if it has room for them. `u64::MAX` sets no limit.
    pub memory: u64,
    /// How a step's stages are dispatched.
    pub kernels: KernelChoice,
    /// Whether kernels must pass a trial before they train. A caller that checks them itself may switch it off.
    pub verifies_kernels: bool,
}

impl Gpu {
    /// Opens a device of its own on `adapter`. With `exact`, no product is taken in half precision.
    pub fn open(adapter: &Adapter, memory: u64, kernels: KernelChoice, exact: bool) -> Result<Self> {
        // A software adapter is slower at cooperative matrices than without, so it uses them only if a kernel is named.
        let wants_half = !exact && (kernels != KernelChoice::Auto || !adapter.software);
        let device = Device::new(adapter, Language::Wgsl)?;
        let half = (wants_half && adapter.has_matrices()).then(|| Device::new(adapter, Language::Spirv));
        let half = half.and_then(|opened| opened.inspect_err(|why| tracing::warn!("doing without f16: {why}")).ok());
        Ok(Self { device, half: half.filter(|half| half.fragment.is_some()), memory, kernels, verifies_kernels: true })
    }

    /// The device that training tries first.
    fn preferred(&self) -> &Device {
        self.half.as_ref().unwrap_or(&self.device)
    }

    /// The device for f16, unless the model has no hidden layer, and so nothing to multiply.
    fn half_for(&self, shape: &Shape) -> Option<&Device> {
        self.half.as_ref().filter(|_| !shape.layers.is_empty())
    }

    /// The pass that the options name, without a trial against the CPU.
    fn unverified_pass(&self, shape: &Shape, batch: usize) -> Result<Pass> {
        let device = self.half_for(shape).unwrap_or(&self.device);
        let plan = DispatchPlan::training(shape, device.fragment)?;
        device.open().guard(|| Pass::new(device, plan, self.kernels != KernelChoice::General, batch))
    }

    fn steps<'a>(&self, shape: &Shape, corpus: &'a Corpus, batch: usize, state: &State) -> Result<Steps<'a>> {
        checks::start(shape, corpus, batch, state)?;
        // A foreign layer is refused before the trial, since the CPU's reference has no code for it either.
        DispatchPlan::scoring(shape)?;
        let trial = || Trial::new(shape, corpus, batch, !state.optimizer.bases.is_empty());
        let pass = match self.verifies_kernels {
            true => choose(self.half_for(shape), &self.device, &trial(), self.kernels)?,
            false => self.unverified_pass(shape, batch)?,
        };
        pass.device.open().guard(|| Steps::new(pass, shape, corpus, state, self.memory))
    }

    /// The seconds that a step over `batch` sequences spends in each dispatch of its pass, and in the optimiser.
    pub fn stage_seconds(
        &self,
        shape: &Shape,
        corpus: &Corpus,
        batch: usize,
        state: &State,
        update: Update,
        bits: Option<WeightBits>,
    ) -> Result<Vec<(String, f64)>> {
        let pass = self.unverified_pass(shape, batch)?;
        let stages = || Timing::new(shape, corpus, &state.weights, &pass)?.stages(&pass, batch, state, update, bits);
        pass.device.open().guard(stages)
    }

    /// The bytes a second at which the host streams `order`, `window` sequences at a time, to a device that does nothing with it.
    pub fn streaming_rate(&self, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
        self.preferred().open().guard(|| measure::feed_rate(self.preferred(), corpus, order, window))
    }

    /// The device's floating-point operations a second, in the precision that it would train with.
    pub fn peak_flops(&self) -> Result<f64> {
        let device = self.preferred();
        device.open().guard(|| measure::peak_flops(device, device.fragment))
    }

    /// Whether the CPU emulates the adapter.
    pub fn is_software(&self) -> bool {
        self.device.is_software
    }

    /// The precision of the products that it would train with.
    pub fn products(&self) -> &'static str {
        if self.half.is_some() { "f16" } else { "f32" }
    }
}

impl Engine for Gpu {
    fn describe(&self) -> Description {
        let adapter = self.device.open().adapter.name.clone();
        Description { engine: EngineKind::Fused, device: DeviceKind::Wgpu, adapter }
    }

    fn trainer<'a>(&self, shape: &Shape, corpus: &'a Corpus, batch: usize, state: &State) -> Result<BoxedTrainer<'a>> {
        let steps = self.steps(shape, corpus, batch, state)?;
        if self.verifies_kernels {
            let share = 100 * steps.store.slots.count() / corpus.sequences();
            let Steps { pass, optimizer, .. } = &steps;
            tracing::info!("using `kernel` {}, with {} products", pass.name(), pass.products());
            tracing::info!("{share}% of the training split stays on the device");
            if matches!(optimizer, PlacedOptimizer::Host(_)) {
                tracing::info!("the model is too wide for this adapter's optimiser, so that runs on the CPU");
            }
        }
        Ok(Box::new(steps))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        checks::weights(shape, weights)?;
        let open = self.device.open();
        let mut scores = open.guard(|| Scores::new(&self.device, shape, weights))?;
        Ok(Box::new(move |block| open.guard(|| scores.logits(block))))
    }
}
