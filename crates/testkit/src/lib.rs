//! Seeded recordings, specs and prepared blocks for the tests of every crate.

pub mod draw;
pub mod engines;
pub mod fixture;
pub mod foreign;
pub mod synthetic;
