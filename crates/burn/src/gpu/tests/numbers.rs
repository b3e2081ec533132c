//! Losses, gradients and updates.

use mixtrain_cpu::Cpu;
use mixtrain_runtime::spec::Mode;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_train::engine::{Engine, Trainer};

use super::setup::{gpus, sequence_bytes, steps, trained};
use crate::Gpu;
use crate::gpu::link::Link;
use crate::gpu::{model, plan};
use crate::tests::reference::{assert_adamw, assert_gradients, assert_refuses_bad_values, movement, shaped};

#[test]
#[ignore = "needs Vulkan"]
fn loss_and_gradients_are_stock_autodiffs() {
    let (([general, fused], _turn), mut slices) = (gpus(), Vec::new());
    for fixture in Fixture::variety() {
        let plan = plan::fit(&fused.link, &fixture.shape, &model::kinds(&fixture.shape).unwrap());
        eprintln!(
            "{:?} {} {:?}",
            fixture.shape.layers.iter().map(|l| l.to_string()).collect::<Vec<_>>(),
            fixture.shape.sequence_rows,
            plan.as_ref().map(|plan| (plan.slice, plan.blocks))
        );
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
    let (([gpu, _], _turn), cpu) = (gpus(), Cpu(Isa::best()));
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
    assert!(whole.optimizer.panel >= fixture.shape.matrices[1].cols);
    split.optimizer.panel = 7;
    let [whole, split] = [whole, split].map(|steps| trained(steps, &fixture, 3, 4));
    assert!(whole == split && whole.optimizer.bases != fixture.state(true).optimizer.bases);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_side_of_1536_gets_the_cpus_basis() {
    let (([gpu, _], _turn), cpu) = (gpus(), Cpu(Isa::best()));
    let fixture = shaped(2, &["recurrent:512"], 8, &gpu);
    // A spread of full rank, so that no vector is left to rounding.
    let (mut start, first) = (fixture.state(true), fixture.shape.matrices[0]);
    let side = first.rows.pow(2)..first.rows.pow(2) + first.cols.pow(2);
    for (at, spread) in start.optimizer.spreads[side.clone()].iter_mut().enumerate() {
        *spread = 0.5f32.powi((at / first.cols).abs_diff(at % first.cols).min(30) as i32);
    }
    let [found, expected] = [&gpu as &dyn Engine, &cpu].map(|engine| {
        let mut trainer: Box<dyn Trainer> = engine.trainer(&fixture.shape, &fixture.corpus, 3, &start).unwrap();
        fixture.steps(&mut *trainer, &fixture.schedule(3, 1), 0);
        trainer.state().unwrap().optimizer.bases[side.clone()].to_vec()
    });
    assert!(first.cols == 1536 && expected[1] > 0.1);
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4));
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
