//! The kernels against burn's stock operations and the CPU, what a step costs, and the device's faults.

mod choice;
mod costs;
mod faults;
mod half;
mod numbers;
mod setup;
