//! The layout of a tile's activations, and which thread may touch them.
//!
//! ```text
//! strip         [64 rows, 4 Fours]       16 columns of a tile, with a Four for each thread of a workgroup
//! activations   [tiles, strips, strip]   in device memory, as f32 or f16
//! panel         f32 [4, strip]           in workgroup memory
//! ```
//!
//! Within a dispatch a thread reads and writes its own Four of a strip of `activations`, and no other. Threads hand
//! each other values through `panel` alone. SPIR-V's memory model orders plain accesses to device memory only within a
//! thread, so this is what lets any run of stages share a dispatch.

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::math::{Four, Stored, narrow};
use crate::geometry::{QUARTERS, STRIP};

/// This thread's row of the tile.
#[cube]
pub fn own_row() -> usize {
    UNIT_POS as usize / QUARTERS
}

/// This thread's Four in that row of a strip.
#[cube]
pub fn own_quarter() -> usize {
    UNIT_POS as usize % QUARTERS
}

/// This thread's Four of a strip. `own` is the offset of this thread's Four in the tile's first strip.
#[cube]
pub fn read<E: Float>(activations: &[Stored<E>], own: usize, strip: usize) -> Four {
    Four::cast_from(activations[own + strip * STRIP])
}

#[cube]
pub fn write<E: Float>(activations: &mut [Stored<E>], own: usize, strip: usize, values: Four) {
    activations[own + strip * STRIP] = narrow::<E>(values);
}

/// The sum of `part` over the threads of this row.
#[cube]
pub fn row_sum(panel: &mut [Four], part: Four) -> Four {
    panel[UNIT_POS as usize] = part;
    sync_cube();
    let first = own_row() * QUARTERS;
    let sum = (panel[first] + panel[first + 1]) + (panel[first + 2] + panel[first + 3]);
    sync_cube();
    sum
}

/// This thread's Four of a strip that holds the constant 1, which multiplies a bias, and then zeros.
#[cube]
pub fn constant() -> Four {
    let mut values = Four::new(0.0);
    values.insert(0usize, select(own_quarter() == 0, 1.0f32, 0.0f32));
    values
}
