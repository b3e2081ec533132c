//! The fused engine on the CPU: inputs, layers, loss and gradient of a sequence while it is in cache,
//! and the optimiser. The instruction set is picked at run time.
//!
//! This crate serves the `mixtrain` library and is not a stable interface.

mod engine;
mod front;
mod fused;
mod inputs;
mod int16;
mod layers;
mod matmul;
mod optimizer;
mod peak;
mod products;
mod sequence;
mod steps;
#[cfg(test)]
mod tests;
mod wide;

pub use engine::Cpu;
pub use inputs::Inputs;
pub use optimizer::Optimizer;
pub use steps::{Backpropagation, HostSteps};
