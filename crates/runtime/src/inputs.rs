//! A row's inputs, from its columns and from earlier bits. `header/inputs.h` is the C twin.

pub mod experts;
pub mod groups;
mod history;
pub mod keyed;
pub mod means;
pub mod places;
pub mod row;
pub mod slot;
pub mod slots;
mod tables;
pub mod text;

pub use history::History;
