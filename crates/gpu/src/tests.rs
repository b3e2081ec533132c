//! The kernels against the CPU, what a step costs, and the device's faults. The `burn` crate holds the CPU to autodiff.

mod choice;
mod costs;
mod faults;
mod half;
mod numbers;
mod setup;
