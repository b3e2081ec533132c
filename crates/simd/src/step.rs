//! A batch over all threads.
//!
//! Gradients are added up a binary tree whose shape depends on the batch alone, so the result is
//! the same for any thread count. A thread reuses the buffers that it last freed, which are still
//! in its cache.

use std::sync::Mutex;

use mixtrain_runtime::buffer::Buffer;
use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::layout::{Layout, SEQUENCE_ROWS};
use pulp::{Simd, WithSimd};
use rayon::prelude::*;

use crate::dropout::Dropout;
use crate::features::Sequence;
use crate::matmul::transpose;
use crate::tile::{Pass, Tile};

/// Sequences that one thread adds into one gradient.
const LEAF_SEQUENCES: usize = 4;

/// Free values, a stack for each thread.
struct Pool<T>(Vec<Mutex<Vec<T>>>);

impl<T> Pool<T> {
    fn new() -> Self {
        Self((0..rayon::current_num_threads()).map(|_| Mutex::default()).collect())
    }

    fn stack(&self, steps_on: usize) -> std::sync::MutexGuard<'_, Vec<T>> {
        let thread = rayon::current_thread_index().unwrap_or(0);
        self.0[(thread + steps_on) % self.0.len()].lock().expect("no holder panics")
    }

    /// Values drift between threads, so a thread looks at the others' stacks before it makes one.
    fn take(&self, make: impl FnOnce() -> T) -> T {
        (0..self.0.len()).find_map(|steps_on| self.stack(steps_on).pop()).unwrap_or_else(make)
    }

    fn give(&self, value: T) {
        self.stack(0).push(value);
    }
}

/// The fused model on the CPU.
pub struct Fused {
    isa: Isa,
    layout: Layout,
    weights: Buffer,
    transposed: Buffer,
    gradient: Buffer,
    tiles: Pool<Tile>,
    gradients: Pool<Buffer>,
}

impl Fused {
    /// Starts from flat `weights`.
    pub fn new(isa: Isa, layout: &Layout, weights: &[f32]) -> Self {
        let zeros = Buffer::zeros(layout.flat_len());
        let own = Buffer::of(weights);
        let (tiles, gradients) = (Pool::new(), Pool::new());
        Self { isa, layout: layout.clone(), weights: own, transposed: zeros.clone(), gradient: zeros, tiles, gradients }
    }

    /// The flat weights.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The weights, and the gradient that [`Self::backward`] last found.
    pub fn weights_and_gradient(&mut self) -> (&mut [f32], &[f32]) {
        (&mut self.weights, &self.gradient)
    }

    fn pass(&self, dropout: Dropout) -> Pass<'_> {
        Pass { isa: self.isa, layout: &self.layout, weights: &self.weights, transposed: &self.transposed, dropout }
    }

    /// Finds the gradient of the batch's summed loss, and returns that loss in nats.
    pub fn backward(&mut self, batch: &[Sequence], dropout: Dropout) -> f64 {
        for matrix in &self.layout.matrices()[1..] {
            transpose(&self.weights[matrix.span()], matrix.bias_row, matrix.cols, &mut self.transposed[matrix.span()]);
        }
        let (gradient, loss) = self.subtree(&self.pass(dropout), batch, 0);
        self.gradients.give(std::mem::replace(&mut self.gradient, gradient));
        loss
    }

    fn subtree(&self, pass: &Pass, batch: &[Sequence], slot: usize) -> (Buffer, f64) {
        if batch.len() <= LEAF_SEQUENCES {
            let mut tile = self.tiles.take(|| Tile::new(&self.layout));
            let mut gradient = self.gradients.take(|| Buffer::zeros(self.weights.len()));
            let loss = self.isa.dispatch(Leaf { pass, tile: &mut tile, batch, slot, gradient: &mut gradient });
            self.tiles.give(tile);
            return (gradient, loss);
        }
        let (left, right) = batch.split_at(batch.len().div_ceil(2 * LEAF_SEQUENCES) * LEAF_SEQUENCES);
        let ((mut gradient, loss), (other, other_loss)) =
            rayon::join(|| self.subtree(pass, left, slot), || self.subtree(pass, right, slot + left.len()));
        self.isa.dispatch(
            #[inline(always)]
            || gradient.iter_mut().zip(other.iter()).for_each(|(sum, value)| *sum += value),
        );
        self.gradients.give(other);
        (gradient, loss + other_loss)
    }

    /// Writes the coder's probability for each row. All sequences but the last are whole.
    pub fn probabilities(&self, sequences: &[Sequence], out: &mut [u16]) {
        const SHARE: usize = 16;
        let pass = &self.pass(Dropout::default());
        sequences.par_chunks(SHARE).zip(out.par_chunks_mut(SHARE * SEQUENCE_ROWS)).for_each(|(sequences, out)| {
            let mut tile = self.tiles.take(|| Tile::new(&self.layout));
            self.isa.dispatch(Scoring { pass, tile: &mut tile, sequences, out });
            self.tiles.give(tile);
        });
    }
}

struct Leaf<'a> {
    pass: &'a Pass<'a>,
    tile: &'a mut Tile,
    batch: &'a [Sequence<'a>],
    slot: usize,
    gradient: &'a mut [f32],
}

impl WithSimd for Leaf<'_> {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> f64 {
        let mut loss = 0.0;
        for (index, sequence) in self.batch.iter().enumerate() {
            self.tile.forward::<true>(self.pass, sequence, self.slot + index);
            self.batch.get(index + 1).inspect(|next| next.prefetch());
            loss += f64::from(self.tile.backward(self.pass, self.gradient, index > 0));
        }
        loss
    }
}

struct Scoring<'a> {
    pass: &'a Pass<'a>,
    tile: &'a mut Tile,
    sequences: &'a [Sequence<'a>],
    out: &'a mut [u16],
}

impl WithSimd for Scoring<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        for (sequence, out) in self.sequences.iter().zip(self.out.chunks_mut(SEQUENCE_ROWS)) {
            self.tile.forward::<false>(self.pass, sequence, 0);
            self.tile.probabilities(out);
        }
    }
}
