//! The engines that run on burn. [`Gpu`] runs our own CubeCL kernels through wgpu. [`Burn`] trains the model as a
//! burn `Module` with stock autodiff: it is the reference for all others, and the place to try a [`LayerKind`].
//!
//! This crate serves the `mixtrain` library and is not a stable interface.

mod adapter;
mod batch;
mod checks;
mod connection;
mod gpu;
mod kind;
mod kinds;
mod module;
mod stock;
#[cfg(test)]
mod tests;

pub use adapter::{Adapter, adapters};
pub use burn;
pub use gpu::{Gpu, Kernels};
pub use kind::LayerKind;
pub use stock::Burn;
