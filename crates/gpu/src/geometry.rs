//! The sizes and offsets that a plan and the kernels share. A Four is a vector of four floats, and a strip is 16
//! columns of a tile's 64 rows: `kernels/strips.rs` has the layout.

use std::ops::Range;

use mixtrain_runtime::spec::Shape;
use mixtrain_train::tile::{TILE_ROWS, TileShape};

/// Threads in a workgroup: the most that every adapter allows.
pub const THREADS: usize = 256;

/// The columns of a strip. Every side of a matrix is a multiple of this.
pub const STRIP_COLUMNS: usize = 16;
/// The Fours in a row of a strip.
pub const QUARTERS: usize = STRIP_COLUMNS / 4;
/// The Fours of a strip.
pub const STRIP: usize = TILE_ROWS * QUARTERS;
/// The strips of `panel`, which is a workgroup's shared memory.
pub const PANEL_STRIPS: usize = 4;

const _: () = assert!(STRIP == THREADS);

/// The Fours of a tile's summaries for each strip of a layer's units.
pub const SUMMARY_FOURS: usize = 4 * QUARTERS;

/// The words of a block of weights in the table of the weight gradient's kernel.
pub const BLOCK_WORDS: usize = 6;

/// Where a row's inputs come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InputShape {
    pub tile: TileShape,
    pub experts: usize,
    pub means: usize,
    pub confidence_at: usize,
    pub bytes_at: usize,
    pub context_at: usize,
    pub context: usize,
    /// The columns that the pools read, and the pools. Both are 0 in a model that has none.
    pub pooled: usize,
    pub pools: usize,
}

impl InputShape {
    pub fn new(shape: &Shape) -> Self {
        Self {
            tile: TileShape::new(shape),
            experts: shape.experts(),
            means: shape.means.len(),
            confidence_at: shape.confidence_at(),
            bytes_at: shape.bytes_at(),
            context_at: shape.context_at(),
            context: shape.context,
            pooled: shape.front.inputs,
            pools: shape.front.outputs,
        }
    }

    /// The first pool's place among the inputs, which is where the context columns end.
    pub fn pools_at(&self) -> usize {
        self.context_at + self.context
    }

    /// The strips of the inputs that hold pools.
    pub fn pool_strips(&self) -> Range<usize> {
        self.pools_at() / STRIP_COLUMNS..(self.pools_at() + self.pools).div_ceil(STRIP_COLUMNS)
    }
}

/// A tile's strips times a matrix, or times its transpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// The first strip that it reads, and how many.
    pub from: usize,
    pub inner: usize,
    /// The first strip that it writes, and how many.
    pub to: usize,
    pub outer: usize,
    /// The Four at which the matrix starts, and the Fours in one of its rows.
    pub weights: usize,
    pub stride: usize,
    pub is_transposed: bool,
}

impl Product {
    /// The Fours from a weight to the one four inner columns on, and to the one four outer columns on.
    pub fn steps(self) -> [usize; 2] {
        if self.is_transposed { [1, 4 * self.stride] } else { [4 * self.stride, 1] }
    }
}

/// The size of a cooperative matrix product: `m` by `k` times `k` by `n`. Each is 8 or 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The most threads that a subgroup may have.
    pub lanes: usize,
}
