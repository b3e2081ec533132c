//! Steps with f16 products. These need cooperative matrices, which lavapipe has in Mesa 26.

mod flexible;

use mixtrain_data::layout::SLOTS;
use mixtrain_data::trace::TraceRecord;
use mixtrain_train::random::Random;

use super::costs::{assert_dispatches, assert_traffic};
use super::*;
use crate::steps::PlacedOptimizer;

/// Of the loss, and of a tensor's largest gradient. An f16 is rounded by up to 4.9e-4 of itself.
const TOLERANCES: (f64, f32) = (5e-4, 5e-3);

fn half() -> (Gpu, MutexGuard<'static, ()>) {
    let (adapter, turn) = adapter();
    let gpu = Gpu::open(&adapter, 1 << 30, KernelChoice::Fused, false).unwrap();
    assert!(gpu.half.is_some(), "{} has no cooperative matrices", adapter.name);
    (Gpu { verifies_kernels: false, ..gpu }, turn)
}

/// Holds f16 steps to the CPU's in f32, with dropout and without.
#[track_caller]
fn assert_gradients(fixture: &Fixture, mut steps: Steps) {
    assert_eq!(steps.products(), "f16", "{}", fixture.name);
    for (batch, dropout) in fixture.batches().iter().zip([DROPOUT, Dropout::default()]) {
        let (loss, gradient) = fixture.gradient(&cpu(), batch, dropout);
        steps.backward(batch, dropout).unwrap();
        let found = (steps.loss(true).unwrap(), steps.gradient().unwrap());
        assert!((found.0 / loss - 1.0).abs() < TOLERANCES.0, "{}: {}, not {loss}", fixture.name, found.0);
        fixture.assert_close(&found.1, &gradient, TOLERANCES.1);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn a_buffer_of_the_stated_limit_is_granted() {
    let (gpu, _turn) = half();
    let device = gpu.preferred();
    let words = device.buffer_bytes / 4;
    assert_eq!(device.try_empty(words).map(|buffer| buffer.words()), Some(words));
    device.release().unwrap();
}

#[test]
#[ignore = "needs cooperative matrices"]
fn drawn_shapes_and_a_wide_one_are_near_the_cpu() {
    let (gpu, _turn) = half();
    // lavapipe takes up to a minute to compile the kernel of a deeper one.
    for fixture in Fixture::variety().filter(|fixture| (1..=2).contains(&fixture.shape.layers.len())).take(5) {
        assert_gradients(&fixture, steps(&gpu, &fixture, 9));
    }
    let pooled = Fixture::wide().min_by_key(|fixture| fixture.shape.layers.len()).unwrap();
    assert_gradients(&pooled, steps(&gpu, &pooled, 9));
    let wide = shaped(1024, &["dense:80", "recurrent:64", "recurrent:48"], 136, &cpu());
    assert_gradients(&wide, steps(&gpu, &wide, 9));
}

#[test]
#[ignore = "needs cooperative matrices"]
fn confident_rows_keep_their_gradient() {
    let (gpu, _turn) = half();
    let mut random = Random::new(3, 0);
    let record = |_| {
        let bit = random.below(2) == 1;
        let logits = [(); SLOTS].map(|()| if bit { 1.0 } else { -1.0 } * (11.5 + 0.5 * random.signed()));
        TraceRecord::new(if bit { 65535 } else { 1 }, bit, logits)
    };
    let records: Vec<TraceRecord> = (0..8 * 262).map(record).collect();
    let fixture = Fixture::of_records(&records, 24, Mode::Replace, &["dense:16", "recurrent:16"], Groups::default());
    let batch = &fixture.batches()[0];
    let mut steps = steps(&gpu, &fixture, 9);
    let (loss, gradient) = fixture.gradient(&cpu(), batch, DROPOUT);
    assert!(steps.products() == "f16" && loss < 3e-5 * fixture.corpus.rows(batch) as f64, "{loss}");
    steps.backward(batch, DROPOUT).unwrap();
    fixture.assert_close(&steps.gradient().unwrap(), &gradient, TOLERANCES.1);
}

#[test]
#[ignore = "needs cooperative matrices"]
fn values_beyond_f16_give_finite_numbers() {
    let (gpu, _turn) = half();
    let mut fixture = Fixture::with_confident_misses(Mode::Replace);
    for factor in [1.0, 1e5] {
        fixture.weights.iter_mut().for_each(|weight| *weight *= factor);
        let mut steps = steps(&gpu, &fixture, 26);
        steps.backward(&Vec::from_iter(0..26), DROPOUT).unwrap();
        let loss = steps.loss(true).unwrap();
        let gradient = steps.gradient().unwrap();
        assert!(steps.products() == "f16" && loss.is_finite() && loss > 100.0);
        assert!(gradient.iter().all(|value| value.is_finite()));
    }
}

/// A resumed run rounds the weights afresh, so it gives the same bits only if every step has updated the f16 weights.
#[test]
#[ignore = "needs cooperative matrices"]
fn every_optimiser_keeps_the_rounded_weights_up() {
    let (gpu, _turn) = half();
    let fixture = Fixture::small();
    let Fixture { shape, corpus, .. } = &fixture;
    for (rotated, on_host) in [(true, false), (false, false), (true, true)] {
        let start = fixture.state(rotated);
        let mut whole = gpu.steps(shape, corpus, 3, &start).unwrap();
        if on_host {
            whole.optimizer = PlacedOptimizer::Host(mixtrain_cpu::Optimizer::new(Isa::best(), shape, &start.optimizer));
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
    assert_dispatches(&gpu, "fused", 7);
    assert_traffic(&gpu, 5000);
}

#[test]
#[ignore = "needs cooperative matrices"]
fn only_a_run_that_may_use_it_leaves_wgsl_and_it_passes_its_trial() {
    let (gpu, _turn) = half();
    let fixture = Fixture::small();
    for (kernels, exact, expected) in [
        (KernelChoice::Fused, false, ("wgpu<spirv>", "f16")),
        (KernelChoice::General, false, ("wgpu<spirv>", "f16")),
        (KernelChoice::Fused, true, ("wgpu<wgsl>", "f32")),
    ] {
        let gpu = Gpu::open(&gpu.device.open().adapter, 1 << 30, kernels, exact).unwrap();
        let steps = steps(&gpu, &fixture, 3);
        assert_eq!((steps.pass.device.open().client.name(), steps.products()), expected);
    }
}
