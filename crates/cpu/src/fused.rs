//! A batch over all threads.
//!
//! Gradients are added up a binary tree whose shape depends on the batch alone, so the result is
//! the same for any thread count. A thread reuses the buffers that it last freed, which are still
//! in its cache.

use std::sync::Mutex;

use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::{Isa, prefetch};
use mixtrain_support::Result;
use mixtrain_train::Dropout;
use mixtrain_train::prepared::{Prepared, Source};
use mixtrain_train::tile::{TILE_ROWS, TileShape};
use pulp::{Simd, WithSimd};
use rayon::prelude::*;

use crate::int16::Int16Isa;
use crate::products::{Matrices, Pass};
use crate::sequence::Sequence;
use crate::steps::Backpropagation;

/// Tiles that one thread adds into one gradient, unless a sequence has more.
const LEAF_TILES: usize = 4;

/// Free values, a stack for each thread.
struct FreeList<T>(Vec<Mutex<Vec<T>>>);

impl<T> FreeList<T> {
    fn new() -> Self {
        Self((0..rayon::current_num_threads()).map(|_| Mutex::default()).collect())
    }

    fn stack(&self, offset: usize) -> std::sync::MutexGuard<'_, Vec<T>> {
        let thread = rayon::current_thread_index().unwrap_or(0);
        self.0[(thread + offset) % self.0.len()].lock().expect("no holder panics")
    }

    /// A value may be freed by another thread than took it, so every stack is tried before a new value is made.
    fn take(&self, make: impl FnOnce() -> T) -> T {
        (0..self.0.len()).find_map(|offset| self.stack(offset).pop()).unwrap_or_else(make)
    }

    fn give(&self, value: T) {
        self.stack(0).push(value);
    }
}

/// The fused model on the CPU.
pub struct Fused {
    isa: Isa,
    shape: Shape,
    tiles: TileShape,
    matrices: Matrices,
    sequences: FreeList<Sequence>,
    gradients: FreeList<Buffer>,
}

impl Fused {
    /// Starts from flat `weights`. With `int16` its products are in integers, and it cannot score.
    pub fn new(isa: Isa, int16: Option<Int16Isa>, shape: &Shape, weights: &[f32]) -> Self {
        let matrices = Matrices::new(isa, int16, weights);
        let tiles = TileShape::new(shape);
        Self { isa, shape: shape.clone(), tiles, matrices, sequences: FreeList::new(), gradients: FreeList::new() }
    }

    #[inline(always)]
    fn pass<'a, S>(&'a self, simd: S, dropout: Dropout, source: Source<'a>) -> Pass<'a, S> {
        Pass { simd, shape: &self.shape, tiles: self.tiles, matrices: &self.matrices, dropout, source }
    }

    fn subtree(&self, dropout: Dropout, batch: &[Source], slot: usize) -> (Buffer, f64) {
        let leaf = LEAF_TILES.div_ceil(self.tiles.tiles);
        if batch.len() <= leaf {
            return self.isa.dispatch(Leaf { model: self, dropout, batch, slot });
        }
        let (left, right) = batch.split_at(batch.len().div_ceil(2 * leaf) * leaf);
        let ((mut gradient, loss), (other, other_loss)) =
            rayon::join(|| self.subtree(dropout, left, slot), || self.subtree(dropout, right, slot + left.len()));
        self.isa.run(
            #[inline(always)]
            || gradient.iter_mut().zip(other.iter()).for_each(|(sum, value)| *sum += value),
        );
        self.gradients.give(other);
        (gradient, loss + other_loss)
    }

    /// The model's logit for each row of the tiles of a block.
    pub fn logits(&self, block: &Prepared) -> Vec<f32> {
        let length = self.tiles.sequence_words();
        let rows = self.tiles.tiles * TILE_ROWS;
        let mut out = vec![0.0; block.words().len() / length * rows];
        let share = 16usize.div_ceil(self.tiles.tiles);
        let shares = block.words().par_chunks(share * length).zip(out.par_chunks_mut(share * rows));
        let source = |words| Source { words, front_columns: &block.front_columns };
        shares.for_each(|(words, out)| self.isa.dispatch(Scoring { model: self, source: source(words), out }));
        out
    }
}

impl Backpropagation for Fused {
    fn backward(&mut self, weights: &[f32], batch: &[Source], dropout: Dropout, gradient: &mut Buffer) -> Result<f64> {
        self.matrices.refresh(&self.shape, weights);
        let (found, loss) = self.subtree(dropout, batch, 0);
        self.gradients.give(std::mem::replace(gradient, found));
        Ok(loss)
    }

    fn products(&self) -> &'static str {
        if self.matrices.int16.is_some() { "int16" } else { "f32" }
    }
}

/// Sequences whose gradient one thread finds. `slot` is the first one's place in its batch.
struct Leaf<'a> {
    model: &'a Fused,
    dropout: Dropout,
    batch: &'a [Source<'a>],
    slot: usize,
}

impl WithSimd for Leaf<'_> {
    type Output = (Buffer, f64);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { model, dropout, batch, slot } = self;
        let mut sequence = model.sequences.take(|| Sequence::new(&model.shape));
        let mut gradient = model.gradients.take(|| Buffer::zeros(model.shape.flat_len()));
        let mut loss = 0.0;
        for (index, &source) in batch.iter().enumerate() {
            let pass = &model.pass(simd, dropout, source);
            let tiles = sequence.forward(pass, slot + index);
            // The next sequence is prefetched, since a shuffled batch is scattered over memory.
            let next = batch.get(index + 1).map_or(&[][..], |next| &next.words[..pass.tiles.words]);
            next.iter().step_by(16).for_each(|word| prefetch(word));
            loss += sequence.backward(pass, tiles, &mut gradient, index > 0);
        }
        model.sequences.give(sequence);
        (gradient, loss)
    }
}

/// Sequences that one thread scores.
struct Scoring<'a> {
    model: &'a Fused,
    source: Source<'a>,
    out: &'a mut [f32],
}

impl WithSimd for Scoring<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { model, source, out } = self;
        let mut sequence = model.sequences.take(|| Sequence::new(&model.shape));
        let outs = out.chunks_mut(model.tiles.tiles * TILE_ROWS);
        for (words, out) in source.words.chunks(model.tiles.sequence_words()).zip(outs) {
            sequence.logits(&model.pass(simd, Dropout::default(), Source { words, ..source }), out);
        }
        model.sequences.give(sequence);
    }
}
