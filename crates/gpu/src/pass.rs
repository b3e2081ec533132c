//! The buffers and launches that take a chunk of sequences to its logits, or to its loss and gradient.

use mixtrain_support::Result;
use mixtrain_train::Dropout;
use mixtrain_train::tile::TILE_ROWS;

use crate::device::{Buffer, Device, grid, groups, launch, threads};
use crate::geometry::{PANEL_STRIPS, STRIP, STRIP_COLUMNS, THREADS};
use crate::kernels::multiplier::blocks::Blocks;
use crate::kernels::multiplier::fragments::Fragments;
use crate::kernels::multiplier::{Multiplier, weight_gradient};
use crate::kernels::schedule::{Entry, SCHEDULE_WORDS};
use crate::kernels::{buffers, stages};
use crate::model::Model;
use crate::plan::{DispatchPlan, Run};
use crate::transfer::Reading;

/// A chunk of more tiles than this would take more memory and be no faster.
const MAX_TILES: usize = 2048;
/// The most bytes of a chunk's activations, and of its partial gradients.
const WORKING_BYTES: usize = 512 << 20;
/// The weight gradient is cut into enough parts for this many workgroups, which fill the largest card.
const GRADIENT_GROUPS: usize = 1024;
/// One thread adds up a weight's parts, so more of them would cost more there than they gain.
const MAX_PARTS: usize = 64;
/// A part has at least this many tiles, so that writing it is a small share of its traffic.
const PART_TILES: usize = 4;

/// Consecutive sequences of a window, which one pass takes at once. The schedule says where they start.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Chunk {
    pub count: usize,
    /// Whether an earlier chunk of the batch has left a gradient to add to.
    pub accumulates: bool,
}

pub struct Pass {
    pub device: Device,
    pub plan: DispatchPlan,
    pub is_fused: bool,
    /// The most sequences in a chunk.
    pub chunk: usize,
    /// The chunks of a full batch.
    pub chunks: usize,
    /// The stages of each dispatch, and the workgroups that share a tile in it.
    pub runs: Vec<(Run, usize)>,
    pub schedule: Buffer,
    activations: Buffer,
    summaries: Buffer,
    /// Each row's logit, or its loss since the last collection.
    pub results: Buffer,
    collected: Buffer,
    blocks: Buffer,
    block_count: usize,
    /// The weight gradient in parts, which are added in a fixed order so that a run can be repeated.
    partials: Buffer,
    parts: usize,
    /// [`Self::launch`] with the multiplier of this pass.
    pub dispatch: fn(&Self, usize, &Model, &Buffer, Chunk),
}

impl Pass {
    /// Buffers for `sequences` at a time, or for as many as the adapter's limits allow.
    pub fn new(device: &Device, plan: DispatchPlan, is_fused: bool, sequences: usize) -> Result<Self> {
        match plan.fragment {
            Some(_) => Self::with::<Fragments>(device, plan, is_fused, sequences),
            None => Self::with::<Blocks>(device, plan, is_fused, sequences),
        }
    }

    /// The same, with a multiplier for the plan's precision.
    pub fn with<M: Multiplier>(device: &Device, plan: DispatchPlan, is_fused: bool, sequences: usize) -> Result<Self> {
        let tile = plan.shape.tile;
        let tile_words = plan.strips * STRIP * size_of::<M::Element>();
        let room = device.buffer_bytes.min(WORKING_BYTES) / 4;
        let chunk = sequences.min(MAX_TILES.min(room / tile_words.max(tile.appended_words)) / tile.tiles).max(1);
        let tiles = chunk * tile.tiles;
        let blocks = plan.weight_blocks();
        let parts = (GRADIENT_GROUPS / blocks.len()).min(MAX_PARTS).min(tiles / PART_TILES).min(room / (4 * plan.flat));
        let parts = parts.max(1);
        let stages = plan.stages();
        // A product that has a dispatch to itself needs no other stage's strips, so it can use more workgroups.
        let with_groups = |run: Run| {
            let alone = plan.product(stages[run.first]).filter(|_| run.end == run.first + 1);
            (run, alone.map_or(1, |product| product.outer.div_ceil(PANEL_STRIPS)))
        };
        Ok(Self {
            device: device.clone(),
            plan,
            is_fused,
            chunk,
            chunks: sequences.div_ceil(chunk),
            runs: plan.runs(is_fused).into_iter().map(with_groups).collect(),
            schedule: device.zeros(SCHEDULE_WORDS)?,
            activations: device.empty(tiles * tile_words)?,
            summaries: device.empty(4 * tiles * plan.summary_fours)?,
            results: device.zeros(tiles * TILE_ROWS)?,
            collected: device.empty(tiles)?,
            blocks: device.upload(blocks.as_flattened())?,
            block_count: blocks.len(),
            partials: device.empty(if plan.trains { 4 * parts * plan.flat } else { 0 })?,
            parts,
            dispatch: Self::launch::<M>,
        })
    }

    /// The value of `--kernel` that asks for it.
    pub fn name(&self) -> &'static str {
        if self.is_fused { "fused" } else { "general" }
    }

    /// The precision of a product's operands. Its sum is always f32.
    pub fn products(&self) -> &'static str {
        if self.plan.fragment.is_some() { "f16" } else { "f32" }
    }

    /// The dispatches of a chunk.
    pub fn dispatches(&self) -> usize {
        self.runs.len() + 2 * usize::from(self.plan.trains)
    }

    /// The schedule's entry for a chunk that starts at the sequence `first` of its window, and `slot` of its batch.
    pub fn entry(&self, first: usize, slot: usize, dropout: Dropout) -> Entry {
        let tiles = self.plan.shape.tile.tiles;
        let earlier_units = slot * tiles * TILE_ROWS * self.plan.layers[0].width * STRIP_COLUMNS;
        Entry {
            first_tile: (first * tiles) as u32,
            key: dropout.key.wrapping_add(earlier_units as u32),
            threshold: dropout.threshold(),
            gain: dropout.gain(),
            ..Entry::default()
        }
    }

    /// Scoring writes the logits. Training adds to the losses, and leaves the gradient.
    pub fn run(&self, model: &Model, window: &Buffer, chunk: Chunk) {
        (0..self.dispatches()).for_each(|index| (self.dispatch)(self, index, model, window, chunk));
    }

    /// Launches the `index`th dispatch of a chunk.
    fn launch<M: Multiplier>(&self, index: usize, model: &Model, window: &Buffer, chunk: Chunk) {
        let Self { device, plan, schedule, activations, summaries, results, blocks, partials, .. } = self;
        let tiles = chunk.count * plan.shape.tile.tiles;
        let part_tiles = tiles.div_ceil(self.parts);
        let parts = tiles.div_ceil(part_tiles);
        if let Some(&(run, groups)) = self.runs.get(index) {
            launch!(
                device,
                stages::run_stages<M>,
                grid(tiles, groups),
                [window, model.table, schedule, model.operands],
                [activations, summaries, results],
                run,
                *plan
            );
        } else if index == self.runs.len() {
            let size = grid(self.block_count, parts);
            launch!(
                device,
                weight_gradient<M>,
                size,
                [activations, blocks, partials],
                [],
                tiles,
                part_tiles,
                plan.strips * STRIP,
                plan.flat,
                plan.fragment
            );
        } else {
            let Model { gradient, squares, flat, .. } = model;
            let size = groups((flat / THREADS).min(THREADS));
            let accumulate = u32::from(chunk.accumulates);
            let scale = 1.0 / plan.loss_scale();
            launch!(
                device,
                buffers::reduce,
                size,
                [partials],
                [gradient, squares, schedule],
                parts,
                accumulate,
                *flat,
                scale
            );
        }
    }

    /// Starts to read back partial sums of the loss since the last call.
    pub fn start_loss(&self) -> Result<Reading> {
        let count = self.results.words() / TILE_ROWS;
        launch!(self.device, buffers::collect, threads(count), [self.collected], [self.results], count);
        self.device.start_read(&self.collected, count)
    }
}
