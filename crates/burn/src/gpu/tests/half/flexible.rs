//! The cards' size of fragment, on lavapipe.
//!
//! lavapipe lists 8 by 8 by 8 alone, but takes its multiples through `VK_NV_cooperative_matrix2`. CubeCL refuses a size
//! that is not listed, so these tests add theirs to the list that the kernel is compiled against.
//!
//! Mesa 26.2 overwrites the addend when it splits such a product. A product of a single fragment then spoils the zero
//! that all sums start from, so every side of the model here is over 16.

use burn::cubecl;
use burn::cubecl::features::MmaConfig;
use burn::cubecl::prelude::*;
use burn::tensor::f16;
use mixtrain_testkit::fixture::Fixture;

use super::{assert_gradients, half};
use crate::Gpu;
use crate::gpu::fused::Fused;
use crate::gpu::kernels::fused::fragments::{Fragment, Fragments};
use crate::gpu::kernels::fused::{Multiplier, Plan, Stage};
use crate::gpu::kernels::math::{Four, Stored};
use crate::gpu::link::Link;
use crate::gpu::steps::Steps;
use crate::gpu::{model, plan};

#[cube]
fn list(#[comptime] plan: Plan) {
    intrinsic!(|scope| {
        let mut properties = scope.state().device_properties.as_deref().unwrap().clone();
        let [m, n, k] = [plan.fragment.unwrap().side as u32; 3];
        let listed = &mut properties.features.matmul.cmma;
        *listed = listed.iter().map(|&product| MmaConfig { m, n, k, ..product }).collect();
        scope.device_properties(&properties);
    })
}

struct Unlisted;

#[cube]
impl Multiplier for Unlisted {
    type Element = f16;
    type Gradient = <Fragments as Multiplier>::Gradient;

    fn zeros(#[comptime] plan: Plan) -> Self::Gradient {
        list(plan);
        Fragments::zeros(plan)
    }

    fn add_up(weights: &[Stored<f16>], space: &mut [Stored<f16>], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        Fragments::add_up(weights, space, stage, plan);
    }

    fn pull(
        weights: &[Stored<f16>],
        space: &mut [Stored<f16>],
        #[comptime] hidden: usize,
        #[comptime] stage: Stage,
        #[comptime] plan: Plan,
    ) {
        Fragments::pull(weights, space, hidden, stage, plan);
    }

    fn weigh(gradient: &mut Self::Gradient, space: &[Stored<f16>], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        Fragments::weigh(gradient, space, stage, plan);
    }

    fn write_out(gradient: &Self::Gradient, partials: &mut [Four], #[comptime] stage: Stage, #[comptime] plan: Plan) {
        Fragments::write_out(gradient, partials, stage, plan);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn fragments_of_16_give_the_same_gradient() {
    let (Gpu { link, memory, .. }, _turn) = half();
    // A card may take a smaller subgroup than its largest, and then several do the same work.
    let fragment = Fragment { side: 16, ..*link.fragments.last().unwrap() };
    let fixture = Fixture::usual();
    for (workgroup_bytes, slice) in [(32 << 10, 32), (20 << 10, 16)] {
        let link = Link { workgroup_bytes, ..link.clone() };
        let Fixture { shape, corpus, .. } = &fixture;
        let plan = plan::fit(&link, shape, &model::kinds(shape).unwrap(), Some(fragment)).unwrap();
        assert_eq!(plan.slice, slice);
        let pass = Box::new(Fused::<Unlisted>::new(&link, plan, 9).unwrap());
        assert_gradients(&fixture, Steps::new(&link, pass, shape, corpus, 9, &fixture.state(true), memory).unwrap());
    }
}
