//! The fused kernel with f16 products. These need cooperative matrices, which lavapipe has in Mesa 26.

mod flexible;

use std::sync::MutexGuard;
use std::time::Duration;

use mixtrain_data::layout::SLOTS;
use mixtrain_data::trace::Record;
use mixtrain_runtime::spec::Mode;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_train::Dropout;
use mixtrain_train::config::Groups;
use mixtrain_train::engine::Trainer;
use mixtrain_train::random::Random;

use super::choice::Flawed;
use super::costs::{assert_dispatches, assert_traffic};
use super::setup::steps;
use crate::gpu::choice::{choose, race};
use crate::gpu::descent::Descent;
use crate::gpu::kernels::fused::fragments::Fragment;
use crate::gpu::link::Link;
use crate::gpu::pass::Pass;
use crate::gpu::steps::Steps;
use crate::gpu::{model, plan};
use crate::tests::reference::{adapter, stock};
use crate::{Gpu, Kernels};

/// Of the loss, and of a tensor's largest gradient. An f16 is rounded by up to 4.9e-4 of itself.
const TOLERANCES: (f64, f32) = (5e-4, 5e-3);

/// Within lavapipe's workgroup memory on any adapter.
fn half() -> (Gpu, MutexGuard<'static, ()>) {
    let (adapter, turn) = adapter();
    let gpu = Gpu::open(&adapter, 1 << 30, Kernels::Fused, false).unwrap();
    assert!(!gpu.link.fragments.is_empty(), "{} has no cooperative matrices", adapter.name);
    (Gpu { link: Link { workgroup_bytes: 32 << 10, ..gpu.link.clone() }, ..gpu }, turn)
}

/// Holds f16 steps to stock autodiff on the CPU, with dropout and without.
#[track_caller]
fn assert_gradients(fixture: &Fixture, mut steps: Steps) {
    assert_eq!(steps.products(), "f16", "{}", fixture.name);
    for (batch, dropout) in fixture.batches().iter().zip([DROPOUT, Dropout::default()]) {
        let (loss, gradient) = fixture.gradient(&stock(), batch, dropout);
        steps.backward(batch, dropout).unwrap();
        let found = (steps.loss(true).unwrap(), steps.gradient().unwrap());
        let error = |indices: &[usize]| {
            let most = |of: &dyn Fn(usize) -> f32| indices.iter().map(|&index| of(index).abs()).fold(0.0, f32::max);
            most(&|index| found.1[index] - gradient[index]) / most(&|index| gradient[index])
        };
        let worst = fixture.shape.tensors().iter().map(|tensor| error(&tensor.indices)).fold(0.0, f32::max);
        println!("loss off by {:.1e}, gradient by {worst:.1e}: {}", (found.0 / loss - 1.0).abs(), fixture.name);
        assert!((found.0 / loss - 1.0).abs() < TOLERANCES.0, "{}: {}, not {loss}", fixture.name, found.0);
        fixture.assert_close(&found.1, &gradient, TOLERANCES.1);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn loss_and_gradients_are_near_stock_autodiffs() {
    let ((gpu, _turn), mut slices) = (half(), Vec::new());
    for fixture in Fixture::variety() {
        if let Ok(plan) = plan::fit(
            &gpu.link,
            &fixture.shape,
            &model::kinds(&fixture.shape).unwrap(),
            gpu.link.fragments.last().copied(),
        ) {
            slices.push(plan.slice);
            assert_gradients(&fixture, steps(&gpu, &fixture, 9));
        }
    }
    assert!(slices.len() >= 8 && [16, 32].iter().all(|slice| slices.contains(slice)), "{slices:?}");
}

#[test]
#[ignore = "needs cooperative matrices"]
fn confident_rows_keep_their_gradient() {
    let ((gpu, _turn), mut random) = (half(), Random::new(3, 0));
    let record = |_| {
        let bit = random.below(2) == 1;
        let logits = [(); SLOTS].map(|()| if bit { 1.0 } else { -1.0 } * (11.5 + 0.5 * random.signed()));
        Record::new(if bit { 65535 } else { 1 }, bit, logits)
    };
    let records: Vec<Record> = (0..8 * 262).map(record).collect();
    let fixture = Fixture::of_records(&records, 24, Mode::Replace, &["dense:16", "recurrent:16"], Groups::default());
    // Autodiff's own rounding is too coarse here.
    let general = Gpu { kernels: Kernels::General, ..gpu.clone() };
    let (batch, mut steps) = (&fixture.batches()[0], steps(&gpu, &fixture, 9));
    let (loss, gradient) = fixture.gradient(&general, batch, DROPOUT);
    assert!(steps.products() == "f16" && loss < 3e-5 * fixture.corpus.rows(batch) as f64, "{loss}");
    steps.backward(batch, DROPOUT).unwrap();
    fixture.assert_close(&steps.gradient().unwrap(), &gradient, TOLERANCES.1);
}

#[test]
#[ignore = "needs cooperative matrices"]
fn values_beyond_f16_give_finite_numbers() {
    let ((gpu, _turn), mut fixture) = (half(), Fixture::with_outrages(Mode::Replace));
    for factor in [1.0, 1e5] {
        fixture.weights.iter_mut().for_each(|weight| *weight *= factor);
        let mut steps = steps(&gpu, &fixture, 26);
        steps.backward(&Vec::from_iter(0..26), DROPOUT).unwrap();
        let (loss, gradient) = (steps.loss(true).unwrap(), steps.gradient().unwrap());
        assert!(steps.products() == "f16" && loss.is_finite() && loss > 100.0);
        assert!(gradient.iter().all(|value| value.is_finite()));
    }
}

/// A resumed run rounds the weights afresh, so it gives the same bits only if every step has kept the f16 ones up.
#[test]
#[ignore = "needs cooperative matrices"]
fn every_optimiser_keeps_the_rounded_weights_up() {
    let ((gpu, _turn), fixture) = (half(), Fixture::small());
    let Fixture { shape, corpus, .. } = &fixture;
    for (rotated, on_host) in [(true, false), (false, false), (true, true)] {
        let start = fixture.state(rotated);
        let mut whole = gpu.steps(shape, corpus, 3, &start).unwrap();
        if on_host {
            whole.optimizer = Descent::Host(mixtrain_cpu::Optimizer::new(Isa::best(), shape, &start.optimizer));
        }
        fixture.steps(&mut whole, &fixture.schedule(3, 6), 0);
        let state = whole.state().unwrap();
        let [whole, resumed] = [whole, gpu.steps(shape, corpus, 3, &state).unwrap()].map(|mut steps| {
            steps.backward(&[0, 1, 2], DROPOUT).unwrap();
            (steps.products(), steps.gradient().unwrap())
        });
        assert!(whole.0 == "f16" && whole == resumed && state.weights != start.weights);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn a_step_keeps_to_its_dispatches_and_its_traffic() {
    let (gpu, _turn) = half();
    assert_dispatches(&gpu, "fused", 8, 10);
    assert_traffic(&gpu, |fixture| assert_gradients(fixture, steps(&gpu, fixture, 9)));
}

#[test]
#[ignore = "needs cooperative matrices"]
fn only_a_run_that_may_use_it_leaves_wgsl() {
    let ((gpu, _turn), fixture) = (half(), Fixture::small());
    for (kernels, exact, expected) in [
        (Kernels::Fused, false, ("wgpu<spirv>", "f16")),
        (Kernels::Fused, true, ("wgpu<wgsl>", "f32")),
        (Kernels::General, false, ("wgpu<wgsl>", "f32")),
    ] {
        let gpu = Gpu::open(&gpu.link.open().adapter, 1 << 30, kernels, exact).unwrap();
        assert_eq!((gpu.link.open().client.name(), steps(&gpu, &fixture, 3).products()), expected);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn it_wins_the_race_if_it_is_the_fastest_and_agrees() {
    let ((Gpu { link, .. }, _turn), Fixture { shape, corpus, .. }) = (half(), &Fixture::small());
    let exact = Link { fragments: Vec::new(), ..link.clone() };
    let flawed = |link, kernels, delay, more_dropout| -> Box<dyn Pass> {
        let pass = choose(link, kernels, shape, corpus, 3).unwrap();
        Box::new(Flawed { pass, delay: Duration::from_millis(delay), more_dropout })
    };
    for (delay, error, winner) in [(0, 0.0, "f16"), (600, 0.0, "f32"), (0, 0.05, "f32")] {
        let fused = [vec![flawed(&exact, Kernels::Fused, 300, 0.0)], vec![flawed(&link, Kernels::Fused, delay, error)]];
        let found = race(&link, shape, corpus, flawed(&link, Kernels::General, 900, 0.0), fused).unwrap();
        assert_eq!((found.name(), found.products().name()), ("fused", winner));
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn the_trial_finds_the_size_of_a_subgroup() {
    let ((gpu, _turn), fixture) = (half(), Fixture::small());
    let own = &gpu.link.fragments;
    let too_small = Fragment { lanes: own[0].lanes / 2, ..own[0] };
    assert!(plan::fit(&gpu.link, &fixture.shape, &model::kinds(&fixture.shape).unwrap(), Some(too_small)).is_ok());
    let offered = |fragments| Gpu { link: Link { fragments, ..gpu.link.clone() }, ..gpu.clone() };
    assert_eq!(steps(&offered(vec![too_small]), &fixture, 9).products(), "f32");
    assert_gradients(&fixture, steps(&offered([&[too_small], &own[..]].concat()), &fixture, 9));
}
