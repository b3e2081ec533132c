//! A recurrent layer: `cell = update + keep * (cell - update)` and `output = cell * silu(shown)`.
//!
//! ```text
//! sums                           keep          | update | shown
//! sums, after the forward pass   sigmoid(keep) | cell   | shown
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use crate::gpu::kernels::math::{Four, Stored, narrow, sigmoid, silu_slope, widen};
use crate::gpu::kernels::sites::{Mask, Site, kept};

#[cube]
pub fn forward<E: Float>(
    space: &mut [Stored<E>],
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
        let (keep, update) = (sigmoid(widen::<E>(space[at])), widen::<E>(space[at + site.hidden]));
        let shown = widen::<E>(space[at + comptime!(2 * site.hidden)]);
        cell = update + keep * (cell - update);
        space[at] = narrow::<E>(keep);
        space[at + site.hidden] = narrow::<E>(cell);
        space[site.outputs + row * site.stride + unit] =
            narrow::<E>(cell * shown * sigmoid(shown) * kept(mask, row, unit, site));
    }
    cell
}

#[cube]
pub fn backward<E: Float>(
    space: &mut [Stored<E>],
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
        let (keep, cell, shown) = (
            widen::<E>(space[at]),
            widen::<E>(space[at + site.hidden]),
            widen::<E>(space[at + comptime!(2 * site.hidden)]),
        );
        let mut before = start;
        if row > first {
            before = widen::<E>(space[at + site.hidden - site.stride]);
        }
        let back = widen::<E>(space[site.outputs + row * site.stride + unit]) * kept(mask, row, unit, site);
        let gate = sigmoid(shown);
        let own = later + back * shown * gate;
        later = own * keep;
        // `before - cell` is `(1 - keep) * (before - update)`, so the update need not be kept.
        space[at] = narrow::<E>(later * (before - cell));
        space[at + site.hidden] = narrow::<E>(own - later);
        space[at + comptime!(2 * site.hidden)] = narrow::<E>(back * cell * silu_slope(shown, gate));
    }
    later
}
