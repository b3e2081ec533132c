//! The three matrix products of a layer: forward, the input gradient and the weight gradient.
//!
//! ```text
//! weights    [flat]             row-major, in the precision of `activations`
//! staged     [4, strip]         workgroup memory: the strips that are being multiplied
//! blocks     u32 [blocks, 6]    a `WeightBlock` each
//! partials   f32 [parts, flat]  the weight gradient of each part of the tiles
//! ```
//!
//! Every product is cut into blocks of at most 64 by 64, so registers and workgroup memory do not grow with the model.

pub mod blocks;
pub mod fragments;

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::tile::TILE_ROWS;

use super::math::{Four, Stored};
use super::strips::write;
use crate::geometry::{BLOCK_WORDS, Fragment, PANEL_STRIPS, Product, STRIP, STRIP_COLUMNS};

/// The floating-point operations of one workgroup in one iteration of [`spin`].
pub const SPIN_OPERATIONS: usize = 2 * TILE_ROWS * (PANEL_STRIPS * STRIP_COLUMNS).pow(2);

/// The offset of the weight between an inner and an outer column, which are both multiples of four.
#[cube]
pub fn weight_at(inner: usize, outer: usize, #[comptime] product: Product) -> usize {
    product.weights + inner / 4 * comptime!(product.steps()[0]) + outer / 4 * comptime!(product.steps()[1])
}

/// Up to four neighbouring strips.
#[derive(CubeType)]
pub struct Span {
    pub first: usize,
    pub count: usize,
}

/// Up to 64 by 64 weights, over some tiles.
#[derive(CubeType)]
pub struct WeightBlock {
    /// The strips with the inputs of the block's rows, and the strips with the gradient of its columns.
    pub inputs: Span,
    pub sums: Span,
    /// The Four of `partials` at which it starts, and the Fours in a row of its matrix.
    pub at: usize,
    pub stride: usize,
    pub tiles: Span,
    /// The Fours of a tile's activations.
    pub tile_fours: usize,
}

/// A way for a workgroup to multiply. The caller sets the barriers.
#[cube]
pub trait Multiplier: Send + Sync + 'static {
    /// What the weights and the activations hold.
    type Element: Float;
    /// A thread's share of 64 rows of four strips of sums.
    type Sums: CubeType;

    fn zeros(#[comptime] fragment: Option<Fragment>) -> Self::Sums;

    /// Puts this thread's Four of the `strip`th staged strip where the others can read it.
    fn stage(panel: &mut [Four], staged: &mut [Stored<Self::Element>], strip: usize, values: Stored<Self::Element>);

    /// Adds the staged `inner` strips, times their weights, to the `outer` strips of sums.
    fn accumulate(
        sums: &mut Self::Sums,
        panel: &[Four],
        staged: &[Stored<Self::Element>],
        weights: &[Stored<Self::Element>],
        inner: &Span,
        outer: &Span,
        #[comptime] product: Product,
        #[comptime] fragment: Option<Fragment>,
    );

    /// Writes the first `strips` of the sums to `panel`.
    fn store(sums: &Self::Sums, panel: &mut [Four], strips: usize, #[comptime] fragment: Option<Fragment>);

    /// Writes `inputsᵀ × sums` for a block.
    fn weight_gradient(
        activations: &[Stored<Self::Element>],
        partials: &mut [Four],
        block: &WeightBlock,
        #[comptime] fragment: Option<Fragment>,
    );

    /// Does `turns` times the arithmetic of a whole block, with every operand in a register, and writes to `panel`.
    fn spin(panel: &mut [Four], turns: usize, #[comptime] fragment: Option<Fragment>);
}

/// The whole workgroup takes a product of its tile. Workgroups that differ in `y` share out its outer strips.
#[cube]
pub fn multiply<M: Multiplier>(
    weights: &[Stored<M::Element>],
    activations: &mut [Stored<M::Element>],
    panel: &mut [Four],
    staged: &mut [Stored<M::Element>],
    own: usize,
    #[comptime] product: Product,
    #[comptime] fragment: Option<Fragment>,
) {
    for first in range_stepped(CUBE_POS_Y as usize * PANEL_STRIPS, product.outer, CUBE_COUNT_Y as usize * PANEL_STRIPS)
    {
        let outer = Span { first, count: min(product.outer - first, PANEL_STRIPS) };
        let mut sums = M::zeros(fragment);
        for start in range_stepped(0, product.inner, PANEL_STRIPS) {
            let inner = Span { first: start, count: min(product.inner - start, PANEL_STRIPS) };
            #[unroll]
            for strip in 0..PANEL_STRIPS {
                if strip < inner.count {
                    M::stage(panel, staged, strip, activations[own + (product.from + start + strip) * STRIP]);
                }
            }
            sync_cube();
            M::accumulate(&mut sums, &*panel, &*staged, weights, &inner, &outer, product, fragment);
            sync_cube();
        }
        M::store(&sums, panel, outer.count, fragment);
        sync_cube();
        for strip in 0..outer.count {
            let values = panel[strip * STRIP + UNIT_POS as usize];
            write::<M::Element>(activations, own, product.to + first + strip, values);
        }
        sync_cube();
    }
}

/// The weight gradient of all matrices: a workgroup takes the block `x` over the part `y` of the tiles.
#[cube(launch_unchecked)]
pub fn weight_gradient<M: Multiplier>(
    activations: &[Stored<M::Element>],
    blocks: &[u32],
    partials: &mut [Four],
    tiles: usize,
    part_tiles: usize,
    tile_fours: usize,
    flat: usize,
    #[comptime] fragment: Option<Fragment>,
) {
    let entry = CUBE_POS_X as usize * BLOCK_WORDS;
    let first = CUBE_POS_Y as usize * part_tiles;
    let block = WeightBlock {
        inputs: Span { first: blocks[entry] as usize, count: blocks[entry + 1] as usize },
        sums: Span { first: blocks[entry + 2] as usize, count: blocks[entry + 3] as usize },
        at: CUBE_POS_Y as usize * flat + blocks[entry + 4] as usize,
        stride: blocks[entry + 5] as usize,
        tiles: Span { first, count: min(tiles - first, part_tiles) },
        tile_fours,
    };
    M::weight_gradient(activations, partials, &block, fragment);
}

/// Multiplies as fast as the device can, which gives the peak that a step is measured against.
#[cube(launch_unchecked)]
pub fn spin<M: Multiplier>(results: &mut [Four], turns: usize, #[comptime] fragment: Option<Fragment>) {
    let mut panel = Shared::<[Four]>::new_slice(comptime!(PANEL_STRIPS * STRIP));
    M::spin(&mut panel, turns, fragment);
    sync_cube();
    results[ABSOLUTE_POS] = panel[UNIT_POS as usize];
}
