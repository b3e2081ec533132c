//! A batch over all threads.
//!
//! Gradients are added up a binary tree whose shape depends on the batch alone, so the result is
//! the same for any thread count. A thread reuses the buffers that it last freed, which are still
//! in its cache.

use std::sync::Mutex;

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::{Isa, prefetch};
use mixtrain_train::Dropout;
use mixtrain_train::tile::{TILE_ROWS, TileShape};
use rayon::prelude::*;

use crate::matmul::transpose;
use crate::sequence::{Pass, Sequence};

/// Tiles that one thread adds into one gradient, unless a sequence has more.
const LEAF_TILES: usize = 4;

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
    shape: Shape,
    pub weights: Buffer,
    /// What [`Self::backward`] last found.
    pub gradient: Buffer,
    transposed: Buffer,
    sequences: Pool<Sequence>,
    gradients: Pool<Buffer>,
}

impl Fused {
    /// Starts from flat `weights`.
    pub fn new(isa: Isa, shape: &Shape, weights: &[f32]) -> Self {
        let (weights, zeros) = (Buffer::of(weights), Buffer::zeros(shape.flat_len()));
        let (sequences, gradients) = (Pool::new(), Pool::new());
        Self { isa, shape: shape.clone(), weights, transposed: zeros.clone(), gradient: zeros, sequences, gradients }
    }

    fn pass(&self, dropout: Dropout) -> Pass<'_> {
        let Self { isa, shape, weights, transposed, .. } = self;
        Pass { isa: *isa, shape, tiles: TileShape::new(shape), weights, transposed, dropout }
    }

    /// Finds the gradient of the batch's summed loss, and returns that loss in nats.
    pub fn backward(&mut self, batch: &[&[u32]], dropout: Dropout) -> f64 {
        for matrix in &self.shape.matrices[1..] {
            transpose(&self.weights[matrix.span()], matrix.bias_row, matrix.cols, &mut self.transposed[matrix.span()]);
        }
        let (gradient, loss) = self.subtree(&self.pass(dropout), batch, 0);
        self.gradients.give(std::mem::replace(&mut self.gradient, gradient));
        loss
    }

    fn subtree(&self, pass: &Pass, batch: &[&[u32]], slot: usize) -> (Buffer, f64) {
        let leaf = LEAF_TILES.div_ceil(pass.tiles.tiles);
        if batch.len() <= leaf {
            return self.leaf(pass, batch, slot);
        }
        let (left, right) = batch.split_at(batch.len().div_ceil(2 * leaf) * leaf);
        let ((mut gradient, loss), (other, other_loss)) =
            rayon::join(|| self.subtree(pass, left, slot), || self.subtree(pass, right, slot + left.len()));
        self.isa.run(
            #[inline(always)]
            || gradient.iter_mut().zip(other.iter()).for_each(|(sum, value)| *sum += value),
        );
        self.gradients.give(other);
        (gradient, loss + other_loss)
    }

    fn leaf(&self, pass: &Pass, batch: &[&[u32]], slot: usize) -> (Buffer, f64) {
        let mut sequence = self.sequences.take(|| Sequence::new(&self.shape));
        let (mut gradient, mut loss) = (self.gradients.take(|| Buffer::zeros(self.weights.len())), 0.0);
        self.isa.run(
            #[inline(always)]
            || {
                for (index, words) in batch.iter().enumerate() {
                    let tiles = sequence.forward(pass, words, slot + index);
                    // A shuffled batch lies all over memory.
                    let next = batch.get(index + 1).map_or(&[][..], |next| &next[..pass.tiles.words]);
                    next.iter().step_by(16).for_each(|word| prefetch(word));
                    loss += sequence.backward(pass, tiles, &mut gradient, index > 0);
                }
            },
        );
        self.sequences.give(sequence);
        (gradient, loss)
    }

    /// The coder's probability for each row of the tiles of some sequences.
    pub fn probabilities(&self, words: &[u32]) -> Vec<u16> {
        let pass = &self.pass(Dropout::default());
        let (length, rows) = (pass.tiles.sequence_words(), pass.tiles.tiles * TILE_ROWS);
        let (mut out, share) = (vec![0; words.len() / length * rows], 16usize.div_ceil(pass.tiles.tiles));
        words.par_chunks(share * length).zip(out.par_chunks_mut(share * rows)).for_each(|(words, out)| {
            let mut sequence = self.sequences.take(|| Sequence::new(&self.shape));
            self.isa.run(
                #[inline(always)]
                || {
                    for (words, out) in words.chunks(length).zip(out.chunks_mut(rows)) {
                        sequence.probabilities(pass, words, out);
                    }
                },
            );
            self.sequences.give(sequence);
        });
        out
    }
}
