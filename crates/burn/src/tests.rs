//! The CPU's engines against burn's stock autodiff and optimiser, and against the paper's SOAP.

mod cpu;
pub mod reference;
mod soap;
mod stock;
