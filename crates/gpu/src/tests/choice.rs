//! The trial, and which kernels are chosen.

use mixtrain_runtime::spec::WeightBits;
use mixtrain_support::Result;
use mixtrain_train::trial::Trial;

use super::*;
use crate::geometry::Fragment;

/// The CPU's steps, with what they are given changed on the way.
struct Flawed<'a> {
    steps: Box<dyn Trainer + 'a>,
    dropout: fn(Dropout) -> Dropout,
    update: fn(Update) -> Update,
    /// Changes a gradient, given how many were asked for before it.
    gradient: fn(&mut [f32], usize),
    gradients: usize,
}

impl Trainer for Flawed<'_> {
    fn round_weights(&mut self, bits: Option<WeightBits>) -> Result<()> {
        self.steps.round_weights(bits)
    }

    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        self.steps.backward(batch, (self.dropout)(dropout))
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        let mut gradient = self.steps.gradient()?;
        (self.gradient)(&mut gradient, self.gradients);
        self.gradients += 1;
        Ok(gradient)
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
fn a_trial_notices_a_wrong_gradient_a_wrong_optimiser_and_a_race() {
    let Fixture { shape, corpus, .. } = &Fixture::usual();
    let trial = Trial::new(shape, corpus, 20, true);
    let expected = trial.run_on(&cpu()).unwrap();
    let passes_with =
        |dropout: fn(Dropout) -> Dropout, update: fn(Update) -> Update, gradient: fn(&mut [f32], usize)| {
            let steps = cpu().trainer(shape, corpus, 20, &trial.start).unwrap();
            let found = trial.run(&mut Flawed { steps, dropout, update, gradient, gradients: 0 }).unwrap();
            trial.errors(&found, &expected).are_rounding("f16")
        };
    let passes = |dropout, update| passes_with(dropout, update, |_, _| ());
    // The first two gradients are the whole batch's.
    assert!(!passes_with(|same| same, |same| same, |gradient, earlier| gradient[0] += f32::from(earlier < 2) * 1e3));
    assert!(!passes_with(|same| same, |same| same, |gradient, earlier| gradient[0] *= 1.0 + 1e-6 * earlier as f32));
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
fn kernels_that_the_driver_refuses_give_way_to_wgsl() {
    let (adapter, _turn) = adapter();
    let fixture = Fixture::small();
    for is_lost in [false, true] {
        let gpu = Gpu::open(&adapter, 1 << 30, KernelChoice::Fused, true).unwrap();
        let half = Device { fragment: Some(Fragment { m: 16, n: 4, k: 4, lanes: 8 }), ..open(&adapter).device };
        if is_lost {
            half.open().wgpu.destroy();
        }
        let gpu = Gpu { half: Some(half), ..gpu };
        let steps = steps(&gpu, &fixture, 3);
        assert_eq!((steps.products(), steps.pass.device.open().client.name()), ("f32", "wgpu<wgsl>"));
        assert_gradients(&fixture, &[&gpu]);
    }
}
