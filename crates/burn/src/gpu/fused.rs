//! The buffers and the launch of the fused kernel.

use mixtrain_train::tile::TILE_ROWS;
use mixtrain_train::{Dropout, Result};

use super::kernels::fused::{self as kernel, Plan};
use super::link::{Buffer, Link, groups, launch};
use super::model::Model;
use super::pass::{Chunk, MAX_TILES, Pass, Sums};
use super::plan;

pub struct Fused {
    link: Link,
    plan: Plan,
    chunk: usize,
    memories: Buffer,
    sums: Sums,
}

impl Fused {
    /// Buffers for `sequences` at a time, or for as many as the adapter's limits allow.
    pub fn new(link: &Link, plan: Plan, sequences: usize) -> Result<Self> {
        let (share, tile) = (plan::share(&plan), plan.shape.tile);
        let (partial, memory) = (4 * plan.flat, 4 * plan.slices() * plan.memory);
        let room = link.buffer_bytes / 4 / partial.max(memory).max(share * tile.sequence_words());
        let chunk = sequences.min(MAX_TILES / tile.tiles).min(room * share).max(1);
        let count = chunk.div_ceil(share);
        let (memories, sums) = (link.empty(count * memory)?, Sums::new(link, count * partial, count)?);
        Ok(Self { link: link.clone(), plan, chunk, memories, sums })
    }
}

impl Pass for Fused {
    fn name(&self) -> &'static str {
        "fused"
    }

    fn chunk(&self) -> usize {
        self.chunk
    }

    fn dispatches(&self) -> usize {
        2
    }

    fn sums(&self) -> &Sums {
        &self.sums
    }

    fn run(&self, model: &Model, chunk: Chunk, dropout: Dropout) {
        let Self { link, plan, memories, sums, .. } = self;
        let count = chunk.count.div_ceil(plan::share(plan));
        let key = chunk.key(dropout, plan.shape.tile.tiles * TILE_ROWS * 4 * plan.stages[0].site.hidden);
        launch!(
            link,
            kernel::step,
            groups(count),
            [chunk.window, model.table, model.weights, sums.partials],
            [memories, sums.losses],
            chunk.first,
            chunk.count,
            key,
            dropout.threshold(),
            dropout.gain(),
            *plan
        );
        sums.reduce(model, chunk, count);
    }
}
