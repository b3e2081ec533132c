//! Blocks as a burn `Dataset`, and the model as a burn `Module`. [`Burn`] trains it with stock autodiff: it is the
//! reference for all other engines, and the place to try a [`LayerKind`].
//!
//! This crate serves the `mixtrain` library and is not a stable interface.

mod batch;
pub mod data;
mod front;
mod kind;
mod kinds;
mod module;
mod stock;
#[cfg(test)]
mod tests;

pub use burn;
pub use kind::LayerKind;
pub use stock::Burn;
