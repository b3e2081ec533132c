//! The fused kernel's products as cooperative matrices, a fragment to a subgroup: f16 operands, summed in f32.
//!
//! ```text
//! registers   gradient   f32 [blocks, side, side]   a stage's fragments are dealt to the subgroups in turn
//! workgroup   space      f16                        every row starts at a multiple of 16 bytes, as Vulkan demands
//! device      weights    f16                        laid out as in f32, where the sides are multiples of 16
//! ```
//!
//! The kernel is compiled for one size of subgroup, but wgpu leaves the size to the driver. If that takes a larger
//! one, fragments go missing, so a kernel is put on trial before it is used.

use burn::cubecl;
use burn::cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use burn::cubecl::prelude::*;
use burn::tensor::f16;

use super::{Multiplier, Plan, Stage};
use crate::gpu::kernels::math::{Four, Stored, THREADS};
use crate::gpu::kernels::sites::Map;

/// The square matrices that a subgroup multiplies at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    /// In elements: 8 or 16.
    pub side: usize,
    /// The threads in a subgroup.
    pub lanes: usize,
}

impl Fragment {
    /// The Fours along a side.
    pub fn fours(self) -> usize {
        self.side / 4
    }

    /// The subgroups in a workgroup.
    fn subgroups(self) -> usize {
        THREADS / self.lanes
    }

    /// The fragments of a matrix.
    fn count(self, map: Map) -> usize {
        map.inputs / self.fours() * (map.outputs / self.fours())
    }

    /// The most fragments of a matrix's gradient that a subgroup holds.
    pub fn held(self, map: Map) -> usize {
        self.count(map).div_ceil(self.subgroups())
    }

    fn of(plan: Plan) -> Self {
        plan.fragment.expect("an f16 plan has a fragment")
    }
}

pub struct Fragments;

/// How an operand lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Operand {
    ident: MatrixIdent,
    stride: usize,
    /// Whether the product's inner side runs along the rows in memory, and not across them.
    is_along: bool,
}

impl Operand {
    fn pair(strides: [usize; 2], [left, right]: [bool; 2]) -> (Self, Self) {
        let a = Self { ident: MatrixIdent::A, stride: strides[0], is_along: left };
        (a, Self { ident: MatrixIdent::B, stride: strides[1], is_along: right })
    }

    fn layout(self) -> MatrixLayout {
        if self.is_along == (self.ident == MatrixIdent::A) { MatrixLayout::RowMajor } else { MatrixLayout::ColMajor }
    }

    /// The Fours from one fragment to the next of the inner side.
    fn step(self, fragment: Fragment) -> usize {
        if self.is_along { fragment.fours() } else { fragment.side * self.stride }
    }
}

/// This subgroup's number. CubeCL's own `PLANE_POS` gives SPIR-V that the validator rejects. The broadcast keeps a
/// subgroup's threads together, as cooperative matrices demand, even if it is larger than planned.
#[cube]
fn subgroup(#[comptime] fragment: Fragment) -> usize {
    plane_broadcast(UNIT_POS, 0u32) as usize / fragment.lanes
}

#[cube]
fn zero(#[comptime] side: usize) -> Matrix<f32> {
    Matrix::<f32>::from_value(MatrixIdent::Accumulator, side, side, side, MatrixLayout::Undefined, 0.0f32)
}

#[cube]
fn load(values: &[Stored<f16>], at: usize, #[comptime] operand: Operand, #[comptime] side: usize) -> Matrix<f16> {
    // SAFETY: the next line fills it.
    let mut loaded =
        unsafe { Matrix::<f16>::uninitialized(operand.ident, side, side, side, comptime!(operand.layout())) };
    cmma::load(&mut loaded, &values[at..values.len()], comptime!(4 * operand.stride as u32));
    loaded
}

/// Adds to `sum` the product over `inner` elements of the operands that start at `a_at` and `b_at`.
#[cube]
fn accumulate(
    sum: &Matrix<f32>,
    a: &[Stored<f16>],
    a_at: usize,
    b: &[Stored<f16>],
    b_at: usize,
    #[comptime] operands: (Operand, Operand),
    #[comptime] inner: usize,
    #[comptime] fragment: Fragment,
) {
    let (of_a, of_b) = comptime!(operands);
    for step in 0..comptime!(inner / fragment.side) {
        let left = load(a, a_at + step * comptime!(of_a.step(fragment)), of_a, fragment.side);
        let right = load(b, b_at + step * comptime!(of_b.step(fragment)), of_b, fragment.side);
        cmma::execute(&left, &right, sum, sum);
    }
}

#[cube]
fn store<E: Float>(sum: &Matrix<E>, out: &mut [Stored<E>], at: usize, #[comptime] stride: usize) {
    let end = out.len();
    cmma::store(&mut out[at..end], sum, comptime!(4 * stride as u32), MatrixLayout::RowMajor);
}

/// Whether this subgroup has a `block`th fragment of a matrix's gradient, and that one's first row and first Four.
#[cube]
fn dealt(#[comptime] block: usize, #[comptime] map: Map, #[comptime] fragment: Fragment) -> (bool, usize, usize) {
    let (fours, across) = comptime!((fragment.fours(), map.outputs / fragment.fours()));
    let task = subgroup(fragment) + comptime!(block * fragment.subgroups());
    (task < comptime!(fragment.count(map)), task / across * fragment.side, task % across * fours)
}

#[cube]
impl Multiplier for Fragments {
    type Element = f16;
    type Gradient = Sequence<Matrix<f32>>;

    fn zeros(#[comptime] plan: Plan) -> Self::Gradient {
        let mut gradient = Sequence::<Matrix<f32>>::new();
        #[unroll]
        for _block in 0..plan.blocks {
            gradient.push(zero(comptime!(Fragment::of(plan).side)));
        }
        gradient
    }

    fn add_up(weights: &[Stored<f16>], space: &mut [Stored<f16>], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        let (map, site, fragment) = comptime!((stage.map, stage.site, Fragment::of(plan)));
        let (side, fours, down) = comptime!((fragment.side, fragment.fours(), plan.slice / fragment.side));
        let operands = comptime!(Operand::pair([stage.below_stride, map.outputs], [true, false]));
        for task in
            range_stepped(subgroup(fragment), comptime!(down * map.outputs / fours), comptime!(fragment.subgroups()))
        {
            let (row, col, sum) = (task % down * side, task / down * fours, zero(side));
            let (a, b) = (stage.below + row * stage.below_stride, map.offset + col);
            accumulate(&sum, &*space, a, weights, b, operands, comptime!(4 * map.inputs), fragment);
            let rounded: Matrix<f16> = cmma::cast(&sum);
            store::<f16>(&rounded, space, site.sums + row * site.stride + col, site.stride);
        }
    }

    fn pull(
        weights: &[Stored<f16>],
        space: &mut [Stored<f16>],
        #[comptime] hidden: usize,
        #[comptime] stage: Stage,
        #[comptime] plan: Plan,
    ) {
        let (map, site, fragment) = comptime!((stage.map, stage.site, Fragment::of(plan)));
        let (side, fours, down) = comptime!((fragment.side, fragment.fours(), plan.slice / fragment.side));
        let operands = comptime!(Operand::pair([site.stride, map.outputs], [true, true]));
        for task in range_stepped(subgroup(fragment), comptime!(down * hidden / fours), comptime!(fragment.subgroups()))
        {
            let (row, col, sum) = (task % down * side, task / down * fours, zero(side));
            let (a, b) = (site.sums + row * site.stride, map.offset + 4 * col * map.outputs);
            accumulate(&sum, &*space, a, weights, b, operands, comptime!(4 * map.outputs), fragment);
            let rounded: Matrix<f16> = cmma::cast(&sum);
            store::<f16>(&rounded, space, stage.below + row * stage.below_stride + col, stage.below_stride);
        }
    }

    fn weigh(gradient: &mut Self::Gradient, space: &[Stored<f16>], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        let fragment = comptime!(Fragment::of(plan));
        let operands = comptime!(Operand::pair([stage.below_stride, stage.site.stride], [false, false]));
        #[unroll]
        for block in 0..stage.blocks {
            let (exists, row, col) = dealt(block, stage.map, fragment);
            if exists {
                let sum = gradient.index(comptime!(stage.block + block));
                let (a, b) = (stage.below + row / 4, stage.site.sums + col);
                accumulate(sum, space, a, space, b, operands, plan.slice, fragment);
            }
        }
    }

    fn write_out(gradient: &Self::Gradient, partials: &mut [Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        let map = comptime!(stage.map);
        #[unroll]
        for block in 0..stage.blocks {
            let (exists, row, col) = dealt(block, map, comptime!(Fragment::of(plan)));
            if exists {
                let at = CUBE_POS * plan.flat + map.offset + row * map.outputs + col;
                store::<f32>(gradient.index(comptime!(stage.block + block)), partials, at, map.outputs);
            }
        }
    }
}
