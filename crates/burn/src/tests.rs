//! The CPU's engines against burn's stock autodiff and optimiser, and against the paper's SOAP.

mod soap;
mod stock;

use burn::module::{Module, Param};
use burn::optim::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::{Device, Tensor, TensorData};
use mixtrain_cpu::Cpu;
use mixtrain_gpu::{Adapter, adapters};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::engines::{self, movement};
use mixtrain_testkit::fixture::Fixture;
use mixtrain_train::engine::{Engine, State};

use crate::Burn;

fn stock() -> Burn {
    Burn::new(None, Isa::best(), Vec::new()).unwrap()
}

fn adapter() -> Adapter {
    adapters().into_iter().next().expect("a Vulkan driver is installed")
}

/// Holds the loss and gradient of each engine to stock autodiff on the CPU.
#[track_caller]
fn assert_gradients(fixture: &Fixture, others: &[&dyn Engine]) {
    engines::assert_gradients(fixture, &stock(), others);
}

#[derive(Module, Debug)]
struct Flat {
    weights: Param<Tensor<1>>,
}

/// Holds an engine's first steps to burn's clipping and AdamW.
#[track_caller]
fn assert_adamw(engine: &dyn Engine) {
    let fixture = Fixture::small();
    let plain = Device::flex();
    let stock = stock();
    let schedule = fixture.schedule(4, 7);
    let tensor = |values: &[f32], device: &Device| {
        Tensor::<1>::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
    };
    let values = |flat: &Flat| flat.weights.val().into_data().try_into_vec::<f32>().unwrap();
    let mut flat = Flat { weights: Param::from_tensor(tensor(&fixture.weights, &plain.clone().autodiff())) };
    let first = schedule.update(0, 1);
    let config = AdamWConfig::new().with_epsilon(1e-8).with_beta_1(first.betas[0]).with_beta_2(first.betas[1]);
    let clipping = GradientClippingConfig::Norm(first.clip);
    let mut optimizer = config.with_weight_decay(first.weight_decay).with_grad_clipping(Some(clipping)).init();
    for (step, ids) in schedule.order(0).chunks(schedule.batch).enumerate() {
        let state = State { weights: values(&flat), ..fixture.state(false) };
        let mut trainer = stock.trainer(&fixture.shape, &fixture.corpus, ids.len(), &state).unwrap();
        trainer.backward(ids, schedule.dropout(step)).unwrap();
        let update = schedule.update(step, fixture.corpus.rows(ids));
        let mut gradients = GradientsParams::new();
        gradients.register(flat.weights.id, tensor(&trainer.gradient().unwrap(), &plain) * update.gradient_scale);
        flat = optimizer.step(f64::from(update.rate), flat, gradients);
    }
    let found = fixture.trained(engine, false, 4, 7).weights;
    fixture.assert_close(&movement(&found, &fixture.weights), &movement(&values(&flat), &fixture.weights), 2e-3);
}

#[test]
fn loss_and_gradients_are_stock_autodiffs() {
    let engines: Vec<Cpu> = Isa::available().into_iter().map(Cpu::exact).collect();
    let engines: Vec<&dyn Engine> = engines.iter().map(|engine| engine as _).collect();
    for fixture in Fixture::variety().chain(Fixture::wide()) {
        assert_gradients(&fixture, &engines);
        engines.iter().for_each(|engine| fixture.assert_probabilities(*engine));
    }
}

#[test]
fn the_cpus_clipping_and_adamw_are_burns() {
    Isa::available().into_iter().for_each(|isa| assert_adamw(&Cpu::exact(isa)));
}
