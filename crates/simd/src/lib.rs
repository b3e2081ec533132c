//! The fused CPU step: features, layers, loss and gradients of a sequence while it is in cache,
//! and the optimiser. The instruction set is picked at run time.
//!
//! This crate serves `mixtrain-train` and is not a stable interface.

mod dropout;
mod features;
mod matmul;
mod optimizer;
mod peak;
mod step;
mod tile;

pub use dropout::Dropout;
pub use features::Sequence;
pub use optimizer::{Optimizer, OptimizerState, Update};
pub use peak::peak_flops;
pub use step::Fused;
