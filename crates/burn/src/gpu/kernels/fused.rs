//! The fused kernel: a workgroup takes its sequences forward and backward, a slice of rows at a time.
//!
//! ```text
//! registers   gradient   as in `blocks` or in `fragments`, of each matrix in turn
//! workgroup   space      first layer | later layers, gates      a slice's rows, as in `sites`
//!                                    | inputs                   over those, so they are made twice
//!             facts      of the slice's tile, as in `inputs`
//!             terms      f32 [slice, outputs]    each Four of gates times its leads
//! device      partials   [workgroups, flat]      the gradient, written once
//!             memories   [workgroups, slices, memory]   the layers' memory before each slice
//!             losses     f32 [workgroups, 64]
//! ```
//!
//! The backward pass starts with the last slice, whose activations need the memory of all before it. So if a layer
//! remembers, the workgroup first runs forward to leave that memory at each slice's start. Then it takes the slices
//! last to first, each forward and backward. A slice's memory gives way to its gradient, for the slice before. Only
//! the thread that wrote a memory reads it.
//!
//! `space` and the weights are f32 or f16, as the [`Multiplier`] takes them. All else is f32.

pub mod blocks;
pub mod fragments;

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::Layer;
use mixtrain_train::tile::TILE_ROWS;

use self::fragments::Fragment;
use super::inputs::{self, InputShape};
use super::layers::{self, Native};
use super::math::{Four, Stored, THREADS, narrow, total, widen};
use super::sites::{Map, Mask, Site};

/// What gradients are multiplied by while they are f16. A confident row's 1e-5 becomes 1e-2, which leaves it three
/// digits after two more factors of 0.1, and a row's gradient saturates at 64. A power of two divides out exactly.
const HALF_LOSS_SCALE: f32 = 1024.0;

/// One matrix, with the rows that it reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stage {
    pub map: Map,
    /// Where its inputs start, and their stride.
    pub below: usize,
    pub below_stride: usize,
    /// The output layer has only `sums` and `stride`, and no kind.
    pub site: Site,
    pub kind: Native,
    /// Its first block of the gradient among a thread's, or its first fragment among a subgroup's, and how many.
    pub block: usize,
    pub blocks: usize,
    /// Where its memory starts among a slice's.
    pub memory: usize,
}

/// What the kernel is compiled for. Lengths count Fours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    pub shape: InputShape,
    /// The hidden layers, and then the output layer.
    pub stages: [Stage; Layer::MAX + 1],
    pub layers: usize,
    /// Rows in a slice, which divide a tile's.
    pub slice: usize,
    pub space: usize,
    /// The blocks or fragments of all stages.
    pub blocks: usize,
    /// The memory of all layers.
    pub memory: usize,
    pub flat: usize,
    /// The cooperative matrices that the products are cut into, if they are f16.
    pub fragment: Option<Fragment>,
}

impl Plan {
    /// The most slices in a sequence.
    pub fn slices(&self) -> usize {
        self.shape.tile.tiles * TILE_ROWS / self.slice
    }

    /// What the gradient in `partials` has been multiplied by.
    pub fn loss_scale(&self) -> f32 {
        if self.fragment.is_some() { HALF_LOSS_SCALE } else { 1.0 }
    }

    /// The floats of `facts` and of `terms`.
    pub fn floats(&self) -> [usize; 2] {
        [TILE_ROWS * self.shape.fact_stride, self.slice * self.stages[self.layers].map.outputs]
    }
}

/// A way for a whole workgroup to take a stage's three products over a slice. The caller sets the barriers.
#[cube]
pub trait Multiplier: Send + Sync + 'static {
    /// What the weights and `space` hold.
    type Element: Float;
    /// A thread's share of the weights' gradient.
    type Gradient: CubeType;

    fn zeros(#[comptime] plan: Plan) -> Self::Gradient;

    /// `sums = below × weights`.
    fn add_up(
        weights: &[Stored<Self::Element>],
        space: &mut [Stored<Self::Element>],
        #[comptime] stage: Stage,
        #[comptime] plan: Plan,
    );

    /// The gradient of the first `hidden` Fours `below`, as `sums × weightsᵀ`.
    fn pull(
        weights: &[Stored<Self::Element>],
        space: &mut [Stored<Self::Element>],
        #[comptime] hidden: usize,
        #[comptime] stage: Stage,
        #[comptime] plan: Plan,
    );

    /// Adds `belowᵀ × sums` to the gradient.
    fn weigh(
        gradient: &mut Self::Gradient,
        space: &[Stored<Self::Element>],
        #[comptime] stage: Stage,
        #[comptime] plan: Plan,
    );

    fn write_out(gradient: &Self::Gradient, partials: &mut [Four], #[comptime] stage: Stage, #[comptime] plan: Plan);
}

/// Where a slice is.
#[derive(CubeType)]
struct Slice {
    /// The word at which its tile starts, and its first row there.
    tile: usize,
    row: usize,
    /// Where its memory starts.
    memory: usize,
    is_first: bool,
    is_last: bool,
    mask: Mask,
}

#[cube]
fn unpack<E: Float>(
    window: &[u32],
    table: &[f32],
    facts: &[f32],
    space: &mut [Stored<E>],
    slice: &Slice,
    #[comptime] plan: Plan,
) {
    let stage = comptime!(plan.stages[0]);
    for task in range_stepped(UNIT_POS as usize, comptime!(plan.slice * stage.map.inputs), THREADS) {
        // Neighbouring threads take the same inputs of different rows, so that they take the same branches.
        let (row, col) = (task % plan.slice, task / plan.slice);
        space[stage.below + row * stage.below_stride + col] =
            narrow::<E>(inputs::inputs(window, table, facts, slice.tile, slice.row + row, col, plan.shape));
    }
}

#[cube]
fn recall(memories: &[Four], at: usize, is_zero: bool) -> Four {
    let mut memory = Four::new(0.0);
    if !is_zero {
        memory = memories[at];
    }
    memory
}

/// One hidden layer. With `leaves_memory`, the next slice gets its start.
#[cube]
fn forward<M: Multiplier>(
    weights: &[Stored<M::Element>],
    memories: &mut [Four],
    space: &mut [Stored<M::Element>],
    slice: &Slice,
    leaves_memory: bool,
    #[comptime] stage: Stage,
    #[comptime] plan: Plan,
) {
    let thread = UNIT_POS as usize;
    let site = comptime!(stage.site);
    M::add_up(weights, space, stage, plan);
    sync_cube();
    if comptime!(stage.kind.remembers()) {
        if thread < site.hidden {
            let at = slice.memory + stage.memory + thread;
            let start = recall(&*memories, at, slice.is_first);
            let end = layers::forward::<M::Element>(space, 0, plan.slice, thread, start, &slice.mask, stage.kind, site);
            if leaves_memory {
                memories[at + plan.memory] = end;
            }
        }
    } else {
        for task in range_stepped(thread, comptime!(plan.slice * site.hidden), THREADS) {
            let (row, unit) = (task / site.hidden, task % site.hidden);
            layers::forward::<M::Element>(space, row, 1, unit, Four::new(0.0), &slice.mask, stage.kind, site);
        }
    }
    sync_cube();
}

/// Leaves the gates' gradient times the loss scale, and returns this thread's share of the loss.
#[cube]
fn lose<M: Multiplier>(
    window: &[u32],
    table: &[f32],
    weights: &[Stored<M::Element>],
    facts: &[f32],
    terms: &mut [f32],
    space: &mut [Stored<M::Element>],
    slice: &Slice,
    #[comptime] plan: Plan,
) -> f32 {
    let stage = comptime!(plan.stages[plan.layers]);
    let (map, site, tasks) = comptime!((stage.map, stage.site, plan.slice * stage.map.outputs));
    M::add_up(weights, space, stage, plan);
    sync_cube();
    for task in range_stepped(UNIT_POS as usize, tasks, THREADS) {
        let (row, col) = (task % plan.slice, task / plan.slice);
        let at = site.sums + row * site.stride + col;
        let reference = inputs::studied(facts, slice.row + row, plan.shape);
        let leads = inputs::leads(window, table, slice.tile, slice.row + row, col, &reference, plan.shape);
        terms[task] = total(widen::<M::Element>(space[at]) * leads);
        space[at] = narrow::<M::Element>(leads);
    }
    sync_cube();
    let mut lost = 0.0f32;
    for task in range_stepped(UNIT_POS as usize, tasks, THREADS) {
        let (row, col) = (task % plan.slice, task / plan.slice);
        let reference = inputs::studied(facts, slice.row + row, plan.shape);
        let mut mixed = 0.0f32;
        for term in 0..map.outputs {
            mixed += terms[term * plan.slice + row];
        }
        let (nats, slope) = inputs::loss(window, slice.tile, slice.row + row, reference.margin + mixed, &reference);
        let (at, factor) = (site.sums + row * site.stride + col, Four::new(slope * comptime!(plan.loss_scale())));
        space[at] = narrow::<M::Element>(widen::<M::Element>(space[at]) * factor);
        lost += select(col == 0, nats, 0.0f32);
    }
    sync_cube();
    lost
}

/// From the gradient of the sums `above` to that of the sums of `stage`.
#[cube]
fn backward<M: Multiplier>(
    weights: &[Stored<M::Element>],
    memories: &mut [Four],
    space: &mut [Stored<M::Element>],
    slice: &Slice,
    #[comptime] above: Stage,
    #[comptime] stage: Stage,
    #[comptime] plan: Plan,
) {
    let thread = UNIT_POS as usize;
    let site = comptime!(stage.site);
    M::pull(weights, space, site.hidden, above, plan);
    sync_cube();
    if comptime!(stage.kind.remembers()) {
        if thread < site.hidden {
            let at = slice.memory + stage.memory + thread;
            let start = recall(&*memories, at, slice.is_first);
            let later = recall(&*memories, at + plan.memory, slice.is_last);
            memories[at] = layers::backward::<M::Element>(
                space,
                0,
                plan.slice,
                thread,
                start,
                later,
                &slice.mask,
                stage.kind,
                site,
            );
        }
    } else {
        for task in range_stepped(thread, comptime!(plan.slice * site.hidden), THREADS) {
            let (row, unit, zero) = (task / site.hidden, task % site.hidden, Four::new(0.0));
            layers::backward::<M::Element>(space, row, 1, unit, zero, zero, &slice.mask, stage.kind, site);
        }
    }
}

/// The loss and gradient of `count` sequences of the window, from `first` on. `key` counts the units before them.
#[cube(launch)]
pub fn step<M: Multiplier>(
    window: &[u32],
    table: &[f32],
    weights: &[Stored<M::Element>],
    partials: &mut [Four],
    memories: &mut [Four],
    losses: &mut [f32],
    first: usize,
    count: usize,
    key: u32,
    threshold: u32,
    gain: f32,
    #[comptime] plan: Plan,
) {
    let (tiles, words) = comptime!((plan.shape.tile.tiles, plan.shape.tile.words));
    let mut space = Shared::<[Stored<M::Element>]>::new_aligned_slice(plan.space, 16usize);
    let mut facts = Shared::<[f32]>::new_slice(comptime!(plan.floats()[0]));
    let mut terms = Shared::<[f32]>::new_slice(comptime!(plan.floats()[1]));
    let mut gradient = M::zeros(plan);
    let mut lost = 0.0f32;
    for sequence in range_stepped(CUBE_POS, count, CUBE_COUNT) {
        let start = (first + sequence) * comptime!(tiles * words);
        let mut rows = 0usize;
        for tile in 0..tiles {
            // lavapipe runs a loop once more with every thread masked, and still loads what they would all share.
            let at = min(start + tile * words, window.len() - 1);
            rows += min(window[at] as usize, TILE_ROWS);
        }
        let slices = (max(rows, 1) + comptime!(plan.slice - 1)) / plan.slice;
        let ahead = (slices - 1) * comptime!(usize::from(plan.memory > 0));
        // No tile of the sequence starts here.
        let mut studied = start + 1;
        for turn in 0..ahead + slices {
            let index = select(turn < ahead, turn, ahead + slices - 1 - turn);
            let row = index * plan.slice;
            let units = (sequence * comptime!(tiles * TILE_ROWS) + row) * comptime!(4 * plan.stages[0].site.hidden);
            let slice = Slice {
                tile: start + row / TILE_ROWS * words,
                row: row % TILE_ROWS,
                memory: (CUBE_POS * comptime!(plan.slices()) + index) * plan.memory,
                is_first: index == 0,
                is_last: index == slices - 1,
                mask: Mask { key: key + units as u32, threshold, gain },
            };
            if slice.tile != studied {
                inputs::study(window, table, &mut facts, slice.tile, plan.shape);
                studied = slice.tile;
            }
            unpack::<M::Element>(window, table, &facts, &mut space, &slice, plan);
            sync_cube();
            #[unroll]
            for layer in 0..plan.layers {
                forward::<M>(weights, memories, &mut space, &slice, turn < ahead, comptime!(plan.stages[layer]), plan);
            }
            if turn >= ahead {
                lost += lose::<M>(window, table, weights, &facts, &mut terms, &mut space, &slice, plan);
                #[unroll]
                for done in 0..plan.layers {
                    let layer = comptime!(plan.layers - 1 - done);
                    let (above, stage) = comptime!((plan.stages[layer + 1], plan.stages[layer]));
                    M::weigh(&mut gradient, &space, above, plan);
                    sync_cube();
                    backward::<M>(weights, memories, &mut space, &slice, above, stage, plan);
                    if comptime!(layer == 0) {
                        unpack::<M::Element>(window, table, &facts, &mut space, &slice, plan);
                    }
                    sync_cube();
                }
                M::weigh(&mut gradient, &space, comptime!(plan.stages[0]), plan);
                sync_cube();
            }
        }
    }
    #[unroll]
    for stage in 0..comptime!(plan.layers + 1) {
        M::write_out(&gradient, partials, comptime!(plan.stages[stage]), plan);
    }
    // The first Four of each row's gates belongs to the thread with the row's number.
    if (UNIT_POS as usize) < plan.slice {
        losses[CUBE_POS * TILE_ROWS + UNIT_POS as usize] += lost;
    }
}
