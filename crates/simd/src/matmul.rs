//! The one matrix product behind every layer, gradient and preconditioner.
//!
//! `C[m, n] (+)= A[m, k] B[k, n]`. `B` and `C` are row-major with `n` a multiple of 16; `A` has any
//! two strides, so a transpose is free. A block of `C` stays in registers for the whole of `k`:
//! 8 rows by 3 vectors with 32 registers, 4 by 3 with 16.

use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::layout::LANES;
use pulp::{Simd, WithSimd};

/// The left operand.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    row_stride: usize,
    inner_stride: usize,
}

impl<'a> Left<'a> {
    /// A row-major matrix as it is.
    pub fn plain(values: &'a [f32], stride: usize) -> Self {
        Self { values, row_stride: stride, inner_stride: 1 }
    }

    /// The transpose of a row-major matrix.
    pub fn transposed(values: &'a [f32], stride: usize) -> Self {
        Self { values, row_stride: 1, inner_stride: stride }
    }

    /// The same operand from row `first` on.
    pub fn skip_rows(self, first: usize) -> Self {
        Self { values: &self.values[first * self.row_stride..], ..self }
    }
}

/// One product. `b` and `c` come with their row strides.
pub struct Product<'a> {
    pub a: Left<'a>,
    pub b: (&'a [f32], usize),
    pub c: (&'a mut [f32], usize),
    /// `[m, k, n]`.
    pub size: [usize; 3],
    /// Whether to add to `c` or overwrite it.
    pub accumulate: bool,
}

impl Product<'_> {
    #[inline(never)]
    pub fn run(self, isa: Isa) {
        if !self.size.contains(&0) {
            isa.dispatch(self);
        }
    }

    #[inline(always)]
    fn panel<S: Simd, const VECTORS: usize>(&mut self, simd: S, col: usize) {
        let (rows, mut row) = (self.size[0], 0);
        while row < rows {
            row += match rows - row {
                8.. if S::REGISTER_COUNT >= 32 => self.block::<S, 8, VECTORS>(simd, row, col),
                6 | 8 | 12.. if VECTORS == 2 => self.block::<S, 6, VECTORS>(simd, row, col),
                4.. => self.block::<S, 4, VECTORS>(simd, row, col),
                2.. => self.block::<S, 2, VECTORS>(simd, row, col),
                _ => self.block::<S, 1, VECTORS>(simd, row, col),
            };
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn block<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, row: usize, col: usize) -> usize {
        let (a, b_stride, c_stride) = (self.a, self.b.1, self.c.1);
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        // SAFETY: `with_simd` checked that the last element of each operand is in bounds, and
        // callers keep `row + ROWS <= m` and `col + VECTORS * lanes <= n`. Accesses are unaligned.
        unsafe {
            let left = a.values.as_ptr().add(row * a.row_stride);
            let right = self.b.0.as_ptr().add(col);
            let out = self.c.0.as_mut_ptr().add(row * c_stride + col);
            for inner in 0..self.size[1] {
                let mut vectors = [simd.splat_f32s(0.0); VECTORS];
                for v in 0..VECTORS {
                    vectors[v] = right.add(inner * b_stride).cast::<S::f32s>().add(v).read_unaligned();
                }
                for r in 0..ROWS {
                    let factor = simd.splat_f32s(*left.add(r * a.row_stride + inner * a.inner_stride));
                    for v in 0..VECTORS {
                        sums[r][v] = simd.mul_add_e_f32s(factor, vectors[v], sums[r][v]);
                    }
                }
            }
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    let at = out.add(r * c_stride).cast::<S::f32s>().add(v);
                    let sum = sums[r][v];
                    at.write_unaligned(if self.accumulate { simd.add_f32s(sum, at.read_unaligned()) } else { sum });
                }
            }
        }
        ROWS
    }
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let [m, k, n] = self.size;
        assert!(n % LANES == 0);
        assert!((m - 1) * self.a.row_stride + (k - 1) * self.a.inner_stride < self.a.values.len());
        assert!((k - 1) * self.b.1 + n <= self.b.0.len() && (m - 1) * self.c.1 + n <= self.c.0.len());
        let mut col = 0;
        while col < n {
            let vectors = match (n - col) / S::F32_LANES {
                // Without vector types, a wide panel lets the compiler find its own.
                8.. if S::F32_LANES == 1 => {
                    self.panel::<S, 8>(simd, col);
                    8
                }
                1 => {
                    self.panel::<S, 1>(simd, col);
                    1
                }
                2 | 4 => {
                    self.panel::<S, 2>(simd, col);
                    2
                }
                _ => {
                    self.panel::<S, 3>(simd, col);
                    3
                }
            };
            col += vectors * S::F32_LANES;
        }
    }
}

/// Writes the transpose of the first `rows` rows of `from`, which has `cols` columns.
pub fn transpose(from: &[f32], rows: usize, cols: usize, to: &mut [f32]) {
    for (col, line) in to.chunks_exact_mut(rows.max(1)).take(cols).enumerate() {
        for (value, row) in line.iter_mut().zip(from.chunks_exact(cols)) {
            *value = row[col];
        }
    }
}
