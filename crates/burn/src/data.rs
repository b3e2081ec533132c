//! Blocks as a burn `Dataset` and `Batcher`, for any model.

mod batch;
mod causality;
mod sequence;
mod sequences;

pub use batch::{Batch, PreparedInputs, SequenceBatcher};
pub use causality::{Forward, check_causality};
pub use sequence::{Sequence, Widths};
pub use sequences::Sequences;
