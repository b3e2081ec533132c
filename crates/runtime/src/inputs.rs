//! A row's inputs, from its columns and from earlier bits. `header/inputs.h` is the C twin.

mod experts;
mod history;
mod keyed;
pub mod means;
mod places;
pub mod recording;
pub mod row;
pub mod sides;
mod slot;
mod slots;
mod spans;
mod tables;
mod text;

pub use history::History;
