//! The fused kernel: a workgroup takes its sequences forward and backward, a slice of rows at a time.
//!
//! ```text
//! registers   gradient   a thread's blocks of 4 by 4 weights, of each matrix in turn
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

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::Layer;
use mixtrain_train::tile::TILE_ROWS;

use super::inputs::{self, InputShape};
use super::layers::{self, Native};
use super::math::{Four, THREADS, total};
use super::products;
use super::sites::{Map, Mask, Site};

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
    /// Its first block among a thread's.
    pub block: usize,
    /// Where its memory starts among a slice's.
    pub memory: usize,
}

impl Stage {
    /// The blocks of its gradient that a thread holds.
    pub fn blocks(&self) -> usize {
        (self.map.inputs * self.map.outputs).div_ceil(THREADS)
    }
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
    /// The blocks that a thread holds.
    pub blocks: usize,
    /// The memory of all layers.
    pub memory: usize,
    pub flat: usize,
}

impl Plan {
    /// The most slices in a sequence.
    pub fn slices(&self) -> usize {
        self.shape.tile.tiles * TILE_ROWS / self.slice
    }

    /// Rows of a thread's block in a product `cols` wide. Higher blocks share more loads, and leave more threads idle.
    pub fn height(&self, cols: usize) -> usize {
        if self.slice / 4 * cols >= THREADS / 2 { 4 } else { 2 }
    }

    /// The floats of `facts` and of `terms`.
    pub fn floats(&self) -> [usize; 2] {
        [TILE_ROWS * self.shape.fact_stride, self.slice * self.stages[self.layers].map.outputs]
    }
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
fn unpack(window: &[u32], table: &[f32], facts: &[f32], space: &mut [Four], slice: &Slice, #[comptime] plan: Plan) {
    let stage = comptime!(plan.stages[0]);
    for task in range_stepped(UNIT_POS as usize, comptime!(plan.slice * stage.map.inputs), THREADS) {
        // Neighbouring threads take the same inputs of different rows, so that they take the same branches.
        let (row, col) = (task % plan.slice, task / plan.slice);
        space[stage.below + row * stage.below_stride + col] =
            inputs::inputs(window, table, facts, slice.tile, slice.row + row, col, plan.shape);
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
fn forward(
    weights: &[Four],
    memories: &mut [Four],
    space: &mut [Four],
    slice: &Slice,
    leaves_memory: bool,
    #[comptime] stage: Stage,
    #[comptime] plan: Plan,
) {
    let thread = UNIT_POS as usize;
    let (map, site, height) = comptime!((stage.map, stage.site, plan.height(stage.map.outputs)));
    for task in range_stepped(thread, comptime!(plan.slice / height * map.outputs), THREADS) {
        let (row, col) = (task / map.outputs * height, task % map.outputs);
        let (a, b) = (stage.below + row * stage.below_stride, map.offset + col);
        let block = products::plain(&*space, a, stage.below_stride, weights, b, map.outputs, map.inputs, height);
        products::store(&block, space, site.sums + row * site.stride + col, site.stride, height);
    }
    sync_cube();
    if comptime!(stage.kind.remembers()) {
        if thread < site.hidden {
            let at = slice.memory + stage.memory + thread;
            let start = recall(&*memories, at, slice.is_first);
            let end = layers::forward(space, 0, plan.slice, thread, start, &slice.mask, stage.kind, site);
            if leaves_memory {
                memories[at + plan.memory] = end;
            }
        }
    } else {
        for task in range_stepped(thread, comptime!(plan.slice * site.hidden), THREADS) {
            let (row, unit) = (task / site.hidden, task % site.hidden);
            layers::forward(space, row, 1, unit, Four::new(0.0), &slice.mask, stage.kind, site);
        }
    }
    sync_cube();
}

/// Leaves the gates' gradient, and returns this thread's share of the loss.
#[cube]
fn lose(
    window: &[u32],
    table: &[f32],
    weights: &[Four],
    facts: &[f32],
    terms: &mut [f32],
    space: &mut [Four],
    slice: &Slice,
    #[comptime] plan: Plan,
) -> f32 {
    let stage = comptime!(plan.stages[plan.layers]);
    let (map, site, tasks) = comptime!((stage.map, stage.site, plan.slice * stage.map.outputs));
    for task in range_stepped(UNIT_POS as usize, tasks, THREADS) {
        let (row, col) = (task % plan.slice, task / plan.slice);
        let (a, b) = (stage.below + row * stage.below_stride, map.offset + col);
        let gates = products::plain(&*space, a, stage.below_stride, weights, b, map.outputs, map.inputs, 1usize);
        let reference = inputs::studied(facts, slice.row + row, plan.shape);
        let leads = inputs::leads(window, table, slice.tile, slice.row + row, col, &reference, plan.shape);
        terms[task] = total(gates[0] * leads);
        space[site.sums + row * site.stride + col] = leads;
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
        space[site.sums + row * site.stride + col] *= Four::new(slope);
        lost += select(col == 0, nats, 0.0f32);
    }
    sync_cube();
    lost
}

/// Adds the slice to this thread's blocks of one matrix's gradient.
#[cube]
fn weigh(gradient: &mut Array<Four>, space: &[Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
    let (map, site) = comptime!((stage.map, stage.site));
    #[unroll]
    for block in 0..comptime!(stage.blocks()) {
        let task = UNIT_POS as usize + comptime!(block * THREADS);
        if task < comptime!(map.inputs * map.outputs) {
            let (a, b) = (stage.below + task / map.outputs, site.sums + task % map.outputs);
            let first = comptime!(4 * (stage.block + block));
            products::add_transposed(gradient, first, space, a, stage.below_stride, space, b, site.stride, plan.slice);
        }
    }
    sync_cube();
}

/// From the gradient of the sums `above` to that of the sums of `stage`.
#[cube]
fn backward(
    weights: &[Four],
    memories: &mut [Four],
    space: &mut [Four],
    slice: &Slice,
    #[comptime] above: Stage,
    #[comptime] stage: Stage,
    #[comptime] plan: Plan,
) {
    let thread = UNIT_POS as usize;
    let (map, site, height) = comptime!((above.map, stage.site, plan.height(stage.site.hidden)));
    for task in range_stepped(thread, comptime!(plan.slice / height * site.hidden), THREADS) {
        // Neighbouring threads read the same weights, which lie a row apart from one Four of units to the next.
        let (row, col) = (task % comptime!(plan.slice / height) * height, task / comptime!(plan.slice / height));
        let (a, b) = (above.site.sums + row * above.site.stride, map.offset + 4 * col * map.outputs);
        let block =
            products::by_transposed(&*space, a, above.site.stride, weights, b, map.outputs, map.outputs, height);
        products::store(&block, space, site.outputs + row * site.stride + col, site.stride, height);
    }
    sync_cube();
    if comptime!(stage.kind.remembers()) {
        if thread < site.hidden {
            let at = slice.memory + stage.memory + thread;
            let start = recall(&*memories, at, slice.is_first);
            let later = recall(&*memories, at + plan.memory, slice.is_last);
            memories[at] = layers::backward(space, 0, plan.slice, thread, start, later, &slice.mask, stage.kind, site);
        }
    } else {
        for task in range_stepped(thread, comptime!(plan.slice * site.hidden), THREADS) {
            let (row, unit, zero) = (task / site.hidden, task % site.hidden, Four::new(0.0));
            layers::backward(space, row, 1, unit, zero, zero, &slice.mask, stage.kind, site);
        }
    }
}

#[cube]
fn write_out(gradient: &Array<Four>, partials: &mut [Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
    let map = comptime!(stage.map);
    #[unroll]
    for block in 0..comptime!(stage.blocks()) {
        let task = UNIT_POS as usize + comptime!(block * THREADS);
        if task < comptime!(map.inputs * map.outputs) {
            let at = CUBE_POS * plan.flat + map.offset + task / map.outputs * 4 * map.outputs + task % map.outputs;
            #[unroll]
            for row in 0..4usize {
                partials[at + comptime!(row * map.outputs)] = gradient[comptime!(4 * (stage.block + block) + row)];
            }
        }
    }
}

/// The loss and gradient of `count` sequences of the window, from `first` on. `key` counts the units before them.
#[cube(launch)]
pub fn step(
    window: &[u32],
    table: &[f32],
    weights: &[Four],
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
    let mut space = Shared::<[Four]>::new_slice(plan.space);
    let mut facts = Shared::<[f32]>::new_slice(comptime!(plan.floats()[0]));
    let mut terms = Shared::<[f32]>::new_slice(comptime!(plan.floats()[1]));
    let mut gradient = products::zeros(comptime!(4 * plan.blocks));
    let mut lost = 0.0f32;
    for sequence in range_stepped(CUBE_POS, count, CUBE_COUNT) {
        let start = (first + sequence) * comptime!(tiles * words);
        let mut rows = 0usize;
        for tile in 0..tiles {
            rows += min(window[start + tile * words] as usize, TILE_ROWS);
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
            unpack(window, table, &facts, &mut space, &slice, plan);
            sync_cube();
            #[unroll]
            for layer in 0..plan.layers {
                forward(weights, memories, &mut space, &slice, turn < ahead, comptime!(plan.stages[layer]), plan);
            }
            if turn >= ahead {
                lost += lose(window, table, weights, &facts, &mut terms, &mut space, &slice, plan);
                #[unroll]
                for done in 0..plan.layers {
                    let layer = comptime!(plan.layers - 1 - done);
                    let (above, stage) = comptime!((plan.stages[layer + 1], plan.stages[layer]));
                    weigh(&mut gradient, &space, above, plan);
                    backward(weights, memories, &mut space, &slice, above, stage, plan);
                    if comptime!(layer == 0) {
                        unpack(window, table, &facts, &mut space, &slice, plan);
                    }
                    sync_cube();
                }
                weigh(&mut gradient, &space, comptime!(plan.stages[0]), plan);
            }
        }
    }
    #[unroll]
    for stage in 0..comptime!(plan.layers + 1) {
        write_out(&gradient, partials, comptime!(plan.stages[stage]), plan);
    }
    // The first Four of each row's gates belongs to the thread with the row's number.
    if (UNIT_POS as usize) < plan.slice {
        losses[CUBE_POS * TILE_ROWS + UNIT_POS as usize] += lost;
    }
}
