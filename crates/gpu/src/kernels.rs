//! The CubeCL kernels.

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
pub mod dropout;
mod inputs;
mod layers;
mod loss;
pub mod math;
pub mod multiplier;
pub mod optimizer;
mod products;
mod rows;
mod scan;
pub mod stages;
pub mod strips;

pub use rows::table;
