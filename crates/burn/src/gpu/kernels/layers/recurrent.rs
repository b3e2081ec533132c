//! A recurrent layer: `cell = update + keep * (cell - update)` and `output = cell * silu(shown)`.
//!
//! ```text
//! sums                           keep          | update | shown
//! sums, after the forward pass   sigmoid(keep) | cell   | shown
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use crate::gpu::kernels::math::{Four, sigmoid, silu_slope};
use crate::gpu::kernels::sites::{Mask, Site, kept};

#[cube]
pub fn forward(
    space: &mut [Four],
    first: usize,
    rows: usize,
    unit: usize,
    start: Four,
    mask: &Mask,
    #[comptime] site: Site,
) -> Four {
    let mut cell = start;
    for row in first..first + rows {
        let at = site.sums + row * site.stride + unit;
        let (keep, update) = (sigmoid(space[at]), space[at + site.hidden]);
        let shown = space[at + comptime!(2 * site.hidden)];
        cell = update + keep * (cell - update);
        space[at] = keep;
        space[at + site.hidden] = cell;
        space[site.outputs + row * site.stride + unit] = cell * shown * sigmoid(shown) * kept(mask, row, unit, site);
    }
    cell
}

#[cube]
pub fn backward(
    space: &mut [Four],
    first: usize,
    rows: usize,
    unit: usize,
    start: Four,
    after: Four,
    mask: &Mask,
    #[comptime] site: Site,
) -> Four {
    let mut later = after;
    for done in 0..rows {
        let row = first + rows - 1 - done;
        let at = site.sums + row * site.stride + unit;
        let (keep, cell, shown) = (space[at], space[at + site.hidden], space[at + comptime!(2 * site.hidden)]);
        let mut before = start;
        if row > first {
            before = space[at + site.hidden - site.stride];
        }
        let back = space[site.outputs + row * site.stride + unit] * kept(mask, row, unit, site);
        let gate = sigmoid(shown);
        let own = later + back * shown * gate;
        later = own * keep;
        // `before - cell` is `(1 - keep) * (before - update)`, so the update need not be kept.
        space[at] = later * (before - cell);
        space[at + site.hidden] = own - later;
        space[at + comptime!(2 * site.hidden)] = back * cell * silu_slope(shown, gate);
    }
    later
}
