//! Products as cooperative matrices, which is how Vulkan reaches tensor cores: f16 operands, summed in f32.
//!
//! ```text
//! registers   f32 [held, m, n]   the fragments of a block go to the subgroups round-robin, down its rows first
//! ```
//!
//! A fragment lies within one strip, and each of its rows starts at a multiple of 16 bytes, as Vulkan demands. The
//! driver chooses the size of a subgroup, so a kernel has room for the largest, and reads the size when it runs.

use burn::cubecl;
use burn::cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use burn::cubecl::prelude::*;
use burn::tensor::f16;
use mixtrain_train::tile::TILE_ROWS;

use super::{Multiplier, Span, WeightBlock, weight_at};
use crate::geometry::{Fragment, PANEL_STRIPS, Product, QUARTERS, STRIP, STRIP_COLUMNS, THREADS};
use crate::kernels::math::{Four, Stored};

/// The side of a block.
const SIDE: usize = PANEL_STRIPS * STRIP_COLUMNS;

impl Fragment {
    /// The most fragments of a block that a subgroup holds.
    fn held(self) -> usize {
        (SIDE / self.m * (SIDE / self.n)).div_ceil(THREADS / self.lanes)
    }

    fn of(fragment: Option<Self>) -> Self {
        fragment.expect("a plan with f16 products has a fragment")
    }
}

pub struct Fragments;

/// The first row and column of a fragment in its block.
#[derive(CubeType)]
struct Corner {
    row: usize,
    column: usize,
}

/// The `slot`th fragment of this subgroup. Its column is past the block's end if there is none.
#[cube]
fn corner_of(#[comptime] slot: usize, #[comptime] fragment: Fragment) -> Corner {
    // CubeCL's `PLANE_DIM` and `PLANE_POS` give SPIR-V that the validator rejects, and so does a ballot on a constant.
    let active = plane_ballot((UNIT_POS as usize) < THREADS);
    let mut lanes = 0usize;
    #[unroll]
    for word in 0..4usize {
        lanes += u32::count_ones(active.extract(word)) as usize;
    }
    // The broadcast shows the compiler that a subgroup's threads stay together, as cooperative matrices demand.
    let index = plane_broadcast(UNIT_POS, 0u32) as usize / lanes + slot * (THREADS / lanes);
    let down = comptime!(SIDE / fragment.m);
    Corner { row: index % down * fragment.m, column: index / down * fragment.n }
}

/// Where an element of some neighbouring strips lies.
#[cube]
fn element_at(row: usize, column: usize) -> usize {
    column / STRIP_COLUMNS * STRIP + row * QUARTERS + column % STRIP_COLUMNS / 4
}

#[cube]
fn zero(#[comptime] fragment: Fragment) -> Matrix<f32> {
    Matrix::<f32>::from_value(
        MatrixIdent::Accumulator,
        fragment.m,
        fragment.n,
        fragment.k,
        MatrixLayout::Undefined,
        0.0f32,
    )
}

#[cube]
fn load(
    values: &[Stored<f16>],
    at: usize,
    #[comptime] stride: usize,
    #[comptime] ident: MatrixIdent,
    #[comptime] is_transposed: bool,
    #[comptime] fragment: Fragment,
) -> Matrix<f16> {
    let layout = comptime!(if is_transposed { MatrixLayout::ColMajor } else { MatrixLayout::RowMajor });
    // SAFETY: the next line fills it.
    let mut loaded = unsafe { Matrix::<f16>::uninitialized(ident, fragment.m, fragment.n, fragment.k, layout) };
    cmma::load(&mut loaded, &values[at..values.len()], comptime!(4 * stride as u32));
    loaded
}

#[cube]
fn store(sum: &Matrix<f32>, out: &mut [Four], at: usize, stride: usize) {
    let end = out.len();
    cmma::store(&mut out[at..end], sum, (4 * stride) as u32, MatrixLayout::RowMajor);
}

#[cube]
impl Multiplier for Fragments {
    type Element = f16;
    type Sums = Sequence<Matrix<f32>>;

    fn zeros(#[comptime] fragment: Option<Fragment>) -> Self::Sums {
        let fragment = comptime!(Fragment::of(fragment));
        let mut sums = Sequence::<Matrix<f32>>::new();
        #[unroll]
        for _slot in 0..comptime!(fragment.held()) {
            sums.push(zero(fragment));
        }
        sums
    }

    fn stage(_panel: &mut [Four], staged: &mut [Stored<f16>], strip: usize, values: Stored<f16>) {
        staged[strip * STRIP + UNIT_POS as usize] = values;
    }

    fn accumulate(
        sums: &mut Self::Sums,
        _panel: &[Four],
        staged: &[Stored<f16>],
        weights: &[Stored<f16>],
        inner: &Span,
        outer: &Span,
        #[comptime] product: Product,
        #[comptime] fragment: Option<Fragment>,
    ) {
        let fragment = comptime!(Fragment::of(fragment));
        // The grid has one layer, which the driver cannot know. If it knew the step, it would unroll the loop below and
        // load all fragments first, into three times as many registers as the rest of a pass needs.
        let step = fragment.k * CUBE_COUNT_Z as usize;
        #[unroll]
        for slot in 0..comptime!(fragment.held()) {
            let corner = corner_of(slot, fragment);
            if corner.column < outer.count * STRIP_COLUMNS {
                let sum = sums.index(slot);
                for column in range_stepped(0, inner.count * STRIP_COLUMNS, step) {
                    let at = weight_at(
                        inner.first * STRIP_COLUMNS + column,
                        outer.first * STRIP_COLUMNS + corner.column,
                        product,
                    );
                    let left = load(staged, element_at(corner.row, column), QUARTERS, MatrixIdent::A, false, fragment);
                    let right = load(weights, at, product.stride, MatrixIdent::B, product.is_transposed, fragment);
                    cmma::execute(&left, &right, sum, sum);
                }
            }
        }
    }

    fn store(sums: &Self::Sums, panel: &mut [Four], strips: usize, #[comptime] fragment: Option<Fragment>) {
        let fragment = comptime!(Fragment::of(fragment));
        #[unroll]
        for slot in 0..comptime!(fragment.held()) {
            let corner = corner_of(slot, fragment);
            if corner.column < strips * STRIP_COLUMNS {
                store(sums.index(slot), panel, element_at(corner.row, corner.column), QUARTERS);
            }
        }
    }

    fn weight_gradient(
        activations: &[Stored<f16>],
        partials: &mut [Four],
        block: &WeightBlock,
        #[comptime] fragment: Option<Fragment>,
    ) {
        let fragment = comptime!(Fragment::of(fragment));
        #[unroll]
        for slot in 0..comptime!(fragment.held()) {
            let corner = corner_of(slot, fragment);
            if corner.row < block.inputs.count * STRIP_COLUMNS && corner.column < block.sums.count * STRIP_COLUMNS {
                let sum = zero(fragment);
                for tile in block.tiles.first..block.tiles.first + block.tiles.count {
                    let inputs = tile * block.tile_fours + block.inputs.first * STRIP + element_at(0, corner.row);
                    let sums = tile * block.tile_fours + block.sums.first * STRIP + element_at(0, corner.column);
                    #[unroll]
                    for step in 0..comptime!(TILE_ROWS / fragment.k) {
                        let row = comptime!(step * fragment.k * QUARTERS);
                        let left = load(activations, inputs + row, QUARTERS, MatrixIdent::A, true, fragment);
                        let right = load(activations, sums + row, QUARTERS, MatrixIdent::B, false, fragment);
                        cmma::execute(&left, &right, &sum, &sum);
                    }
                }
                store(&sum, partials, block.at + corner.row * block.stride + corner.column / 4, block.stride);
            }
        }
    }

    fn spin(panel: &mut [Four], turns: usize, #[comptime] fragment: Option<Fragment>) {
        let fragment = comptime!(Fragment::of(fragment));
        #[unroll]
        for slot in 0..comptime!(fragment.held()) {
            let corner = corner_of(slot, fragment);
            if corner.column < SIDE {
                // The compiler would merge identical products.
                let value = f16::cast_from((corner.row + corner.column + 1) as f32 / turns as f32);
                let layout = comptime!(MatrixLayout::RowMajor);
                let left = Matrix::<f16>::from_value(MatrixIdent::A, fragment.m, fragment.n, fragment.k, layout, value);
                let right =
                    Matrix::<f16>::from_value(MatrixIdent::B, fragment.m, fragment.n, fragment.k, layout, value);
                let sum = zero(fragment);
                for _turn in 0..turns {
                    #[unroll]
                    for _step in 0..comptime!(SIDE / fragment.k) {
                        cmma::execute(&left, &right, &sum, &sum);
                    }
                }
                store(&sum, panel, element_at(corner.row, corner.column), QUARTERS);
            }
        }
    }
}
