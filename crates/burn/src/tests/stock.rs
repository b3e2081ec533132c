//! The burn engine.

use std::sync::Arc;

use burn::nn::Linear;
use burn::tensor::activation::silu;
use mixtrain_gpu::Gpu;
use mixtrain_runtime::spec::Kind;
use mixtrain_support::{Error, Result};
use mixtrain_testkit::engines::{assert_refuses_bad_values, shaped};
use mixtrain_testkit::fixture::DROPOUT;
use mixtrain_train::engine::{DeviceKind, EngineKind, KernelChoice};

use super::*;
use crate::{LayerKind, kinds};

/// `silu(a) * b`, with a third map that it never uses. It gives `extra` more units than it should, and under the
/// name `broken` it panics.
struct Gated {
    name: &'static str,
    extra: usize,
}

impl LayerKind for Gated {
    fn name(&self) -> &str {
        self.name
    }

    fn maps(&self, inputs: usize, width: usize) -> Vec<[usize; 2]> {
        vec![[inputs, width + self.extra], [inputs, width + self.extra], [2, 3]]
    }

    fn forward(&self, maps: &[Linear], input: Tensor<3>) -> Tensor<3> {
        assert!(self.name != "broken", "a mistake of its author's");
        silu(maps[0].forward(input.clone())) * maps[1].forward(input)
    }
}

fn with_kind(name: &'static str, extra: usize) -> Result<Burn> {
    Burn::new(None, Isa::best(), vec![Arc::new(Gated { name, extra })])
}

#[test]
fn every_native_kind_is_there() {
    for kind in Kind::NATIVE {
        let name = kind.name();
        let known = kinds::native();
        let Some(own) = known.iter().find(|own| own.name() == name) else {
            panic!("burn has no {name} layer: write crates/burn/src/kinds/{name}.rs, and list it in kinds.rs");
        };
        assert_eq!(own.maps(5, 7), [[5, 7 * kind.parts()]]);
    }
}

#[test]
fn probabilities_are_the_runtimes() {
    Fixture::variety().chain(Fixture::wide()).for_each(|fixture| fixture.assert_probabilities(&stock()));
}

#[test]
fn clipping_and_adamw_are_burns() {
    assert_adamw(&stock());
}

#[test]
fn a_batch_in_pieces_gives_the_whole_ones_gradient() {
    let fixture = Fixture::small();
    let batch = Vec::from_iter((0..26).cycle().take(300));
    let found = fixture.gradient(&stock(), &batch, DROPOUT);
    let expected = fixture.gradient(&Cpu::exact(Isa::best()), &batch, DROPOUT);
    assert!((found.0 / expected.0 - 1.0).abs() < 1e-5);
    fixture.assert_close(&found.1, &expected.1, 1e-4);
}

#[test]
fn a_foreign_kind_gets_the_gradient_of_its_loss() {
    let engine = with_kind("gated", 0).unwrap();
    let mut fixture = shaped(3, &["gated:5", "recurrent:6", "gated:7"], 64, &engine);
    let start = fixture.weights.clone();
    let (_, gradient) = fixture.gradient(&engine, &[0, 3], DROPOUT);
    for tensor in fixture.shape.tensors() {
        let norm = tensor.indices.iter().map(|&index| gradient[index].powi(2)).sum::<f32>().sqrt();
        assert_eq!(norm == 0.0, tensor.name.contains(".2."), "{}", tensor.name);
        let [up, down] = [0.05, -0.05].map(|length| {
            fixture.weights.clone_from(&start);
            for &index in &tensor.indices {
                fixture.weights[index] += length * gradient[index] / norm.max(1e-9);
            }
            fixture.gradient(&engine, &[0, 3], DROPOUT).0 as f32
        });
        let slope = (up - down) / 0.1;
        assert!((slope - norm).abs() <= 0.02 * norm + 1e-4, "{}: {slope} and {norm}", tensor.name);
    }
}

#[test]
fn a_faulty_or_missing_kind_is_an_error() {
    for name in ["dense", "Gated", "a:b", ""] {
        assert!(with_kind(name, 0).is_err(), "{name}");
    }
    let wide = with_kind("gated", 1).unwrap();
    let Fixture { shape, corpus, weights, .. } = &shaped(3, &["gated:5"], 64, &wide);
    let fault =
        |engine: &Burn| engine.scorer(shape, weights).and_then(|mut scorer| scorer(&corpus.blocks()[0])).unwrap_err();
    assert!(fault(&wide).to_string().contains("gated:5 gave a tensor of [3, 64, 6]"));
    assert!(fault(&with_kind("gated", 0).unwrap()).to_string().contains("other maps"));
    assert!(fault(&stock()).to_string().contains("no kind of layer for gated:5"));
}

fn assert_blames_the_layer(adapter: Option<&Adapter>) {
    let engine = Burn::new(adapter, Isa::best(), vec![Arc::new(Gated { name: "broken", extra: 0 })]).unwrap();
    let fixture = shaped(3, &["broken:5"], 8, &engine);
    let mut trainer = engine.trainer(&fixture.shape, &fixture.corpus, 3, &fixture.state(false)).unwrap();
    let error = trainer.backward(&[0], DROPOUT).unwrap_err();
    let ending = "broken:5 panicked: a mistake of its author's";
    assert!(matches!(&error, Error::Invalid(text) if text.ends_with(ending)), "{error}");
}

#[test]
fn a_panic_in_a_kind_names_the_layer() {
    assert_blames_the_layer(None);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_panic_in_a_kind_is_not_a_lost_device() {
    assert_blames_the_layer(Some(&adapter()));
}

#[test]
fn bad_values_are_errors() {
    assert_refuses_bad_values(&stock(), &stock());
}

#[test]
#[ignore = "needs Vulkan"]
fn wgpu_gives_the_cpus_numbers() {
    let engine = Burn::new(Some(&adapter()), Isa::best(), Vec::new()).unwrap();
    let fixture = shaped(3, &["dense:8", "recurrent:8"], 8, &engine);
    assert_eq!((engine.describe().engine, engine.describe().device), (EngineKind::Burn, DeviceKind::Wgpu));
    assert_gradients(&fixture, &[&engine]);
    fixture.assert_probabilities(&engine);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_kernels_refuse_a_foreign_kind() {
    let fixture = shaped(3, &["gated:5"], 64, &with_kind("gated", 0).unwrap());
    let gpu = Gpu::open(&adapter(), 1 << 30, KernelChoice::Auto, false).unwrap();
    let trainer = gpu.trainer(&fixture.shape, &fixture.corpus, 3, &fixture.state(true));
    for error in [trainer.err(), gpu.scorer(&fixture.shape, &fixture.weights).err()] {
        assert!(error.unwrap().to_string().contains("gated:5; use `engine` burn"));
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_lost_device_is_an_error() {
    let fixture = Fixture::small();
    let engine = Burn::new(Some(&adapter()), Isa::best(), Vec::new()).unwrap();
    let mut trainer = engine.trainer(&fixture.shape, &fixture.corpus, 3, &fixture.state(true)).unwrap();
    engine.lose_device();
    assert!(matches!(trainer.backward(&[0], DROPOUT), Err(Error::Device(_))));
}
