//! The fused CPU path against burn's stock operations, and the fixtures that the GPU tests share.

mod cpu;
pub mod fixture;
pub mod stock;
