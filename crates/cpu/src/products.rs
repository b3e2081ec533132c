//! The three products of a matrix over a tile, in f32 or in [int16](crate::int16).

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::spec::shape::Matrix;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::vector::lanes::padded;
use mixtrain_train::Dropout;
use mixtrain_train::prepared::Source;
use mixtrain_train::tile::TileShape;
use pulp::{Simd, WithSimd};

use crate::int16::{Int16Isa, IntegerRows, Weights};
use crate::matmul::{Left, Product};

/// Rows of floats, and the distance from one to the next.
pub type Strided<'a> = (&'a [f32], usize);

/// One matrix, and what its forward product over a tile leaves for the backward ones.
pub struct Operands {
    matrix: Matrix,
    /// The padded number of its inputs that need a gradient.
    gradient_width: usize,
    pub inputs: IntegerRows,
    sums: IntegerRows,
}

impl Operands {
    pub fn new(shape: &Shape, matrix: Matrix) -> Self {
        let gradient_width = padded(learnt_inputs(shape, &matrix).len());
        let inputs = IntegerRows::new(matrix.bias_row + 1);
        Self { matrix, gradient_width, inputs, sums: IntegerRows::new(matrix.cols) }
    }
}

/// The rows of a tile that a product takes, and the phase of the dither that rounds them.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub rows: usize,
    pub phase: usize,
}

/// The weights, in the forms that the products read.
pub struct Matrices {
    isa: Isa,
    flat: Buffer,
    /// The rows of each matrix whose inputs need a gradient, transposed, at the matrix's own offset.
    transposed: Buffer,
    pub int16: Option<Int16Isa>,
    /// With `int16`, each matrix and its transpose.
    rounded: Vec<[Weights; 2]>,
}

/// The inputs of a matrix that depend on other weights, and therefore need a gradient.
fn learnt_inputs(shape: &Shape, matrix: &Matrix) -> std::ops::Range<usize> {
    match matrix.layer {
        0 if !shape.layers.is_empty() => shape.front_at()..shape.inputs(),
        _ if Some(*matrix) == shape.front_matrix() => 0..0,
        _ => 0..matrix.bias_row,
    }
}

impl Matrices {
    /// With `int16` the products are in integers.
    pub fn new(isa: Isa, int16: Option<Int16Isa>, flat: &[f32]) -> Self {
        Self { isa, flat: Buffer::of(flat), transposed: Buffer::zeros(flat.len()), int16, rounded: Vec::new() }
    }

    /// Copies new weights, and transposes and rounds them. Every product but a forward one in f32 needs this first.
    pub fn refresh(&mut self, shape: &Shape, weights: &[f32]) {
        self.flat.copy_from_slice(weights);
        let Self { isa, flat, transposed, int16, rounded, .. } = self;
        rounded.clear();
        for matrix in &shape.matrices {
            let learnt = learnt_inputs(shape, matrix);
            let width = padded(learnt.len());
            let own = &flat[matrix.span()];
            let transposed = &mut transposed[matrix.span()][..width * matrix.cols];
            for (input, row) in own.chunks_exact(matrix.cols).skip(learnt.start).take(learnt.len()).enumerate() {
                transposed[input..].iter_mut().step_by(width).zip(row).for_each(|(to, weight)| *to = *weight);
            }
            if int16.is_some() {
                rounded.push([(own, matrix.cols), (&*transposed, width)].map(|rows| isa.dispatch(Rounding(rows))));
            }
        }
    }
}

/// One sequence, and the model that it goes through.
pub struct Pass<'a, S> {
    pub simd: S,
    pub shape: &'a Shape,
    pub tiles: TileShape,
    pub matrices: &'a Matrices,
    pub dropout: Dropout,
    pub source: Source<'a>,
}

impl<S: Simd> Pass<'_, S> {
    /// From a matrix's inputs to its sums.
    #[inline(always)]
    pub fn forward(&self, extent: Extent, inputs: Strided, operands: &mut Operands, sums: &mut [f32]) {
        if self.matrices.int16.is_some() {
            operands.inputs.fill(self.simd, inputs, extent.rows, extent.phase);
        }
        self.multiply(extent, inputs, operands, sums);
    }

    /// The same once `operands` has the inputs as integers, if the products need them.
    #[inline(always)]
    pub fn multiply(&self, Extent { rows, .. }: Extent, inputs: Strided, operands: &Operands, sums: &mut [f32]) {
        let matrix = operands.matrix;
        let cols = matrix.cols;
        if let Some(int16) = self.matrices.int16 {
            return operands.inputs.times(int16, &self.matrices.rounded[matrix.layer][0], sums);
        }
        let a = Left::plain(inputs.0, inputs.1);
        let b = (&self.matrices.flat[matrix.span()], cols);
        Product { a, b, c: (sums, cols), size: [rows, matrix.bias_row + 1, cols], accumulate: false }
            .run(self.matrices.isa);
    }

    /// From the gradient of those sums to that of the weights, and of the inputs that need one.
    #[inline(always)]
    pub fn backward(&self, extent: Extent, inputs: Strided, sums: &[f32], operands: &mut Operands, to: &mut Gradients) {
        let Operands { matrix, gradient_width: width, .. } = *operands;
        let Extent { rows, phase } = extent;
        let Matrix { bias_row: hidden, cols, layer, .. } = matrix;
        let gradient = &mut to.weights[matrix.span()];
        let accumulate = to.accumulate;
        let back = &mut *to.inputs;
        if let Some(int16) = self.matrices.int16 {
            operands.sums.fill(self.simd, (sums, cols), rows, phase);
            operands.inputs.transposed_times(int16, &operands.sums, gradient, accumulate);
            if width > 0 {
                operands.sums.times(int16, &self.matrices.rounded[layer][1], back);
            }
            return;
        }
        let a = Left::transposed(inputs.0, inputs.1);
        let size = [hidden + 1, rows, cols];
        Product { a, b: (sums, cols), c: (gradient, cols), size, accumulate }.run(self.matrices.isa);
        if width > 0 {
            let b = (&self.matrices.transposed[matrix.span()], width);
            Product { a: Left::plain(sums, cols), b, c: (back, width), size: [rows, cols, width], accumulate: false }
                .run(self.matrices.isa);
        }
    }
}

/// Where a backward pass writes.
pub struct Gradients<'a> {
    /// Laid out as the flat weights.
    pub weights: &'a mut [f32],
    /// Whether to add to `weights` or overwrite them.
    pub accumulate: bool,
    /// The gradient of the output of the layer below, or of the front.
    pub inputs: &'a mut [f32],
}

/// Rounds a matrix, unless it is empty.
struct Rounding<'a>(Strided<'a>);

impl WithSimd for Rounding<'_> {
    type Output = Weights;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Weights {
        let Self((values, cols)) = self;
        if values.is_empty() { Weights::default() } else { Weights::new(simd, values, cols) }
    }
}
