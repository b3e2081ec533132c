//! Losses, gradients and updates.

use mixtrain_cpu::Cpu;
use mixtrain_runtime::spec::Mode;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_train::engine::Engine;

use super::setup::{gpus, sequence_bytes, steps, trained};
use crate::Gpu;
use crate::gpu::descent::Descent;
use crate::gpu::link::Link;
use crate::gpu::{model, plan};
use crate::tests::reference::{assert_adamw, assert_gradients, assert_refuses_bad_values, movement, shaped};

#[test]
#[ignore = "needs Vulkan"]
fn loss_and_gradients_are_stock_autodiffs() {
    let (([general, fused], _turn), mut slices) = (gpus(), Vec::new());
    for fixture in Fixture::variety() {
        let plan = plan::fit(&fused.link, &fixture.shape, &model::kinds(&fixture.shape).unwrap(), None);
        slices.extend(plan.as_ref().map(|plan| plan.slice));
        assert_gradients(&fixture, &[&general as &dyn Engine, &fused][..1 + usize::from(plan.is_ok())]);
        fixture.assert_probabilities(&general);
    }
    assert!(slices.len() >= 9 && [8, 16, 32].iter().all(|slice| slices.contains(slice)), "{slices:?}");
}

#[test]
#[ignore = "needs Vulkan"]
fn the_limits_of_a_shape_are_within_reach() {
    let ([general, _], _turn) = gpus();
    for (experts, layers, rows) in [(1024, &["dense:512"], 8), (2, &["recurrent:512"], 8), (2, &["recurrent:3"], 4096)]
    {
        let fixture = shaped(experts, layers, rows, &general);
        assert_gradients(&fixture, &[&general]);
        fixture.assert_probabilities(&general);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn work_is_split_to_fit_small_buffers() {
    let ((gpus, _turn), fixture) = (gpus(), Fixture::usual());
    for (gpu, most) in gpus.iter().zip([3, 4]) {
        let cramped = Gpu { link: Link { buffer_bytes: 128 << 10, ..gpu.link.clone() }, ..gpu.clone() };
        assert!(steps(&cramped, &fixture, 9).pass.chunk() <= most && 26 * sequence_bytes(&fixture) > 128 << 10);
        let [whole, split] = [gpu, &cramped].map(|gpu| fixture.gradient(gpu, &fixture.batches()[0], DROPOUT));
        assert!((split.0 / whole.0 - 1.0).abs() < 1e-6);
        fixture.assert_close(&split.1, &whole.1, 1e-5);
        fixture.assert_probabilities(&cramped);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn clipping_and_adamw_are_burns() {
    let (gpus, _turn) = gpus();
    gpus.iter().for_each(|gpu| assert_adamw(gpu));
}

#[test]
#[ignore = "needs Vulkan"]
fn the_preconditioner_is_the_cpus() {
    let (([gpu, _], _turn), cpu) = (gpus(), Cpu::exact(Isa::best()));
    for fixture in Fixture::variety().skip(1).step_by(2).chain([Fixture::usual()]) {
        // Both go on from one state, past the first steps, where few gradients leave the bases to rounding.
        let (start, schedule) = (fixture.trained(&cpu, true, 9, 37), fixture.schedule(9, 44));
        assert!((37..44).any(|step| schedule.update(step, 1).refresh));
        let [found, expected] = [&gpu as &dyn Engine, &cpu].map(|engine| {
            let mut trainer = engine.trainer(&fixture.shape, &fixture.corpus, 9, &start).unwrap();
            fixture.steps(&mut *trainer, &schedule, 37);
            movement(&trainer.state().unwrap().weights, &start.weights)
        });
        fixture.assert_close(&found, &expected, 1e-2);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn bases_do_not_depend_on_the_panel() {
    let (([gpu, _], _turn), fixture) = (gpus(), Fixture::small());
    let (whole, mut split) = (steps(&gpu, &fixture, 3), steps(&gpu, &fixture, 3));
    let Descent::Device(optimizer) = &mut split.optimizer else { panic!("a small model stays on the device") };
    assert!(std::mem::replace(&mut optimizer.panel, 7) >= fixture.shape.matrices[1].cols);
    let [whole, split] = [whole, split].map(|steps| trained(steps, &fixture, 3, 4));
    assert!(whole == split && whole.optimizer.bases != fixture.state(true).optimizer.bases);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_wide_side_gets_the_cpus_basis() {
    let (([gpu, _], _turn), cpu) = (gpus(), Cpu::exact(Isa::best()));
    let [card, software] =
        [false, true].map(|is_software| Gpu { link: Link { is_software, ..gpu.link.clone() }, ..gpu.clone() });
    let fixture = shaped(2, &["recurrent:176"], 8, &gpu);
    assert!(matches!(steps(&card, &fixture, 3).optimizer, Descent::Device(optimizer) if optimizer.panel < 528 / 4));
    assert!(matches!(steps(&software, &fixture, 3).optimizer, Descent::Host(_)));
    // Spreads of full rank and a second moment, so that nothing is left to rounding.
    let (mut start, first) = (fixture.state(true), fixture.shape.matrices[0]);
    let mut spreads = start.optimizer.spreads.iter_mut();
    for size in fixture.shape.matrices.iter().flat_map(|matrix| [matrix.rows, matrix.cols]) {
        for (at, spread) in spreads.by_ref().take(size * size).enumerate() {
            *spread = 0.5f32.powi((at / size).abs_diff(at % size).min(30) as i32);
        }
    }
    start.optimizer.second.fill(1e-6);
    let [expected, found @ ..] = [&cpu as &dyn Engine, &card, &software].map(|engine| {
        let mut trainer = engine.trainer(&fixture.shape, &fixture.corpus, 3, &start).unwrap();
        fixture.steps(&mut *trainer, &fixture.schedule(3, 1), 0);
        let state = trainer.state().unwrap();
        [state.optimizer.bases, movement(&state.weights, &start.weights)]
    });
    assert!(first.cols == 528 && expected[0][first.rows.pow(2) + 1] > 0.1);
    for (found, expected) in found.iter().flat_map(|found| found.iter().zip(&expected)) {
        let scale = expected.iter().fold(0.0, |most, value| value.abs().max(most));
        assert!(
            scale > 0.0 && found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-3 * scale)
        );
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn rows_that_defy_every_expert_give_finite_numbers() {
    let (gpus, _turn) = gpus();
    for fixture in [Mode::Replace, Mode::Residual].map(Fixture::with_outrages) {
        for gpu in &gpus {
            let (loss, gradient) = fixture.gradient(gpu, &Vec::from_iter(0..26), DROPOUT);
            assert!(loss.is_finite() && loss > 100.0 && gradient.iter().all(|value| value.is_finite()));
        }
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn streaming_gives_the_resident_weights() {
    let ((gpus, _turn), fixture) = (gpus(), Fixture::small());
    for gpu in gpus {
        let states = [26, 9, 0].map(|sequences| {
            let steps = steps(&Gpu { memory: sequences * sequence_bytes(&fixture), ..gpu.clone() }, &fixture, 3);
            (steps.store.resident, trained(steps, &fixture, 3, 20))
        });
        assert_eq!(states.each_ref().map(|state| state.0), [26, 3, 0]);
        assert!(states.iter().all(|state| state.1 == states[0].1));
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn bad_values_are_errors() {
    let (gpus, _turn) = gpus();
    gpus.iter().for_each(|gpu| assert_refuses_bad_values(gpu));
}
