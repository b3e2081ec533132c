//! The general kernels: one for each operation, with the activations in device memory.
//!
//! ```text
//! inputs     [rows, fours]     what the first matrix reads
//! space      [rows, stride]    a hidden layer's rows, as in `sites`
//! gates      [rows, outputs]   which become their gradient
//! partials   [parts, flat]     each part's gradient, laid out as the weights
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::tile::TILE_ROWS;

use super::inputs::{self, InputShape};
use super::layers::{self, Native};
use super::math::{Four, THREADS, total};
use super::products;
use super::sites::{Mask, Site};

/// Rows of a thread's block.
pub const BLOCK_ROWS: usize = 8;

/// A workgroup makes the inputs of one tile.
#[cube(launch)]
pub fn unpack(
    window: &[u32],
    table: &[f32],
    out: &mut [Four],
    first_tile: usize,
    #[comptime] fours: usize,
    #[comptime] shape: InputShape,
) {
    let tile = (first_tile + CUBE_POS) * shape.tile.words;
    let mut facts = Shared::<[f32]>::new_slice(comptime!(TILE_ROWS * shape.fact_stride));
    inputs::study(window, table, &mut facts, tile, shape);
    for at in range_stepped(UNIT_POS as usize, comptime!(TILE_ROWS * fours), THREADS) {
        out[CUBE_POS * comptime!(TILE_ROWS * fours) + at] =
            inputs::inputs(window, table, &facts, tile, at / fours, at % fours, shape);
    }
}

/// `sums = below × weights`.
#[cube(launch)]
pub fn add_up(
    below: &[Four],
    weights: &[Four],
    sums: &mut [Four],
    rows: usize,
    below_at: usize,
    below_stride: usize,
    stride: usize,
    offset: usize,
    inputs: usize,
    outputs: usize,
) {
    let (row, col) = (ABSOLUTE_POS / outputs * BLOCK_ROWS, ABSOLUTE_POS % outputs);
    if row < rows {
        let from = below_at + row * below_stride;
        let block = products::plain(below, from, below_stride, weights, offset + col, outputs, inputs, BLOCK_ROWS);
        products::store(&block, sums, row * stride + col, stride, BLOCK_ROWS);
    }
}

/// The gradient of the outputs `below`, as `sums × weightsᵀ`.
#[cube(launch)]
pub fn pull(
    sums: &[Four],
    weights: &[Four],
    below: &mut [Four],
    rows: usize,
    below_at: usize,
    below_stride: usize,
    stride: usize,
    offset: usize,
    hidden: usize,
    outputs: usize,
) {
    let (row, col) = (ABSOLUTE_POS / hidden * BLOCK_ROWS, ABSOLUTE_POS % hidden);
    if row < rows {
        let from = offset + 4 * col * outputs;
        let block = products::by_transposed(sums, row * stride, stride, weights, from, outputs, outputs, BLOCK_ROWS);
        products::store(&block, below, below_at + row * below_stride + col, below_stride, BLOCK_ROWS);
    }
}

/// The weights' gradient, as `belowᵀ × sums` over each part of `part_rows` rows.
#[cube(launch)]
pub fn weigh(
    below: &[Four],
    sums: &[Four],
    partials: &mut [Four],
    rows: usize,
    below_at: usize,
    below_stride: usize,
    stride: usize,
    offset: usize,
    inputs: usize,
    outputs: usize,
    part_rows: usize,
    flat: usize,
) {
    let (part, input, col) = (ABSOLUTE_POS / outputs / inputs, ABSOLUTE_POS / outputs % inputs, ABSOLUTE_POS % outputs);
    let first = part * part_rows;
    if first < rows {
        let mut block = products::zeros(4usize);
        let (from, own) = (below_at + first * below_stride + input, min(part_rows, rows - first));
        products::add_transposed(
            &mut block,
            0usize,
            below,
            from,
            below_stride,
            sums,
            first * stride + col,
            stride,
            own,
        );
        products::store(&block, partials, part * flat + offset + 4 * input * outputs + col, outputs, 4usize);
    }
}

/// A layer's activation, forward or backward, in runs of `run` rows.
#[cube(launch)]
pub fn activate(
    space: &mut [Four],
    rows: usize,
    run: usize,
    key: u32,
    threshold: u32,
    gain: f32,
    #[comptime] is_forward: bool,
    #[comptime] kind: Native,
    #[comptime] site: Site,
) {
    let (first, unit) = (ABSOLUTE_POS / site.hidden * run, ABSOLUTE_POS % site.hidden);
    if first < rows {
        let mask = Mask { key, threshold, gain };
        if is_forward {
            layers::forward::<f32>(space, first, run, unit, Four::new(0.0), &mask, kind, site);
        } else {
            layers::backward::<f32>(space, first, run, unit, Four::new(0.0), Four::new(0.0), &mask, kind, site);
        }
    }
}

/// Writes each row's logit, adds its loss to `losses`, and turns its gates into their gradient.
#[cube(launch)]
pub fn lose(
    window: &[u32],
    table: &[f32],
    logits: &mut [f32],
    gates: &mut [Four],
    losses: &mut [f32],
    first_tile: usize,
    rows: usize,
    #[comptime] outputs: usize,
    #[comptime] shape: InputShape,
) {
    if ABSOLUTE_POS < rows {
        let (tile, row) = ((first_tile + ABSOLUTE_POS / TILE_ROWS) * shape.tile.words, ABSOLUTE_POS % TILE_ROWS);
        let reference = inputs::reference(window, table, tile, row, shape);
        let mut terms = Four::new(0.0);
        for col in 0..outputs {
            let leads = inputs::leads(window, table, tile, row, col, &reference, shape);
            terms = fma(gates[ABSOLUTE_POS * outputs + col], leads, terms);
            gates[ABSOLUTE_POS * outputs + col] = leads;
        }
        let margin = reference.margin + total(terms);
        let (nats, slope) = inputs::loss(window, tile, row, margin, &reference);
        logits[ABSOLUTE_POS] = reference.sign * margin;
        losses[ABSOLUTE_POS] += nats;
        for col in 0..outputs {
            gates[ABSOLUTE_POS * outputs + col] *= Four::new(slope);
        }
    }
}
