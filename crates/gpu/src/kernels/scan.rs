//! A linear recurrence, `state = gain * state + offset`, over the rows of a tile as a parallel scan.
//!
//! ```text
//! panel   each row's gain | each row's offset | each segment's gain | each segment's offset
//! ```
//!
//! Every thread composes the earlier rows of its segment, and then the earlier segments. That is at most 14 steps and
//! two barriers, where one thread would take 64 steps while the others waited.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::tile::TILE_ROWS;

use super::math::Four;
use super::strips::{own_quarter, own_row};
use crate::geometry::{QUARTERS, STRIP};

const SEGMENT_ROWS: usize = 8;

/// The map `gain * state + offset` of one row, or of several composed.
#[derive(CubeType)]
pub struct Affine {
    pub gain: Four,
    pub offset: Four,
}

#[cube]
pub fn apply(map: &Affine, state: Four) -> Four {
    fma(map.gain, state, map.offset)
}

/// `first`, and then `second`.
#[cube]
pub fn compose(first: &Affine, second: &Affine) -> Affine {
    Affine { gain: first.gain * second.gain, offset: apply(second, first.offset) }
}

/// The place of this thread's row in the order of the scan.
#[cube]
pub fn position(#[comptime] is_reversed: bool) -> usize {
    let mut place = own_row();
    if is_reversed {
        place = comptime!(TILE_ROWS - 1) - own_row();
    }
    place
}

#[cube]
fn put(panel: &mut [Four], at: usize, map: &Affine) {
    panel[at] = map.gain;
    panel[at + STRIP] = map.offset;
}

/// The `count` maps from `first` on, one after another.
#[cube]
fn composed(panel: &[Four], first: usize, count: usize) -> Affine {
    let mut gain = Four::new(1.0);
    let mut offset = Four::new(0.0);
    for turn in 0..count {
        let next = panel[first + turn * QUARTERS];
        gain *= next;
        offset = fma(next, offset, panel[first + turn * QUARTERS + STRIP]);
    }
    Affine { gain, offset }
}

/// The composed map of the rows before this thread's, given each row's `own` map.
/// Another scan may follow at once; any other use of `panel` needs a barrier first.
#[cube]
pub fn exclusive_scan(panel: &mut [Four], own: &Affine, #[comptime] is_reversed: bool) -> Affine {
    let place = position(is_reversed);
    let segment = place / SEGMENT_ROWS;
    let segments = comptime!(2 * STRIP) + own_quarter();
    put(panel, place * QUARTERS + own_quarter(), own);
    sync_cube();
    let within = composed(&*panel, segment * comptime!(SEGMENT_ROWS * QUARTERS) + own_quarter(), place % SEGMENT_ROWS);
    if place % SEGMENT_ROWS == comptime!(SEGMENT_ROWS - 1) {
        put(panel, segments + segment * QUARTERS, &compose(&within, own));
    }
    sync_cube();
    compose(&composed(&*panel, segments, segment), &within)
}
