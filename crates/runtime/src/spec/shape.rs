//! Where every input, gate and weight lies. It follows from the spec, and all engines share it.
//!
//! ```text
//! inputs   leads | running means | confidence | byte bits | context columns | front | 1
//! gates    experts | front | bias
//! weights  a matrix for each layer | output | front     (row-major; a matrix's last row in use is its bias)
//! ```
//!
//! Matrices are padded with zeros to whole vectors both ways, and so is each part of a layer's sums.
//! Padding gets no gradient, so it stays zero, and it is never stored.

pub use super::columns::CONTEXT_SCALE;
use super::features::Mean;
use super::front::FrontShape;
use super::layers::{Kind, Layer};
use super::sides::SideInput;
use super::{Mode, Spec};
use crate::vector::lanes::padded;

/// Inputs that describe the reference's confidence.
pub const CONFIDENCE_INPUTS: usize = 4;
/// Inputs for the bit's place (8), the bits so far of its byte (7) and the last byte (8).
pub const BYTE_INPUTS: usize = 23;
/// What a lead or an output of the front is multiplied by before its gate.
pub const LEAD_SCALE: f32 = 0.25;
/// What a lead is multiplied by before it is squashed into an input.
pub const LEAD_GAIN: f32 = 2.0;

/// One affine map's place in the flat weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// The layer that it belongs to. The output layer comes after the hidden ones, and the front after that.
    pub layer: usize,
    /// Index of its first weight.
    pub offset: usize,
    /// The rows that take an input.
    pub inputs: usize,
    /// The row that holds the bias: after the inputs, or after their padding if a layer gives them.
    pub bias_row: usize,
    /// Its outputs are `parts` runs of `units`.
    pub parts: usize,
    /// Outputs in a part.
    pub units: usize,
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

    /// Stored columns in a part.
    pub fn hidden(&self) -> usize {
        padded(self.units)
    }
}

/// A stored tensor: part of a matrix without the padding.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// The name of its layer.
    pub family: &'static str,
    /// Such as `first.weight` or `output.bias`.
    pub name: String,
    /// `[inputs, outputs]` or `[outputs]`.
    pub shape: Vec<usize>,
    /// Where each element, in row-major order, lies in the flat weights.
    pub indices: Vec<usize>,
}

/// The sizes and positions that follow from a spec.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// Where the reference logit comes from.
    pub mode: Mode,
    /// Logit per int8 step, for each column that gets a gate.
    pub scales: Vec<f32>,
    pub means: Vec<Mean>,
    /// Whether the byte's place and bits are inputs.
    pub byte_inputs: bool,
    /// Context columns in a row, the side columns among them.
    pub context: usize,
    pub front: FrontShape,
    pub layers: Vec<Layer>,
    /// The most rows in a sequence.
    pub sequence_rows: usize,
    /// One for each native layer and any number for a foreign one, then the output layer's, then any of the front.
    pub matrices: Vec<Matrix>,
}

impl Shape {
    pub(super) fn new(spec: &Spec) -> Self {
        let layers = &spec.layers;
        let mut shape = Self {
            mode: spec.mode,
            scales: spec.gated().iter().map(|&column| spec.columns[column].scale).collect(),
            means: spec.features.means.clone(),
            byte_inputs: spec.features.byte_inputs,
            context: spec.features.context_columns() + SideInput::all(spec).len(),
            front: spec.front.shape(&spec.columns),
            layers: layers.clone(),
            sequence_rows: spec.sequence_rows,
            matrices: Vec::new(),
        };
        // The inputs of the next layer, and their rows. Without a layer before it, the output has only a bias.
        let mut below = [if layers.is_empty() { 0 } else { shape.inputs() }; 2];
        for (at, layer) in layers.iter().enumerate() {
            match &layer.kind {
                Kind::Foreign { maps, .. } => maps.iter().for_each(|map| shape.push(at, [map[0]; 2], 1, map[1])),
                native => shape.push(at, below, native.parts(), layer.width),
            }
            below = [layer.width, padded(layer.width)];
        }
        shape.push(layers.len(), below, 1, shape.gates());
        if shape.front.kind.matrix_name().is_some() {
            shape.push(layers.len() + 1, [shape.front.inputs; 2], 1, shape.front.outputs);
        }
        shape
    }

    fn push(&mut self, layer: usize, [inputs, bias_row]: [usize; 2], parts: usize, units: usize) {
        let offset = self.flat_len();
        let rows = padded(bias_row + 1);
        let cols = parts * padded(units);
        self.matrices.push(Matrix { layer, offset, inputs, bias_row, parts, units, rows, cols });
    }

    /// Columns that get a gate.
    pub fn experts(&self) -> usize {
        self.scales.len()
    }

    /// Index of the first confidence input.
    pub fn confidence_at(&self) -> usize {
        self.experts() + self.means.len()
    }

    /// Index of the first byte input.
    pub fn bytes_at(&self) -> usize {
        self.confidence_at() + CONFIDENCE_INPUTS
    }

    /// Index of the first context input.
    pub fn context_at(&self) -> usize {
        self.bytes_at() + if self.byte_inputs { BYTE_INPUTS } else { 0 }
    }

    /// Index of the front's first output among the inputs.
    pub fn front_at(&self) -> usize {
        self.context_at() + self.context
    }

    /// Inputs, without the constant 1.
    pub fn inputs(&self) -> usize {
        self.front_at() + self.front.outputs
    }

    /// Gates, the bias included.
    pub fn gates(&self) -> usize {
        self.experts() + self.front.outputs + 1
    }

    pub fn output(&self) -> Matrix {
        *self.matrices.iter().rfind(|matrix| matrix.layer == self.layers.len()).expect("every model has gates")
    }

    pub fn front_matrix(&self) -> Option<Matrix> {
        self.matrices.last().copied().filter(|matrix| matrix.layer > self.layers.len())
    }

    /// The name of each layer, and then of the front's matrix.
    pub fn families(&self) -> Vec<&'static str> {
        Layer::names(self.layers.len()).into_iter().chain(self.front.kind.matrix_name()).collect()
    }

    /// Length of the flat weights, padding included.
    pub fn flat_len(&self) -> usize {
        self.matrices.last().map_or(0, |matrix| matrix.span().end)
    }

    /// The tensors that a file stores: each matrix's weights, if it has inputs, and then its biases.
    pub fn tensors(&self) -> Vec<Tensor> {
        let families = self.families();
        let mut tensors = Vec::new();
        for (at, matrix) in self.matrices.iter().enumerate() {
            let family = families[matrix.layer];
            let earlier = self.matrices[..at].iter().filter(|other| other.layer == matrix.layer).count();
            let stem = if earlier == 0 { family.to_owned() } else { format!("{family}.{earlier}") };
            let starts = (0..matrix.parts).map(|part| part * matrix.hidden());
            let cols: Vec<usize> = starts.flat_map(|start| start..start + matrix.units).collect();
            let row = |row: usize| cols.iter().map(move |col| matrix.offset + row * matrix.cols + col);
            let shape = vec![matrix.inputs, cols.len()];
            let indices = (0..matrix.inputs).flat_map(row).collect();
            tensors.push(Tensor { family, name: format!("{stem}.weight"), shape, indices });
            let indices = row(matrix.bias_row).collect();
            tensors.push(Tensor { family, name: format!("{stem}.bias"), shape: vec![cols.len()], indices });
        }
        tensors.retain(|tensor| !tensor.indices.is_empty());
        tensors
    }

    /// Weights that are trained and stored.
    pub fn parameters(&self) -> usize {
        self.matrices.iter().map(|matrix| (matrix.inputs + 1) * matrix.parts * matrix.units).sum()
    }
}
