//! The trial, and which kernels are chosen.

use mixtrain_support::Result;
use mixtrain_train::trial::Trial;

use super::*;
use crate::geometry::Fragment;

/// The CPU's steps, with what they are given changed on the way.
struct Flawed<'a> {
    steps: Box<dyn Trainer + 'a>,
    dropout: fn(Dropout) -> Dropout,
    update: fn(Update) -> Update,
}

impl Trainer for Flawed<'_> {
    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        self.steps.backward(batch, (self.dropout)(dropout))
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        self.steps.gradient()
    }

    fn descend(&mut self, update: &Update) -> Result<()> {
        self.steps.descend(&(self.update)(*update))
    }

    fn loss(&mut self, all: bool) -> Result<f64> {
        self.steps.loss(all)
    }

    fn state(&mut self) -> Result<State> {
        self.steps.state()
    }
}

#[test]
fn a_trial_notices_a_wrong_gradient_and_a_wrong_optimiser() {
    let Fixture { shape, corpus, .. } = &Fixture::usual();
    let trial = Trial::new(shape, corpus, true);
    let expected = trial.run_on(&cpu()).unwrap();
    let passes = |dropout: fn(Dropout) -> Dropout, update: fn(Update) -> Update| {
        let steps = cpu().trainer(shape, corpus, trial.batch.len(), &trial.start).unwrap();
        trial.errors(&trial.run(&mut Flawed { steps, dropout, update }).unwrap(), &expected).are_rounding("f16")
    };
    assert!(passes(|dropout| dropout, |update| update));
    assert!(!passes(|dropout| Dropout { key: 2, ..dropout }, |update| update));
    assert!(!passes(|dropout| dropout, |update| Update { refresh: false, ..update }));
    assert!(!passes(|dropout| dropout, |update| Update { clip: 1e6, ..update }));
    assert!(!passes(|dropout| dropout, |update| Update { rate: f32::NAN, ..update }));
}

#[test]
#[ignore = "needs Vulkan"]
fn the_trial_and_the_race_leave_nothing_behind() {
    let ([gpu, _], _turn) = gpus();
    let fixture = Fixture::small();
    let device = Device { is_software: false, ..gpu.device.clone() };
    let card = Gpu { device, kernels: KernelChoice::Auto, verifies_kernels: true, ..gpu };
    assert_eq!(steps(&card, &fixture, 3).loss(true).unwrap(), 0.0);
    assert_gradients(&fixture, &[&card]);
}

#[test]
#[ignore = "needs Vulkan"]
fn fragments_that_the_adapter_lacks_give_way_to_f32() {
    let ([_, fused], _turn) = gpus();
    let fixture = Fixture::small();
    let device = Device { fragment: Some(Fragment { m: 16, n: 4, k: 4, lanes: 8 }), ..fused.device.clone() };
    let fused = Gpu { device, verifies_kernels: true, ..fused };
    assert_eq!(steps(&fused, &fixture, 3).products(), "f32");
    assert_gradients(&fixture, &[&fused]);
}
