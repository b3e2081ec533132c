//! The three products of a matrix over a tile, in f32 or in [int16](crate::int16).

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::spec::shape::Matrix;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use pulp::{Simd, WithSimd};

use crate::int16::{Pairs, Rows, Weights};
use crate::matmul::{Left, Product, transpose};

/// Rows of floats, and the distance from one to the next.
pub type Strided<'a> = (&'a [f32], usize);

/// One matrix's operands over one tile, as integers.
pub struct Operands {
    inputs: Rows,
    sums: Rows,
}

impl Operands {
    pub fn new(matrix: &Matrix) -> Self {
        Self { inputs: Rows::new(matrix.bias_row + 1), sums: Rows::new(matrix.cols) }
    }
}

/// Which rows a product takes.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    /// Decides how they are rounded.
    pub phase: usize,
}

/// The weights, in the forms that the products read.
pub struct Matrices {
    isa: Isa,
    pub flat: Buffer,
    /// Each matrix after the first transposed, at its own offset.
    transposed: Buffer,
    pairs: Option<Pairs>,
    /// With `pairs`, each matrix and its transpose.
    rounded: Vec<[Weights; 2]>,
}

impl Matrices {
    /// With `pairs` the products are in integers.
    pub fn new(isa: Isa, pairs: Option<Pairs>, flat: &[f32]) -> Self {
        Self { isa, flat: Buffer::of(flat), transposed: Buffer::zeros(flat.len()), pairs, rounded: Vec::new() }
    }

    /// Makes the other forms from `flat`. Only a forward product in f32 can do without.
    pub fn refresh(&mut self, shape: &Shape) {
        let Self { isa, flat, transposed, pairs, rounded } = self;
        rounded.clear();
        for matrix in &shape.matrices {
            let hidden = if matrix.layer == 0 { 0 } else { matrix.bias_row };
            let (own, transposed) = (&flat[matrix.span()], &mut transposed[matrix.span()][..hidden * matrix.cols]);
            transpose(own, hidden, matrix.cols, transposed);
            if pairs.is_some() {
                rounded.push([(own, matrix.cols), (&*transposed, hidden)].map(|rows| isa.dispatch(Rounding(rows))));
            }
        }
    }

    /// From a matrix's inputs to its sums.
    #[inline(always)]
    pub fn forward<S: Simd>(
        &self,
        simd: S,
        matrix: Matrix,
        extent: Extent,
        inputs: Strided,
        operands: &mut Operands,
        sums: &mut [f32],
    ) {
        let (Extent { rows, phase }, cols) = (extent, matrix.cols);
        if let Some(pairs) = self.pairs {
            operands.inputs.fill(simd, inputs, rows, phase);
            return operands.inputs.times(pairs, &self.rounded[matrix.layer][0], sums);
        }
        let (a, b) = (Left::plain(inputs.0, inputs.1), (&self.flat[matrix.span()], cols));
        Product { a, b, c: (sums, cols), size: [rows, matrix.bias_row + 1, cols], accumulate: false }.run(self.isa);
    }

    /// From the gradient of those sums to that of the weights and, unless the matrix is the first, of its inputs.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        matrix: Matrix,
        extent: Extent,
        (inputs, sums): (Strided, &[f32]),
        operands: &mut Operands,
        Gradients { weights, accumulate, inputs: back }: &mut Gradients,
    ) {
        let (Extent { rows, phase }, Matrix { bias_row: hidden, cols, layer, .. }) = (extent, matrix);
        let (gradient, accumulate) = (&mut weights[matrix.span()], *accumulate);
        if let Some(pairs) = self.pairs {
            operands.sums.fill(simd, (sums, cols), rows, phase);
            operands.inputs.transposed_times(pairs, &operands.sums, gradient, accumulate);
            if layer > 0 {
                operands.sums.times(pairs, &self.rounded[layer][1], back);
            }
            return;
        }
        let (a, size) = (Left::transposed(inputs.0, inputs.1), [hidden + 1, rows, cols]);
        Product { a, b: (sums, cols), c: (gradient, cols), size, accumulate }.run(self.isa);
        if layer > 0 {
            let (b, size) = ((&self.transposed[matrix.span()], hidden), [rows, cols, hidden]);
            Product { a: Left::plain(sums, cols), b, c: (back, hidden), size, accumulate: false }.run(self.isa);
        }
    }
}

/// Where a backward pass writes.
pub struct Gradients<'a> {
    /// Laid out as the flat weights.
    pub weights: &'a mut [f32],
    /// Whether to add to those or overwrite them.
    pub accumulate: bool,
    /// That of the output of the layer below.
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
