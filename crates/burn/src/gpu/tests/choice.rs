//! What fits the fused kernel, and which kernels are chosen.

use std::time::Duration;

use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_train::Dropout;
use mixtrain_train::engine::{Engine, Trainer};

use super::setup::{CONFIGS, configured, gpus, steps};
use crate::gpu::choice::{choose, race};
use crate::gpu::kernels::fused::fragments::Fragment;
use crate::gpu::link::Link;
use crate::gpu::model::Model;
use crate::gpu::pass::{Chunk, Pass, Products, Sums};
use crate::gpu::{model, plan};
use crate::tests::reference::{assert_gradients, shaped};
use crate::{Gpu, Kernels};

/// A pass that is late, or wrong.
pub struct Flawed {
    pub pass: Box<dyn Pass>,
    pub delay: Duration,
    pub more_dropout: f32,
}

impl Pass for Flawed {
    fn name(&self) -> &'static str {
        self.pass.name()
    }

    fn products(&self) -> Products {
        self.pass.products()
    }

    fn chunk(&self) -> usize {
        self.pass.chunk()
    }

    fn dispatches(&self) -> usize {
        self.pass.dispatches()
    }

    fn sums(&self) -> &Sums {
        self.pass.sums()
    }

    fn run(&self, model: &Model, chunk: Chunk, dropout: Dropout) {
        std::thread::sleep(self.delay);
        self.pass.run(model, chunk, Dropout { rate: dropout.rate + self.more_dropout, ..dropout });
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn the_race_goes_to_the_faster_unless_they_disagree() {
    let (([Gpu { link, .. }, _], _turn), Fixture { shape, corpus, .. }) = (gpus(), &Fixture::small());
    let flawed = |kernels, delay, more_dropout| {
        Box::new(Flawed {
            pass: choose(&link, kernels, shape, corpus, 3).unwrap(),
            delay: Duration::from_millis(delay),
            more_dropout,
        })
    };
    for (delays, error, winner) in [([400, 0], 0.0, "fused"), ([0, 400], 0.0, "general"), ([400, 0], 0.02, "general")] {
        let (general, fused) = (flawed(Kernels::General, delays[0], 0.0), flawed(Kernels::Fused, delays[1], error));
        assert_eq!(race(&link, shape, corpus, general, [vec![fused as Box<dyn Pass>]]).unwrap().name(), winner);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn the_race_leaves_nothing_behind() {
    let (([gpu, _], _turn), fixture) = (gpus(), Fixture::small());
    let card = Gpu { link: Link { is_software: false, ..gpu.link.clone() }, kernels: Kernels::Auto, ..gpu };
    assert!(
        steps(&card, &fixture, 3).loss(true).unwrap() == 0.0
            && card.link.traffic.read_backs.load(std::sync::atomic::Ordering::Relaxed) > 4
    );
    assert_gradients(&fixture, &[&card]);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_shape_that_does_not_fit_is_refused_or_falls_back() {
    let ([_, fused], _turn) = gpus();
    for (experts, layers, rows, is_software, why) in [
        (3, ["dense:128", "recurrent:128"], 64, false, "registers"),
        (3, ["dense:8", "recurrent:256"], 64, false, "bytes of workgroup memory, and the adapter has 32768"),
        (3, ["dense:48", "recurrent:48"], 4096, true, "software adapter"),
    ] {
        let gpu = Gpu { link: Link { is_software, ..fused.link.clone() }, ..fused.clone() };
        let fixture = shaped(experts, &layers, rows, &gpu);
        let error = gpu.trainer(&fixture.shape, &fixture.corpus, 1, &fixture.state(false)).err().unwrap().to_string();
        assert!(error.contains(why) && error.contains("--kernel auto"), "{error}");
        assert_eq!(steps(&Gpu { kernels: Kernels::Auto, ..gpu }, &fixture, 1).kernel().unwrap().name, "general");
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn the_least_workgroup_memory_gives_the_same_gradient() {
    let (([_, roomy], _turn), fixture) = (gpus(), Fixture::usual());
    let cramped = Gpu { link: Link { workgroup_bytes: 16 << 10, ..roomy.link.clone() }, ..roomy.clone() };
    let [roomy, cramped] = [roomy, cramped].map(|gpu| fixture.gradient(&gpu, &fixture.batches()[0], DROPOUT).1);
    fixture.assert_close(&cramped, &roomy, 1e-5);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_kernel_that_the_adapter_turns_down_loses_the_race() {
    let (([gpu, _], _turn), fixture) = (gpus(), Fixture::usual());
    let link = Link { is_software: false, workgroup_bytes: 1 << 20, ..gpu.link.clone() };
    let card = Gpu { link, kernels: Kernels::Auto, ..gpu };
    assert_eq!(steps(&card, &fixture, 3).kernel().unwrap().name, "general");
    assert_gradients(&fixture, &[&card]);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_configs_fit_a_cards_fragments() {
    let ([gpu, _], _turn) = gpus();
    let card = Link { is_software: false, workgroup_bytes: 48 << 10, ..gpu.link };
    for Fixture { shape, .. } in CONFIGS.map(|config| configured(config, 1024)) {
        for lanes in [32, 64] {
            let fragment = Some(Fragment { side: 16, lanes });
            let plan = plan::fit(&card, &shape, &model::kinds(&shape).unwrap(), fragment).unwrap();
            println!("{} inputs, {lanes} lanes: {} bytes", shape.inputs(), plan::workgroup_bytes(&plan));
            assert_eq!(plan.slice, 32);
        }
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn fragments_that_the_adapter_lacks_give_way_to_f32() {
    let (([_, fused], _turn), fixture) = (gpus(), Fixture::small());
    let fragment = Fragment { side: 4, lanes: 8 };
    let fused = Gpu { link: Link { fragments: vec![fragment], ..fused.link.clone() }, ..fused };
    assert!(plan::fit(&fused.link, &fixture.shape, &model::kinds(&fixture.shape).unwrap(), Some(fragment)).is_ok());
    let card = Gpu { link: Link { is_software: false, ..fused.link.clone() }, kernels: Kernels::Auto, ..fused.clone() };
    assert_eq!(steps(&fused, &fixture, 3).kernel().unwrap().name, "fused");
    assert_eq!([&fused, &card].map(|gpu| steps(gpu, &fixture, 3).products()), ["f32"; 2]);
    assert_gradients(&fixture, &[&fused, &card]);
}
