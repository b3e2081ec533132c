//! Arithmetic that gives the same bits on every machine and at every vector width.

pub mod buffer;
pub mod isa;
pub mod lanes;
pub mod math;
