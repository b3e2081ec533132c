//! The one matrix product behind every layer, gradient and preconditioner.
//!
//! `C[m, n] (+)= A[m, k] B[k, n]`. `B` and `C` are row-major with `n` a multiple of 16; `A` is
//! row-major or the transpose of such a matrix. A block of `C` stays in registers for the whole of
//! `k`: 8 rows by 3 vectors with 32 registers, 6 by 2 with 16. (4 by 3 needs all 16, and spills.)

use std::ops::Range;

use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::vector::lanes::LANES;
use pulp::{Simd, WithSimd};

/// A `B` of this many floats stays in the first-level cache beside a few rows of `A`.
const CACHED_FLOATS: usize = 4096;

/// What the 32-bit words of the operands mean. They are typed as floats even when they hold integers.
pub trait Arithmetic<S: Simd>: Copy {
    /// Steps of `k` in one iteration of the inner loop.
    const UNROLL: usize;

    fn add_product(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s;

    /// A finished sum as floats, added to the `old` ones.
    fn finish(self, simd: S, sum: S::f32s, old: Option<S::f32s>) -> S::f32s;
}

#[derive(Clone, Copy)]
struct Floats;

impl<S: Simd> Arithmetic<S> for Floats {
    const UNROLL: usize = 4;

    #[inline(always)]
    fn add_product(self, simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(a, b, sum)
    }

    #[inline(always)]
    fn finish(self, simd: S, sum: S::f32s, old: Option<S::f32s>) -> S::f32s {
        match old {
            Some(old) => simd.add_f32s(sum, old),
            None => sum,
        }
    }
}

/// The left operand.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    stride: usize,
    is_transposed: bool,
}

impl<'a> Left<'a> {
    /// A row-major matrix as it is.
    pub fn plain(values: &'a [f32], stride: usize) -> Self {
        Self { values, stride, is_transposed: false }
    }

    /// The transpose of a row-major matrix.
    pub fn transposed(values: &'a [f32], stride: usize) -> Self {
        Self { values, stride, is_transposed: true }
    }

    /// The same operand from row `first` on.
    pub fn skip_rows(self, first: usize) -> Self {
        Self { values: &self.values[self.index(first, 0)..], ..self }
    }

    #[inline(always)]
    fn index(&self, row: usize, inner: usize) -> usize {
        if self.is_transposed { inner * self.stride + row } else { row * self.stride + inner }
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
        isa.dispatch(self);
    }

    /// Runs the product in code that is already compiled for `simd`.
    #[inline(always)]
    pub fn multiply<S: Simd, A: Arithmetic<S>>(mut self, simd: S, arithmetic: A) {
        let [m, k, n] = self.size;
        let lanes = S::F32_LANES;
        let on = (simd, arithmetic);
        if self.size.contains(&0) {
            return;
        }
        assert!(n % LANES == 0 && self.a.index(m - 1, k - 1) < self.a.values.len());
        assert!((k - 1) * self.b.1 + n <= self.b.0.len() && (m - 1) * self.c.1 + n <= self.c.0.len());
        if lanes == 1 {
            // Without vector types, a wide block lets the compiler find its own.
            return self.panels::<S, A, 8>(on, 0..n);
        }
        let vectors = n / lanes;
        // As many blocks are three vectors wide as leave an even number of vectors for blocks of two.
        let threes =
            if S::REGISTER_COUNT >= 32 { (vectors / 3).saturating_sub(usize::from(vectors % 3 == 1)) } else { 0 };
        let after_threes = 3 * threes * lanes;
        let after_twos = n - (vectors - 3 * threes) % 2 * lanes;
        self.panels::<S, A, 3>(on, 0..after_threes);
        self.panels::<S, A, 2>(on, after_threes..after_twos);
        self.panels::<S, A, 1>(on, after_twos..n);
    }

    /// The columns `cols`, which are whole blocks wide. A small `B` is swept for each few rows of
    /// `A`; a large one is taken a block's width at a time.
    #[inline(always)]
    fn panels<S: Simd, A: Arithmetic<S>, const VECTORS: usize>(&mut self, on: (S, A), cols: Range<usize>) {
        let [rows, inner, _] = self.size;
        let width = if inner * cols.len() <= CACHED_FLOATS { cols.len().max(1) } else { VECTORS * S::F32_LANES };
        for start in cols.step_by(width) {
            let cols = start..start + width;
            let mut row = 0;
            while row < rows {
                let cols = cols.clone();
                row += match rows - row {
                    8.. if S::REGISTER_COUNT >= 32 => self.blocks::<S, A, 8, VECTORS>(on, row, cols),
                    6 | 11.. if VECTORS == 2 => self.blocks::<S, A, 6, VECTORS>(on, row, cols),
                    5 | 9 | 10 if VECTORS == 2 => self.blocks::<S, A, 5, VECTORS>(on, row, cols),
                    4.. => self.blocks::<S, A, 4, VECTORS>(on, row, cols),
                    2.. => self.blocks::<S, A, 2, VECTORS>(on, row, cols),
                    _ => self.blocks::<S, A, 1, VECTORS>(on, row, cols),
                };
            }
        }
    }

    #[inline(always)]
    fn blocks<S: Simd, A: Arithmetic<S>, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        on: (S, A),
        row: usize,
        cols: Range<usize>,
    ) -> usize {
        let Left { values, stride, is_transposed } = self.a;
        for col in cols.step_by(VECTORS * S::F32_LANES) {
            // Each branch is compiled with one of its strides known to be 1.
            if is_transposed {
                self.block::<S, A, ROWS, VECTORS>(on, Left::transposed(values, stride), row, col);
            } else {
                self.block::<S, A, ROWS, VECTORS>(on, Left::plain(values, stride), row, col);
            }
        }
        ROWS
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn block<S: Simd, A: Arithmetic<S>, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        (simd, arithmetic): (S, A),
        a: Left,
        row: usize,
        col: usize,
    ) {
        let b_stride = self.b.1;
        let c_stride = self.c.1;
        let inner = self.size[1];
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        // SAFETY: `multiply` checked that the last element of each operand is in bounds, and
        // callers keep `row + ROWS <= m` and `col + VECTORS * lanes <= n`. Accesses are unaligned.
        unsafe {
            let mut lefts = [a.values.as_ptr(); ROWS];
            let right = self.b.0.as_ptr().add(col);
            for r in 0..ROWS {
                lefts[r] = lefts[r].add(a.index(row + r, 0));
            }
            // If it saw how the row pointers are related, the compiler would recompute them on every step.
            let lefts = if a.is_transposed { lefts } else { std::hint::black_box(lefts) };
            macro_rules! step {
                ($at:expr) => {
                    let mut vectors = [simd.splat_f32s(0.0); VECTORS];
                    for v in 0..VECTORS {
                        vectors[v] = right.add($at * b_stride).cast::<S::f32s>().add(v).read_unaligned();
                    }
                    for r in 0..ROWS {
                        let factor = simd.splat_f32s(*lefts[r].add(a.index(0, $at)));
                        for v in 0..VECTORS {
                            sums[r][v] = arithmetic.add_product(simd, factor, vectors[v], sums[r][v]);
                        }
                    }
                };
            }
            for turn in 0..inner / A::UNROLL {
                for offset in 0..A::UNROLL {
                    step!(A::UNROLL * turn + offset);
                }
            }
            for at in inner / A::UNROLL * A::UNROLL..inner {
                step!(at);
            }
            let out = self.c.0.as_mut_ptr().add(row * c_stride + col);
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    let at = out.add(r * c_stride).cast::<S::f32s>().add(v);
                    let sum = sums[r][v];
                    let old = if self.accumulate { Some(at.read_unaligned()) } else { None };
                    at.write_unaligned(arithmetic.finish(simd, sum, old));
                }
            }
        }
    }
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.multiply(simd, Floats);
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
