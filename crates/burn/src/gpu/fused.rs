//! The buffers and the launch of the fused kernel.

use std::marker::PhantomData;

use mixtrain_train::tile::TILE_ROWS;
use mixtrain_train::{Dropout, Result};

use super::kernels::fused::blocks::Blocks;
use super::kernels::fused::fragments::Fragments;
use super::kernels::fused::{self as kernel, Multiplier, Plan};
use super::link::{Buffer, Link, groups, launch};
use super::model::Model;
use super::pass::{Chunk, MAX_TILES, Pass, Products, Sums};
use super::plan;

/// The fused kernel with the products that `plan` is laid out for.
pub fn pass(link: &Link, plan: Plan, sequences: usize) -> Result<Box<dyn Pass>> {
    Ok(match plan.fragment {
        Some(_) => Box::new(Fused::<Fragments>::new(link, plan, sequences)?),
        None => Box::new(Fused::<Blocks>::new(link, plan, sequences)?),
    })
}

pub struct Fused<M> {
    link: Link,
    plan: Plan,
    chunk: usize,
    memories: Buffer,
    sums: Sums,
    multiplier: PhantomData<M>,
}

impl<M> Fused<M> {
    /// Buffers for `sequences` at a time, or for as many as the adapter's limits allow.
    pub fn new(link: &Link, plan: Plan, sequences: usize) -> Result<Self> {
        let (share, tile) = (plan::share(&plan), plan.shape.tile);
        let (partial, memory) = (4 * plan.flat, 4 * plan.slices() * plan.memory);
        let room = link.buffer_bytes / 4 / partial.max(memory).max(share * tile.sequence_words());
        let chunk = sequences.min(MAX_TILES / tile.tiles).min(room * share).max(1);
        let count = chunk.div_ceil(share);
        let (memories, sums) = (link.empty(count * memory)?, Sums::new(link, count * partial, count)?);
        Ok(Self { link: link.clone(), plan, chunk, memories, sums, multiplier: PhantomData })
    }
}

impl<M: Multiplier> Pass for Fused<M> {
    fn name(&self) -> &'static str {
        "fused"
    }

    fn products(&self) -> Products {
        if self.plan.fragment.is_some() { Products::F16 } else { Products::F32 }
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
        let weights = if self.products() == Products::F16 { &model.halves } else { &model.weights };
        launch!(
            link,
            kernel::step<M>,
            groups(count),
            [chunk.window, model.table, weights, sums.partials],
            [memories, sums.losses],
            chunk.first,
            chunk.count,
            key,
            dropout.threshold(),
            dropout.gain(),
            *plan
        );
        sums.reduce(model, chunk, count, plan.loss_scale());
    }
}
