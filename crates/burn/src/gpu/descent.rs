//! Where the optimiser runs.

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_train::Result;
use mixtrain_train::optimizer::{OptimizerState, Update};

use super::link::Link;
use super::model::Model;
use super::optimizer::Optimizer;

/// SOAP's work grows with the cube of a side. Past this one a software adapter takes minutes for what the same
/// processor does directly in seconds.
const SOFTWARE_SIDE: usize = 512;

pub enum Descent {
    Device(Box<Optimizer>),
    Host(mixtrain_cpu::Optimizer),
}

impl Descent {
    pub fn new(link: &Link, shape: &Shape, state: &OptimizerState) -> Result<Self> {
        let is_wide = shape.matrices.iter().any(|matrix| matrix.rows.max(matrix.cols) > SOFTWARE_SIDE);
        if link.is_software && is_wide && !state.bases.is_empty() {
            tracing::info!("the model is too wide for a software adapter's optimiser, so that runs on the CPU");
            return Ok(Self::Host(mixtrain_cpu::Optimizer::new(Isa::best(), shape, state)));
        }
        Ok(Self::Device(Box::new(Optimizer::new(link, shape, state)?)))
    }

    /// Moves the model's weights against its gradient, and returns roughly the multiplications that it has queued.
    pub fn step(&mut self, link: &Link, model: &Model, update: &Update) -> Result<usize> {
        match self {
            Self::Device(optimizer) => {
                optimizer.step(model, update);
                Ok(optimizer.work(update))
            }
            Self::Host(optimizer) => {
                let mut weights = link.read(&model.weights, model.flat)?;
                optimizer.step(&mut weights, &link.read(&model.gradient, model.flat)?, update);
                link.write(&model.weights, 0, bytemuck::cast_vec(weights));
                model.round(link);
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
