//! What the general kernels and the fused one have in common: a chunk of sequences in, losses and a gradient out.

use mixtrain_train::tile::TILE_ROWS;
use mixtrain_train::{Dropout, Result};

use super::kernels::{THREADS, buffers};
use super::link::{Buffer, Link, Reading, groups, launch, threads};
use super::model::Model;

/// Beyond this many tiles a chunk only takes more memory.
pub const MAX_TILES: usize = 2048;

/// Some neighbouring sequences of a window.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub window: &'a Buffer,
    pub first: usize,
    pub count: usize,
    /// The first one's place in its batch.
    pub slot: usize,
}

impl Chunk<'_> {
    /// The key of its dropout, when a sequence has `units` units in the first layer.
    pub fn key(&self, dropout: Dropout, units: usize) -> u32 {
        dropout.key.wrapping_add((self.slot * units) as u32)
    }
}

/// The precision of a product's operands. Its sum is always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Products {
    F32,
    F16,
}

impl Products {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
        }
    }
}

/// One way to run a chunk forward and backward.
pub trait Pass {
    fn name(&self) -> &'static str;

    fn products(&self) -> Products;

    /// The most sequences in a chunk.
    fn chunk(&self) -> usize;

    /// The dispatches of `run`.
    fn dispatches(&self) -> usize;

    fn sums(&self) -> &Sums;

    /// Adds to the losses, and writes the chunk's gradient or, after its batch's first chunk, adds it.
    fn run(&self, model: &Model, chunk: Chunk, dropout: Dropout);
}

/// Losses and a gradient in parts, which are added in a fixed order so that a run can be repeated.
pub struct Sums {
    link: Link,
    /// No kernel writes the padding, which stays zero.
    pub partials: Buffer,
    pub losses: Buffer,
    collected: Buffer,
}

impl Sums {
    /// For `partials` floats of gradient, and a tile's worth of losses for each of `tiles`.
    pub fn new(link: &Link, partials: usize, tiles: usize) -> Result<Self> {
        let (partials, losses) = (link.zeros(partials)?, link.zeros(tiles * TILE_ROWS)?);
        Ok(Self { link: link.clone(), partials, losses, collected: link.empty(tiles)? })
    }

    /// From the first `parts` partial gradients of `chunk`, which are `loss_scale` times too large, to the model's.
    pub fn reduce(&self, model: &Model, chunk: Chunk, parts: usize, loss_scale: f32) {
        let (size, accumulate) = (groups((model.flat / THREADS).min(THREADS)), u32::from(chunk.slot > 0));
        launch!(
            self.link,
            buffers::reduce,
            size,
            [self.partials],
            [model.gradient, model.squares],
            parts,
            accumulate,
            model.flat,
            1.0 / loss_scale
        );
    }

    /// Floats that add up to the loss since the last call.
    pub fn start_loss(&self) -> Reading {
        let count = self.losses.words() / TILE_ROWS;
        launch!(self.link, buffers::collect, threads(count), [self.collected], [self.losses], count);
        self.link.start_read(&self.collected, count)
    }

    pub fn finish_loss(&self, reading: Reading) -> Result<f64> {
        Ok(self.link.finish(reading)?.into_iter().map(f64::from).sum())
    }
}
