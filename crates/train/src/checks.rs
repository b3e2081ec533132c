//! What engines ask of a caller's values.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::{Result, ensure};

use crate::engine::State;
use crate::prepared::{Corpus, Prepared};
use crate::tile::TileShape;

/// The weights are those of `shape`.
pub fn weights(shape: &Shape, weights: &[f32]) -> Result<()> {
    ensure!(weights.len() == shape.flat_len(), "the weights belong to a model of another shape");
    Ok(())
}

/// The block was prepared for `shape`.
pub fn block(shape: &Shape, block: &Prepared) -> Result<()> {
    let words = block.sequences() * TileShape::new(shape).sequence_words();
    ensure!(block.words().len() == words, "a block was prepared for a model with other inputs");
    Ok(())
}

/// There is something to train on, and all of it belongs to `shape`.
pub fn start(shape: &Shape, corpus: &Corpus, batch: usize, state: &State) -> Result<()> {
    let own = &state.optimizer;
    let flat = shape.flat_len();
    let sides = shape.matrices.iter().map(|matrix| matrix.rows.pow(2) + matrix.cols.pow(2));
    let square = if own.bases.is_empty() { 0 } else { sides.sum() };
    let lengths = [&own.first, &own.second, &own.covariances, &own.bases].map(Vec::len);
    weights(shape, &state.weights)?;
    ensure!(lengths == [flat, flat, square, square], "the optimiser's state belongs to a model of another shape");
    ensure!(batch > 0 && corpus.sequences() > 0, "there are no sequences to train on");
    corpus.blocks().iter().try_for_each(|prepared| block(shape, prepared))
}

/// The corpus has all of a batch.
pub fn sequences(corpus: &Corpus, ids: &[u32]) -> Result<()> {
    let are_known = ids.iter().all(|&id| (id as usize) < corpus.sequences());
    ensure!(are_known && !ids.is_empty(), "a batch is empty, or names a sequence that the corpus lacks");
    Ok(())
}
