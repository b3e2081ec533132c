//! Where every input, gate and weight lies. All engines share this layout.
//!
//! ```text
//! inputs   leads | running means | confidence | byte bits | context columns | 1
//! gates    experts | bias
//! weights  first | second | output     (row-major; a matrix's last row in use is its bias)
//! ```
//!
//! Matrices are padded with zeros to multiples of [`LANES`] both ways. Padding gets no gradient,
//! so it stays zero, and it is never stored.

use crate::features::Mean;
use crate::spec::{Body, Mode};

/// Rows in a sequence: the recurrent layer starts afresh this often.
pub const SEQUENCE_ROWS: usize = 64;
/// Floats in the widest vector register.
pub const LANES: usize = 16;
/// Inputs that describe the reference's confidence.
pub const CONFIDENCE_INPUTS: usize = 4;
/// Inputs for the bit's place (8), the bits so far of its byte (7) and the last byte (8).
pub const BYTE_INPUTS: usize = 23;
/// The value of one count of a context column.
pub const CONTEXT_SCALE: f32 = 1.0 / 32.0;
/// What a lead is multiplied by before its gate.
pub const LEAD_SCALE: f32 = 0.25;
/// What a lead is multiplied by before it is squashed into an input.
pub const LEAD_GAIN: f32 = 2.0;

/// `count` rounded up to whole vectors.
pub const fn padded(count: usize) -> usize {
    count.next_multiple_of(LANES)
}

/// One layer's place in the flat weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// Index of its first weight.
    pub offset: usize,
    /// The row that holds the bias; the rows before it take the layer's inputs.
    pub bias_row: usize,
    /// Stored rows.
    pub rows: usize,
    /// Stored columns.
    pub cols: usize,
}

impl Matrix {
    /// Its range in the flat weights.
    pub fn span(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.rows * self.cols
    }
}

/// A stored tensor: part of a matrix without the padding.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// `family.weight` or `family.bias`.
    pub name: String,
    /// `[inputs, outputs]` or `[outputs]`.
    pub shape: Vec<usize>,
    /// Where each element, in row-major order, lies in the flat weights.
    pub indices: Vec<usize>,
}

/// The sizes and positions that follow from a model's definition.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// Where the reference logit comes from.
    pub mode: Mode,
    /// The layers between inputs and gates.
    pub body: Body,
    /// Units in each hidden layer; 0 in a linear model.
    pub width: usize,
    /// Columns in a stored row.
    pub stored_columns: usize,
    /// The stored column of each expert that the model reads.
    pub experts: Vec<usize>,
    /// Logit per count, for each of those experts.
    pub scales: Vec<f32>,
    /// The running means.
    pub means: Vec<Mean>,
    /// Whether the byte's place and bits are inputs.
    pub byte_inputs: bool,
    /// Context columns in a row.
    pub context: usize,
}

impl Layout {
    /// Index of the first confidence input.
    pub fn confidence_at(&self) -> usize {
        self.experts.len() + self.means.len()
    }

    /// Index of the first byte input.
    pub fn bytes_at(&self) -> usize {
        self.confidence_at() + CONFIDENCE_INPUTS
    }

    /// Index of the first context input.
    pub fn context_at(&self) -> usize {
        self.bytes_at() + if self.byte_inputs { BYTE_INPUTS } else { 0 }
    }

    /// Inputs, without the constant 1.
    pub fn inputs(&self) -> usize {
        self.context_at() + self.context
    }

    /// Gates, the bias included.
    pub fn gates(&self) -> usize {
        self.experts.len() + 1
    }

    /// 32-bit words saved before each sequence: the running means, then the last byte.
    pub fn state_words(&self) -> usize {
        self.means.len() + 1
    }

    /// Bytes that the feature pass stores for a sequence: its state, then its context columns.
    pub fn prepared_bytes(&self) -> usize {
        4 * self.state_words() + SEQUENCE_ROWS * self.context
    }

    /// The first, second and output layers. The first two of a linear model are empty.
    pub fn matrices(&self) -> [Matrix; 3] {
        let hidden = padded(self.width);
        let sizes = [(self.inputs(), hidden), (hidden, self.body.parts() * hidden), (hidden, padded(self.gates()))];
        let mut end = 0;
        sizes.map(|(bias_row, cols)| {
            let matrix = Matrix { offset: end, bias_row, rows: padded(bias_row + 1), cols };
            end = matrix.span().end;
            matrix
        })
    }

    /// Length of the flat weights, padding included.
    pub fn flat_len(&self) -> usize {
        self.matrices()[2].span().end
    }

    /// The tensors that a file stores.
    pub fn tensors(&self) -> Vec<Tensor> {
        let [first, second, output] = self.matrices();
        let units = |parts: usize| -> Vec<usize> {
            let starts = (0..parts).map(|part| part * padded(self.width));
            starts.flat_map(|start| start..start + self.width).collect()
        };
        let layers = [
            ("first", first, self.inputs(), units(1)),
            ("second", second, self.width, units(self.body.parts())),
            ("output", output, self.width, (0..self.gates()).collect()),
        ];
        let mut tensors = Vec::new();
        for (family, matrix, inputs, cols) in layers {
            let row = |row: usize| cols.iter().map(move |col| matrix.offset + row * matrix.cols + col);
            tensors.push(Tensor {
                name: format!("{family}.weight"),
                shape: vec![inputs, cols.len()],
                indices: (0..inputs).flat_map(row).collect(),
            });
            tensors.push(Tensor {
                name: format!("{family}.bias"),
                shape: vec![cols.len()],
                indices: row(matrix.bias_row).collect(),
            });
        }
        tensors.retain(|tensor| !tensor.indices.is_empty());
        tensors
    }

    /// Weights that are trained and stored.
    pub fn parameters(&self) -> usize {
        self.tensors().iter().map(|tensor| tensor.indices.len()).sum()
    }
}
