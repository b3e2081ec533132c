//! The optimiser of [`mixtrain_train::optimizer`], on the CPU.

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::spec::shape::Matrix;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::vector::lanes::{LANES, dot};
use mixtrain_train::optimizer::{OptimizerState, Update};
use rayon::prelude::*;

use crate::matmul::{Left, Product, transpose};

/// `out = a b`, shared among the threads by rows.
fn multiply(isa: Isa, a: Left, b: &[f32], [inner, cols]: [usize; 2], out: &mut [f32], accumulate: bool) {
    const SHARE: usize = 2 * LANES;
    out.par_chunks_mut(SHARE * cols).enumerate().for_each(|(index, out)| {
        let size = [out.len() / cols, inner, cols];
        Product { a: a.skip_rows(index * SHARE), b: (b, cols), c: (out, cols), size, accumulate }.run(isa);
    });
}

/// SOAP's covariance and eigenbasis for a matrix's rows, or for its columns.
struct Side {
    size: usize,
    covariance: Buffer,
    basis: Buffer,
    transposed: Buffer,
}

impl Side {
    fn new(size: usize, covariance: &[f32], basis: &[f32]) -> Self {
        let mut transposed = Buffer::zeros(size * size);
        transpose(basis, size, size, &mut transposed);
        Self { size, covariance: Buffer::of(covariance), basis: Buffer::of(basis), transposed }
    }

    /// Adds `vectorsᵀ vectors` to the decayed covariance, and on a refresh does one round of orthogonal iteration.
    fn observe(&mut self, isa: Isa, vectors: &[f32], refresh: bool) {
        let n = self.size;
        self.covariance.iter_mut().for_each(|value| *value *= Update::COVARIANCE_DECAY);
        multiply(isa, Left::transposed(vectors, n), vectors, [vectors.len() / n, n], &mut self.covariance, true);
        let trace: f32 = self.covariance.iter().step_by(n + 1).sum();
        if !refresh || trace < 1e-30 {
            return;
        }
        multiply(isa, Left::plain(&self.basis, n), &self.covariance, [n, n], &mut self.transposed, false);
        let basis = &mut *self.basis;
        let iterated = &*self.transposed;
        isa.run(
            #[inline(always)]
            || {
                for (value, iterated) in basis.iter_mut().zip(iterated) {
                    *value = iterated / trace + Update::DAMPING * *value;
                }
                orthonormalise(basis, n);
            },
        );
        transpose(&self.basis, n, n, &mut self.transposed);
    }
}

/// Modified Gram-Schmidt over the rows.
#[inline(always)]
fn orthonormalise(basis: &mut [f32], n: usize) {
    for row in 0..n {
        let (pivot, later) = basis[row * n..].split_at_mut(n);
        let scale = 1.0 / dot(pivot, pivot).max(1e-30).sqrt();
        pivot.iter_mut().for_each(|value| *value *= scale);
        for other in later.chunks_exact_mut(n) {
            let overlap = dot(pivot, other);
            for (other, pivot) in other.as_chunks_mut::<LANES>().0.iter_mut().zip(pivot.as_chunks::<LANES>().0) {
                *other = lanes!(|i| other[i] - overlap * pivot[i]);
            }
        }
    }
}

struct Layer {
    matrix: Matrix,
    first: Buffer,
    second: Buffer,
    sides: Option<[Side; 2]>,
    gradient: Buffer,
    direction: Buffer,
    scratch: [Buffer; 2],
}

impl Layer {
    #[inline(always)]
    fn update(&mut self, isa: Isa, weights: &mut [f32], gradient: &[f32], scale: f32, update: &Update) {
        let Matrix { rows, cols, .. } = self.matrix;
        let [beta1, beta2] = update.betas;
        let moments = self.first.iter_mut().zip(self.direction.iter_mut());
        for (((first, direction), own), summed) in moments.zip(self.gradient.iter_mut()).zip(gradient) {
            *own = summed * scale;
            *first = beta1 * *first + (1.0 - beta1) * *own;
            *direction = *first / update.corrections[0];
        }
        let [scratch, spare] = &mut self.scratch;
        if let Some([left, right]) = &mut self.sides {
            let gradient = &*self.gradient;
            let observe_left = || {
                transpose(gradient, rows, cols, scratch);
                left.observe(isa, scratch, update.refresh);
            };
            rayon::join(observe_left, || right.observe(isa, gradient, update.refresh));
            let rotate = |values: &mut [f32], scratch: &mut [f32]| {
                multiply(isa, Left::plain(&left.basis, rows), values, [rows, cols], scratch, false);
                multiply(isa, Left::plain(scratch, cols), &right.transposed, [cols, cols], values, false);
            };
            rayon::join(|| rotate(&mut self.gradient, scratch), || rotate(&mut self.direction, spare));
        }
        for ((second, direction), gradient) in
            self.second.iter_mut().zip(self.direction.iter_mut()).zip(self.gradient.iter())
        {
            *second = beta2 * *second + (1.0 - beta2) * gradient * gradient;
            *direction /= (*second / update.corrections[1]).sqrt() + Update::EPSILON;
        }
        if let Some([left, right]) = &self.sides {
            multiply(isa, Left::plain(&left.transposed, rows), &self.direction, [rows, cols], scratch, false);
            multiply(isa, Left::plain(scratch, cols), &right.basis, [cols, cols], &mut self.direction, false);
        }
        for (weight, direction) in weights.iter_mut().zip(self.direction.iter()) {
            *weight -= update.rate * (direction + update.weight_decay * *weight);
        }
    }
}

/// The optimiser on the CPU.
pub struct Optimizer {
    isa: Isa,
    layers: Vec<Layer>,
}

impl Optimizer {
    /// Goes on from `state`, which belongs to `shape`.
    pub fn new(isa: Isa, shape: &Shape, state: &OptimizerState) -> Self {
        let mut at = 0;
        let mut side = |size: usize| {
            let span = at..at + size * size;
            at = span.end;
            Side::new(size, &state.covariances[span.clone()], &state.bases[span])
        };
        let layers = shape.matrices.iter().map(|&matrix| {
            let zeros = Buffer::zeros(matrix.span().len());
            Layer {
                matrix,
                first: Buffer::of(&state.first[matrix.span()]),
                second: Buffer::of(&state.second[matrix.span()]),
                sides: (!state.bases.is_empty()).then(|| [side(matrix.rows), side(matrix.cols)]),
                gradient: zeros.clone(),
                direction: zeros.clone(),
                scratch: [zeros.clone(), zeros],
            }
        });
        Self { isa, layers: layers.collect() }
    }

    /// A copy of the state.
    pub fn state(&self) -> OptimizerState {
        let sides = || self.layers.iter().flat_map(|layer| layer.sides.iter().flatten());
        OptimizerState {
            first: self.layers.iter().flat_map(|layer| layer.first.iter().copied()).collect(),
            second: self.layers.iter().flat_map(|layer| layer.second.iter().copied()).collect(),
            covariances: sides().flat_map(|side| side.covariance.iter().copied()).collect(),
            bases: sides().flat_map(|side| side.basis.iter().copied()).collect(),
        }
    }

    /// Moves `weights` against a batch's summed `gradient`.
    pub fn step(&mut self, mut weights: &mut [f32], gradient: &[f32], update: &Update) {
        let isa = self.isa;
        let norm = dot(gradient, gradient).sqrt() * update.gradient_scale;
        let scale = update.gradient_scale * (update.clip / norm).min(1.0);
        let shares: Vec<&mut [f32]> =
            self.layers.iter().filter_map(|layer| weights.split_off_mut(..layer.matrix.span().len())).collect();
        self.layers.par_iter_mut().zip(shares).for_each(|(layer, weights)| {
            let gradient = &gradient[layer.matrix.span()];
            isa.run(
                #[inline(always)]
                || layer.update(isa, weights, gradient, scale, update),
            );
        });
    }
}
