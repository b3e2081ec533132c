//! A recurrent layer, which is a minGRU with an output gate: `cell = update + sigmoid(keep) * (cell - update)` and
//! `output = cell * silu(gate)`.
//!
//! ```text
//! sums        keep | update | gate
//! retained    [width]                      `cell - update`, so that the backward pass need not read the previous row
//! summaries   f32 [tiles, layers, 2, width, 2, 16]   forward and backward: the gain and the offset of a whole tile
//! ```
//!
//! The cell is linear in the one before it, and so is its gradient in the one after it. Each is a scan over the rows
//! of a tile. The tiles of a longer sequence run side by side: each leaves a summary, and in the next dispatch finds
//! its start from those of the others.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::tile::TILE_ROWS;

use crate::geometry::{QUARTERS, SUMMARY_FOURS};
use crate::kernels::dropout::{Mask, keep_scale};
use crate::kernels::math::{Four, Stored, sigmoid, silu_slope};
use crate::kernels::scan::{self, Affine};
use crate::kernels::strips::{own_quarter, read, write};
use crate::plan::LayerOffsets;

/// A row's sums, with the gates' sigmoids.
#[derive(CubeType)]
struct Gates {
    keep: Four,
    update: Four,
    gate: Four,
    open: Four,
}

#[cube]
fn gates<E: Float>(activations: &[Stored<E>], own: usize, strip: usize, #[comptime] layer: LayerOffsets) -> Gates {
    let gate = read::<E>(activations, own, comptime!(layer.sums + 2 * layer.width) + strip);
    Gates {
        keep: sigmoid(read::<E>(activations, own, layer.sums + strip)),
        update: read::<E>(activations, own, comptime!(layer.sums + layer.width) + strip),
        gate,
        open: sigmoid(gate),
    }
}

/// The affine map from the previous row's cell to this row's.
#[cube]
fn cell_map(gates: &Gates) -> Affine {
    Affine { gain: gates.keep, offset: (Four::new(1.0) - gates.keep) * gates.update }
}

/// The affine map that takes the cell's gradient back over a row, given the `gradient` of the row's output.
#[cube]
fn gradient_map(gates: &Gates, gradient: Four) -> Affine {
    Affine { gain: gates.keep, offset: gates.keep * gradient * gates.gate * gates.open }
}

/// Where this thread's gain lies in a tile's summary. Its offset is `QUARTERS` further.
#[cube]
fn summary_at(tile: usize, strip: usize, #[comptime] is_backward: bool, #[comptime] layer: LayerOffsets) -> usize {
    let first = comptime!(layer.summaries + usize::from(is_backward) * layer.width * SUMMARY_FOURS / 2);
    tile * layer.summary_fours + first + strip * comptime!(SUMMARY_FOURS / 2) + own_quarter()
}

/// The tile's starting state, from the summaries of the earlier tiles of its sequence, or backward of the later ones.
#[cube]
fn carry_in(summaries: &[Four], strip: usize, #[comptime] is_backward: bool, #[comptime] layer: LayerOffsets) -> Four {
    let tiles = comptime!(layer.tiles);
    let mut state = Four::new(0.0);
    if comptime!(tiles > 1) {
        let place = CUBE_POS_X as usize % tiles;
        let mut others = place;
        if is_backward {
            others = comptime!(tiles - 1) - place;
        }
        for turn in 0..others {
            let mut other = turn;
            if is_backward {
                other = comptime!(tiles - 1) - turn;
            }
            let at = summary_at(CUBE_POS_X as usize - place + other, strip, is_backward, layer);
            state = fma(summaries[at], state, summaries[at + QUARTERS]);
        }
    }
    state
}

/// Writes the tile's summary: the composed affine map of all its rows, for the cell or for its gradient.
#[cube]
pub fn summarise<E: Float>(
    activations: &[Stored<E>],
    summaries: &mut [Four],
    panel: &mut [Four],
    own: usize,
    mask: &Mask,
    #[comptime] is_backward: bool,
    #[comptime] layer: LayerOffsets,
) {
    for strip in 0..layer.width {
        let row = gates::<E>(activations, own, strip, layer);
        let mut offset = cell_map(&row).offset;
        if is_backward {
            let gradient = read::<E>(activations, own, layer.output_gradient + strip) * keep_scale(mask, strip, layer);
            offset = gradient_map(&row, gradient).offset;
        }
        let map = Affine { gain: row.keep, offset };
        let whole = scan::compose(&scan::exclusive_scan(panel, &map, is_backward), &map);
        if scan::position(is_backward) == comptime!(TILE_ROWS - 1) {
            let at = summary_at(CUBE_POS_X as usize, strip, is_backward, layer);
            summaries[at] = whole.gain;
            summaries[at + QUARTERS] = whole.offset;
        }
    }
}

#[cube]
pub fn forward<E: Float>(
    activations: &mut [Stored<E>],
    summaries: &[Four],
    panel: &mut [Four],
    own: usize,
    mask: &Mask,
    #[comptime] layer: LayerOffsets,
) {
    for strip in 0..layer.width {
        let row = gates::<E>(&*activations, own, strip, layer);
        let earlier = scan::exclusive_scan(panel, &cell_map(&row), false);
        let before = scan::apply(&earlier, carry_in(summaries, strip, false, layer));
        let retained = row.keep * (before - row.update);
        let output = (row.update + retained) * row.gate * row.open;
        write::<E>(activations, own, layer.outputs + strip, output * keep_scale(mask, strip, layer));
        if layer.trains {
            write::<E>(activations, own, layer.retained + strip, retained);
        }
    }
}

#[cube]
pub fn backward<E: Float>(
    activations: &mut [Stored<E>],
    summaries: &[Four],
    panel: &mut [Four],
    own: usize,
    mask: &Mask,
    #[comptime] layer: LayerOffsets,
) {
    for strip in 0..layer.width {
        let row = gates::<E>(&*activations, own, strip, layer);
        let gradient = read::<E>(&*activations, own, layer.output_gradient + strip) * keep_scale(mask, strip, layer);
        let retained = read::<E>(&*activations, own, layer.retained + strip);
        let later = scan::exclusive_scan(panel, &gradient_map(&row, gradient), true);
        let of_cell = scan::apply(&later, carry_in(summaries, strip, true, layer)) + gradient * row.gate * row.open;
        let of_update = of_cell * (Four::new(1.0) - row.keep);
        let of_gate = gradient * (row.update + retained) * silu_slope(row.gate, row.open);
        write::<E>(activations, own, layer.sums + strip, of_update * retained);
        write::<E>(activations, own, comptime!(layer.sums + layer.width) + strip, of_update);
        write::<E>(activations, own, comptime!(layer.sums + 2 * layer.width) + strip, of_gate);
    }
}
