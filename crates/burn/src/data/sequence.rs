//! One item of the data set: consecutive coded rows, on the host.

use std::ops::Range;

/// How many values of each kind a row has. A [`Batch`](super::Batch) lacks the tensor of a kind that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Widths {
    /// The experts.
    pub experts: usize,
    /// The side columns.
    pub sides: usize,
    /// The context columns.
    pub contexts: usize,
    /// The bytes before the row's own: 8, or 0 where the rows spell no text.
    pub bytes: usize,
    /// Whether the bit's place in its byte is known.
    pub has_place: bool,
    /// Whether the compressor's answer was asked for.
    pub has_answer: bool,
    /// The columns with the role `final`, which are part of that answer.
    pub final_columns: usize,
    /// mixtrain's own inputs, if they were asked for.
    pub prepared: usize,
}

/// The parts of a row, in the order in which they lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Experts,
    Sides,
    Contexts,
    Bytes,
    Partial,
    Place,
    FinalLogit,
    FinalColumns,
    Prepared,
    Sign,
    Reference,
    Label,
    Mask,
}

impl Widths {
    fn of_parts(&self) -> [usize; Part::Mask as usize + 1] {
        let one_if = usize::from;
        [
            self.experts,
            self.sides,
            self.contexts,
            self.bytes,
            one_if(self.bytes > 0),
            one_if(self.has_place),
            one_if(self.has_answer),
            self.final_columns,
            self.prepared,
            one_if(self.prepared > 0),
            one_if(self.prepared > 0),
            1,
            1,
        ]
    }

    /// Where a part lies in a row.
    pub(super) fn span(&self, part: Part) -> Range<usize> {
        let widths = self.of_parts();
        let start = widths[..part as usize].iter().sum();
        start..start + widths[part as usize]
    }

    pub(super) fn total(&self) -> usize {
        self.span(Part::Mask).end
    }
}

/// Consecutive coded rows of one block. [`SequenceBatcher`](super::SequenceBatcher) makes tensors of them.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub(super) widths: Widths,
    /// The rows that are in use. Zeros follow them.
    pub(super) rows: usize,
    /// Row after row. Every index is below 2^24, so an f32 holds it exactly.
    pub(super) values: Vec<f32>,
}

impl Sequence {
    pub(super) fn padded_rows(&self) -> usize {
        self.values.len() / self.widths.total()
    }

    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.widths.total()..][..self.widths.total()]
    }

    pub(super) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.widths.total()..][..self.widths.total()]
    }
}
