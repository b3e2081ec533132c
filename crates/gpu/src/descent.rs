//! Where the optimiser runs.

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::optimizer::{OptimizerState, Update};

use crate::device::Device;
use crate::kernels::bases;
use crate::model::Model;
use crate::optimizer::Optimizer;

/// SOAP's work grows with the cube of a side. With a longer side than this, a software adapter takes minutes for what
/// the CPU's own code does in seconds.
const SOFTWARE_SIDE: usize = 512;

pub enum PlacedOptimizer {
    Device(Box<Optimizer>),
    Host(mixtrain_cpu::Optimizer),
}

impl PlacedOptimizer {
    pub fn new(device: &Device, shape: &Shape, state: &OptimizerState) -> Result<Self> {
        let longest = Optimizer::longest_side(shape);
        let is_slow = device.is_software && longest > SOFTWARE_SIDE;
        if !state.bases.is_empty() && (is_slow || bases::workgroup_bytes(longest) > device.workgroup_bytes) {
            return Ok(Self::Host(mixtrain_cpu::Optimizer::new(Isa::best(), shape, state)));
        }
        Ok(Self::Device(Box::new(Optimizer::new(device, shape, state)?)))
    }

    /// Moves the model's weights against its gradient, and returns roughly the multiplications that it has queued.
    pub fn step(&mut self, device: &Device, model: &Model, update: &Update) -> Result<usize> {
        match self {
            Self::Device(optimizer) => Ok(optimizer.step(model, update)),
            Self::Host(optimizer) => {
                let mut weights = device.read(&model.weights, model.flat)?;
                optimizer.step(&mut weights, &device.read(&model.gradient, model.flat)?, update);
                device.write(&model.weights, 0, bytemuck::cast_vec(weights));
                model.round(device);
                Ok(0)
            }
        }
    }

    pub fn state(&self) -> Result<OptimizerState> {
        match self {
            Self::Device(optimizer) => optimizer.state(),
            Self::Host(optimizer) => Ok(optimizer.state()),
        }
    }

    /// The dispatches of a step without a refresh.
    pub fn dispatches(&self) -> usize {
        match self {
            Self::Device(optimizer) => optimizer.dispatches(),
            Self::Host(_) => 0,
        }
    }
}
