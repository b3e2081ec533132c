//! Scoring blocks with the general kernels' forward pass.

use mixtrain_runtime::spec::Shape;
use mixtrain_train::prepared::Prepared;
use mixtrain_train::tile::{TILE_ROWS, TileShape};
use mixtrain_train::{Dropout, Result};

use super::general::General;
use super::link::{Buffer, Link, Reading};
use super::model::{self, Model};
use super::pass::{Chunk, Pass, Products};
use crate::checks;

/// Tiles that are scored at a time.
const TILES: usize = 1024;

pub struct Scores {
    link: Link,
    shape: Shape,
    model: Model,
    /// With their window. They are made for the first block, whose length decides their size.
    kernels: Option<(General, Buffer)>,
}

impl Scores {
    pub fn new(link: &Link, shape: &Shape, weights: &[f32]) -> Result<Self> {
        model::kinds(shape)?;
        link.release()?;
        Ok(Self {
            link: link.clone(),
            shape: shape.clone(),
            model: Model::new(link, shape, weights, Products::F32)?,
            kernels: None,
        })
    }

    /// The buffers for `sequences` at a time, or for fewer if the training data has left no room for them.
    fn kernels(&self, sequences: usize) -> Result<(General, Buffer)> {
        let made = General::new(&self.link, &self.shape, sequences, false).and_then(|general| {
            let window = self.link.empty(general.chunk() * TileShape::new(&self.shape).sequence_words())?;
            Ok((general, window))
        });
        match made {
            Err(_) if sequences > 1 => self.link.release().and_then(|()| self.kernels(sequences / 2)),
            made => made,
        }
    }

    pub fn logits(&mut self, block: &Prepared) -> Result<Vec<f32>> {
        checks::block(&self.shape, block)?;
        let tiles = TileShape::new(&self.shape);
        let kernels =
            self.kernels.take().map_or_else(|| self.kernels(block.sequences().min(TILES / tiles.tiles)), Ok)?;
        let ((general, window), link) = (&*self.kernels.insert(kernels), &self.link);
        let mut all = Vec::new();
        let mut finish = |logits: Reading| link.finish(logits).map(|logits| all.extend(logits));
        // One chunk is read while the next one runs.
        let mut pending = None;
        for words in block.words().chunks(general.chunk() * tiles.sequence_words()) {
            let count = words.len() / tiles.sequence_words();
            link.write(window, 0, words.to_vec());
            general.forward(&self.model, Chunk { window, first: 0, count, slot: 0 }, Dropout::default());
            pending
                .replace(link.start_read(&general.logits, count * tiles.tiles * TILE_ROWS))
                .map_or(Ok(()), &mut finish)?;
        }
        pending.map_or(Ok(()), &mut finish)?;
        Ok(all)
    }
}
