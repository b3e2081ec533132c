//! The cards' sizes of fragment, on lavapipe.
//!
//! lavapipe lists 8 by 8 by 8 alone, but takes its multiples through `VK_NV_cooperative_matrix2`. CubeCL refuses a size
//! that is not listed, so this test adds its own to the list that the kernel is compiled against.

use burn::cubecl;
use burn::cubecl::features::MmaConfig;
use burn::cubecl::prelude::*;
use burn::tensor::f16;
use mixtrain_testkit::fixture::Fixture;

use super::{assert_gradients, half};
use crate::geometry::{Fragment, Product};
use crate::kernels::math::{Four, Stored};
use crate::kernels::multiplier::fragments::Fragments;
use crate::kernels::multiplier::{Multiplier, Span, WeightBlock};
use crate::pass::Pass;
use crate::plan::DispatchPlan;
use crate::steps::Steps;

#[cube]
fn list(#[comptime] fragment: Option<Fragment>) {
    intrinsic!(|scope| {
        let mut properties = scope.state().device_properties.as_deref().unwrap().clone();
        let [m, n, k] = fragment.map(|own| [own.m, own.n, own.k]).unwrap().map(|side| side as u32);
        let listed = &mut properties.features.matmul.cmma;
        *listed = listed.iter().map(|&product| MmaConfig { m, n, k, ..product }).collect();
        scope.device_properties(&properties);
    })
}

struct Unlisted;

#[cube]
impl Multiplier for Unlisted {
    type Element = f16;
    type Sums = <Fragments as Multiplier>::Sums;

    fn zeros(#[comptime] fragment: Option<Fragment>) -> Self::Sums {
        list(fragment);
        Fragments::zeros(fragment)
    }

    fn stage(panel: &mut [Four], staged: &mut [Stored<f16>], strip: usize, values: Stored<f16>) {
        Fragments::stage(panel, staged, strip, values);
    }

    fn accumulate(
        sums: &mut Self::Sums,
        panel: &[Four],
        staged: &[Stored<f16>],
        weights: &[Stored<f16>],
        inner: &Span,
        outer: &Span,
        #[comptime] product: Product,
        #[comptime] fragment: Option<Fragment>,
    ) {
        Fragments::accumulate(sums, panel, staged, weights, inner, outer, product, fragment);
    }

    fn store(sums: &Self::Sums, panel: &mut [Four], strips: usize, #[comptime] fragment: Option<Fragment>) {
        Fragments::store(sums, panel, strips, fragment);
    }

    fn weight_gradient(
        activations: &[Stored<f16>],
        partials: &mut [Four],
        block: &WeightBlock,
        #[comptime] fragment: Option<Fragment>,
    ) {
        list(fragment);
        Fragments::weight_gradient(activations, partials, block, fragment);
    }

    fn spin(panel: &mut [Four], turns: usize, #[comptime] fragment: Option<Fragment>) {
        Fragments::spin(panel, turns, fragment);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn the_cards_fragments_give_the_same_gradient() {
    let (gpu, _turn) = half();
    let fixture = Fixture::usual();
    let Fixture { shape, corpus, .. } = &fixture;
    // NVIDIA's and AMD's, then Intel Arc's two. Each is planned for a larger subgroup than lavapipe then gives it.
    let sizes = [[16, 16, 16, 64], [8, 8, 16, 32], [8, 16, 16, 32]];
    for [m, n, k, lanes] in sizes.into_iter().filter(|_| gpu.device.is_software) {
        let plan = DispatchPlan::training(shape, Some(Fragment { m, n, k, lanes })).unwrap();
        // Fused, each size takes lavapipe minutes to compile.
        let pass = Pass::with::<Unlisted>(gpu.preferred(), plan, false, 9).unwrap();
        assert_gradients(&fixture, Steps::new(pass, shape, corpus, &fixture.state(false), 0).unwrap());
    }
}
