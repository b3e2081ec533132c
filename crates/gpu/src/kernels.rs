//! The CubeCL kernels.
//!
//! None checks an index, since those checks cost registers. Each file starts with the layout of its buffers, and whatever
//! launches a kernel allocates them from the same plan.

// `#[cube]` makes launch functions with an argument for each of a kernel's, and cannot read every idiom.
#![allow(
    clippy::too_many_arguments,
    clippy::manual_is_multiple_of,
    clippy::manual_div_ceil,
    clippy::needless_range_loop,
    clippy::collapsible_if
)]

pub mod bands;
pub mod bases;
pub mod buffers;
mod dropout;
mod inputs;
mod layers;
mod loss;
pub mod math;
pub mod multiplier;
pub mod optimizer;
mod pools;
mod products;
pub mod rounding;
mod rows;
mod scan;
pub mod schedule;
pub mod stages;
pub mod strips;

pub use rows::table;
