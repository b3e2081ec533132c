//! The CubeCL kernels. The general ones and the fused one share their inputs, products, layers and loss.

// `#[cube]` makes launch functions with an argument for each of a kernel's, and cannot read every idiom.
#![allow(
    clippy::too_many_arguments,
    clippy::manual_is_multiple_of,
    clippy::manual_div_ceil,
    clippy::needless_range_loop,
    clippy::collapsible_if
)]

pub mod bases;
pub mod buffers;
pub mod fused;
pub mod general;
pub mod inputs;
pub mod layers;
pub mod math;
pub mod optimizer;
mod products;
pub mod sites;

pub use math::THREADS;
