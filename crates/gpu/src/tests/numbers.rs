//! Losses, gradients and updates.

use mixtrain_runtime::spec::WeightBits;
use mixtrain_testkit::engines::{assert_refuses_bad_values, movement};
use mixtrain_train::trial::Trial;

use super::*;
use crate::steps::PlacedOptimizer;
use crate::store::Store;

#[test]
#[ignore = "needs Vulkan"]
fn loss_gradients_and_probabilities_are_the_cpus() {
    let ([_, fused], _turn) = gpus();
    for fixture in Fixture::variety().chain(Fixture::wide()) {
        assert_gradients(&fixture, &[&fused]);
        fixture.assert_probabilities(&fused);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_dispatch_for_each_stage_gives_the_same_bits() {
    let (gpus, _turn) = gpus();
    let fixture = shaped(70, &["dense:80", "recurrent:24"], 136, &cpu());
    let [general, fused] = gpus.map(|gpu| fixture.gradient(&gpu, &fixture.batches()[0], DROPOUT));
    assert!(general == fused && fused.0 > 0.0);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_limits_of_a_shape_are_within_reach() {
    let ([_, fused], _turn) = gpus();
    for (experts, layers, rows) in [(1024, &["dense:512"], 8), (2, &["recurrent:512"], 8), (2, &["recurrent:3"], 4096)]
    {
        let fixture = shaped(experts, layers, rows, &fused);
        assert_gradients(&fixture, &[&fused]);
        fixture.assert_probabilities(&fused);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn work_is_split_to_fit_small_buffers() {
    let ([_, fused], _turn) = gpus();
    let fixture = Fixture::usual();
    let cramped = Gpu { device: Device { buffer_bytes: 320 << 10, ..fused.device.clone() }, ..fused.clone() };
    assert_eq!(steps(&cramped, &fixture, 9).pass.chunk, 2);
    let [whole, split] = [&fused, &cramped].map(|gpu| fixture.gradient(gpu, &fixture.batches()[0], DROPOUT));
    assert!((split.0 / whole.0 - 1.0).abs() < 1e-6);
    fixture.assert_close(&split.1, &whole.1, 1e-5);
    fixture.assert_probabilities(&cramped);
}

#[test]
#[ignore = "needs Vulkan"]
fn clipping_and_adamw_are_the_cpus() {
    let ([_, fused], _turn) = gpus();
    let fixture = Fixture::small();
    let [found, expected] = [&fused as &dyn Engine, &cpu()]
        .map(|engine| movement(&fixture.trained(engine, false, 4, 7).weights, &fixture.weights));
    fixture.assert_close(&found, &expected, 2e-3);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_preconditioner_is_the_cpus() {
    let ([_, fused], _turn) = gpus();
    for fixture in Fixture::variety().skip(1).step_by(2).chain([Fixture::usual()]).chain(Fixture::wide().take(1)) {
        // Both go on from one state, past the first steps, where few gradients leave the bases to rounding.
        let schedule = fixture.schedule(9, 44);
        let start = fixture.trained(&cpu(), true, 9, 37);
        assert!((37..44).any(|step| schedule.update(step, 1).refresh));
        let [found, expected] = [&fused as &dyn Engine, &cpu()].map(|engine| {
            let mut trainer = engine.trainer(&fixture.shape, &fixture.corpus, 9, &start).unwrap();
            fixture.steps(&mut *trainer, &schedule, 37);
            movement(&trainer.state().unwrap().weights, &start.weights)
        });
        fixture.assert_close(&found, &expected, 1e-2);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_wide_side_gets_the_cpus_basis() {
    let ([_, fused], _turn) = gpus();
    let fixture = shaped(2, &["recurrent:176"], 8, &fused);
    let Fixture { shape, corpus, .. } = &fixture;
    let start = Trial::new(shape, corpus, 3, true).start;
    let stepped = |trainer: &mut dyn Trainer| {
        fixture.steps(trainer, &fixture.schedule(3, 1), 0);
        let state = trainer.state().unwrap();
        [state.optimizer.bases, movement(&state.weights, &start.weights)]
    };
    let expected = stepped(&mut *cpu().trainer(shape, corpus, 3, &start).unwrap());
    assert!(shape.matrices[0].cols == 528 && expected[0][shape.matrices[0].rows.pow(2) + 1] > 0.1);
    for is_software in [false, true] {
        let gpu = Gpu { device: Device { is_software, ..fused.device.clone() }, ..fused.clone() };
        let mut steps = gpu.steps(shape, corpus, 3, &start).unwrap();
        assert_eq!(matches!(steps.optimizer, PlacedOptimizer::Host(_)), is_software);
        for (found, expected) in stepped(&mut steps).iter().zip(&expected) {
            let scale = expected.iter().fold(0.0, |most, value| value.abs().max(most));
            assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-3 * scale));
        }
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn rows_that_defy_every_expert_give_finite_numbers() {
    let ([_, fused], _turn) = gpus();
    for fixture in [Mode::Replace, Mode::Residual].map(Fixture::with_confident_misses) {
        let (loss, gradient) = fixture.gradient(&fused, &Vec::from_iter(0..26), DROPOUT);
        assert!(loss.is_finite() && loss > 100.0 && gradient.iter().all(|value| value.is_finite()));
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn streaming_gives_the_resident_weights() {
    let ([_, fused], _turn) = gpus();
    let pooled = Fixture::wide().next().unwrap();
    let [resident, streamed] = [1 << 30, 0].map(|memory| pooled.trained(&Gpu { memory, ..fused.clone() }, true, 1, 8));
    assert!(resident == streamed && pooled.corpus.sequences() > 2);
    let fixture = Fixture::small();
    let runs = [(26, 26), (20, 4), (9, 26), (0, 26)].map(|(budget, shard)| {
        let mut steps = steps(&fused, &fixture, 3);
        let device = Device { buffer_bytes: shard * sequence_bytes(&fixture) as usize, ..fused.device.clone() };
        let memory = budget * sequence_bytes(&fixture);
        steps.store = Store::new(&device, &fixture.corpus, 3, memory, &|words| device.try_empty(words)).unwrap();
        (steps.store.slots.count(), trained(steps, &fixture, 3, 20))
    });
    assert_eq!(runs.each_ref().map(|run| run.0), [26, 17, 6, 3]);
    assert!(runs.iter().all(|run| run.1 == runs[0].1));
}

#[test]
#[ignore = "needs Vulkan"]
fn steps_that_wait_together_give_the_weights_of_steps_taken_one_by_one() {
    let ([_, fused], _turn) = gpus();
    let fixture = Fixture::small();
    // More steps than a schedule holds, in one window.
    let order: Vec<u32> = (0..26).cycle().take(150).collect();
    let schedule = fixture.schedule(1, order.len());
    let [together, one_by_one] = [false, true].map(|submits| {
        let mut steps = steps(&fused, &fixture, 100);
        steps.plan(&order);
        for (step, batch) in order.chunks(1).enumerate() {
            steps.round_weights((step > 120).then_some(WeightBits::EIGHT)).unwrap();
            steps.backward(batch, schedule.dropout(step)).unwrap();
            if submits {
                steps.submit().unwrap();
            }
            steps.descend(&schedule.update(step, 64)).unwrap();
        }
        (steps.loss(true).unwrap(), steps.state().unwrap())
    });
    assert!(together == one_by_one && together.1.weights != fixture.weights);
}

#[test]
#[ignore = "needs Vulkan"]
fn bad_values_are_errors() {
    let ([_, fused], _turn) = gpus();
    assert_refuses_bad_values(&Gpu { verifies_kernels: true, ..fused }, &cpu());
}
