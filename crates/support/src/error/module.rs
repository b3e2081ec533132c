//! The ways in which someone's burn module can be unfit to score.

/// Why a model's score would mean nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModuleFault {
    /// Its output has another shape than the labels.
    #[error("the model gives a tensor of {found:?}, not a logit for each of {expected:?} sequences and rows")]
    Shape {
        /// What it gave.
        found: [usize; 2],
        /// The labels' shape.
        expected: [usize; 2],
    },
    /// It gives a NaN.
    #[error("the model gives a logit that is not a number")]
    NotANumber,
    /// Its outputs cannot be read from the device.
    #[error("the model's logits cannot be read: {0}")]
    Unreadable(String),
    /// It gives other outputs for the same batch.
    #[error("the model gives other logits for the same batch, so no decoder could follow it; leave out what is random")]
    Unsteady,
    /// An output depends on its own row's bit or on a later row.
    #[error(
        "the model is not causal: its logit for row {row} moves when that row's bit and the later rows are changed, and \
         no decoder has those"
    )]
    ReadsAhead {
        /// The row of the sequence whose output moved.
        row: usize,
    },
    /// An output depends on another sequence of the batch.
    #[error(
        "the model is not causal: its logits move when the batch's other sequences are changed, and those may come later"
    )]
    ReadsOtherSequences,
}
