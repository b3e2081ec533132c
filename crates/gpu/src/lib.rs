//! The fused engine on a GPU, as CubeCL kernels on wgpu.
//!
//! Stored integers are uploaded, inputs are made on the device, and a step reads nothing back. Work is cut into chunks
//! and shards that keep within the adapter's limits. `plan.rs` and `kernels/strips.rs` are the places to start reading.
//!
//! This crate serves the `mixtrain` library and is not a stable interface.

pub mod adapter;
mod choice;
pub mod connection;
mod descent;
mod device;
mod geometry;
mod kernels;
mod measure;
mod model;
mod optimizer;
mod pass;
mod plan;
mod scorer;
mod slots;
mod staging;
mod starvation;
mod steps;
mod store;
#[cfg(test)]
mod tests;

use mixtrain_runtime::spec::{FrontKind, Shape};
use mixtrain_support::Result;
use mixtrain_train::checks;
use mixtrain_train::engine::{BoxedTrainer, Description, DeviceKind, Engine, EngineKind, KernelChoice, Scorer, State};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::trial::Trial;

use self::adapter::Language;
pub use self::adapter::{Adapter, adapters};
use self::choice::choose;
use self::descent::PlacedOptimizer;
use self::device::Device;
use self::measure::Timing;
use self::pass::Pass;
use self::plan::DispatchPlan;
use self::scorer::Scores;
use self::steps::Steps;

/// Our kernels on an open adapter.
#[derive(Clone)]
pub struct Gpu {
    device: Device,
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
        let language = if wants_half { adapter.language_for_matrices() } else { Language::Wgsl };
        Ok(Self { device: Device::new(adapter, language)?, memory, kernels, verifies_kernels: true })
    }

    /// The pass that the options name, without a trial against the CPU.
    fn unverified_pass(&self, shape: &Shape, batch: usize) -> Result<Pass> {
        let plan = DispatchPlan::training(shape, self.device.fragment)?;
        Pass::new(&self.device, plan, self.kernels != KernelChoice::General, batch)
    }

    fn steps<'a>(&self, shape: &Shape, corpus: &'a Corpus, batch: usize, state: &State) -> Result<Steps<'a>> {
        checks::start(shape, corpus, batch, state)?;
        // A foreign layer is refused before the trial, since the CPU's reference has no code for it either.
        DispatchPlan::scoring(shape)?;
        let device = &self.device;
        let is_rotated = !state.optimizer.bases.is_empty();
        device.open().guard(|| {
            let pass = match self.verifies_kernels {
                true => choose(device, &Trial::new(shape, corpus, is_rotated), self.kernels, batch)?,
                false => self.unverified_pass(shape, batch)?,
            };
            Steps::new(pass, shape, corpus, state, self.memory)
        })
    }

    /// The seconds that a step over `batch` sequences spends in each dispatch of its pass, and in the optimiser.
    pub fn stage_seconds(
        &self,
        shape: &Shape,
        corpus: &Corpus,
        batch: usize,
        state: &State,
        update: Update,
    ) -> Result<Vec<(String, f64)>> {
        self.device.open().guard(|| {
            let pass = self.unverified_pass(shape, batch)?;
            Timing::new(shape, corpus, &state.weights, &pass)?.stages(&pass, batch, state, update)
        })
    }

    /// The bytes a second at which the host streams `order`, `window` sequences at a time, to a device that does nothing with it.
    pub fn streaming_rate(&self, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
        self.device.open().guard(|| measure::feed_rate(&self.device, corpus, order, window))
    }

    /// The device's floating-point operations a second, in the precision that it would train with.
    pub fn peak_flops(&self) -> Result<f64> {
        self.device.open().guard(|| measure::peak_flops(&self.device, self.device.fragment))
    }

    /// Whether the CPU emulates the adapter.
    pub fn is_software(&self) -> bool {
        self.device.is_software
    }

    /// The precision of the products that it would train with.
    pub fn products(&self) -> &'static str {
        if self.device.fragment.is_some() { "f16" } else { "f32" }
    }
}

impl Engine for Gpu {
    fn describe(&self) -> Description {
        let adapter = self.device.open().adapter.name.clone();
        Description { engine: EngineKind::Fused, device: DeviceKind::Wgpu, adapter }
    }

    fn supports(&self, front: FrontKind, is_rounded: bool) -> bool {
        plan::has_front(front) && !is_rounded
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
