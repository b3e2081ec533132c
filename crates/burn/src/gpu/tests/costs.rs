//! What a step costs in dispatches, traffic and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn::cubecl::logging::{LaunchObservation, LaunchObserver};
use mixtrain_runtime::spec::Mode;
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_train::config::Groups;
use mixtrain_train::engine::Trainer;
use mixtrain_train::optimizer::Update;

use super::setup::{CONFIGS, configured, gpus, sequence_bytes, steps};
use crate::Gpu;
use crate::tests::reference::assert_gradients;

#[derive(Default)]
struct Launches(AtomicUsize);

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_step_has_few_dispatches_no_read_back_and_uploads_indices_alone() {
    let ([general, fused], _turn) = gpus();
    assert_dispatches(&general, "general", 25, 25);
    assert_dispatches(&fused, "fused", 8, 10);
}

pub fn assert_dispatches(gpu: &Gpu, name: &str, most: usize, most_with_refresh: usize) {
    let fixture = Fixture::usual();
    let (mut steps, schedule, traffic) = (steps(gpu, &fixture, 9), fixture.schedule(9, 3), &gpu.link.traffic);
    let (kernel, launches, order) = (steps.kernel().unwrap(), Arc::new(Launches::default()), schedule.order(0));
    gpu.link.sync().unwrap();
    let _watch = LaunchObservation::new(launches.clone());
    traffic.uploaded_bytes.store(0, Relaxed);
    traffic.read_backs.store(0, Relaxed);
    steps.plan(&order);
    for (step, batch) in order.chunks(9).enumerate() {
        // Each of these steps gathers a window too, which one in many does on a large corpus.
        let refresh = step != 1;
        steps.backward(batch, DROPOUT).unwrap();
        steps.descend(&Update { refresh, ..schedule.update(step, 64 * batch.len()) }).unwrap();
        gpu.link.sync().unwrap();
        let dispatches = launches.0.swap(0, Relaxed);
        assert!(dispatches <= if refresh { most_with_refresh } else { most }, "{name}: {dispatches}");
        assert_eq!((name, dispatches), (kernel.name, 1 + kernel.dispatches_per_step + 2 * usize::from(refresh)));
    }
    assert_eq!(traffic.read_backs.load(Relaxed), 0);
    assert_eq!(traffic.uploaded_bytes.load(Relaxed), 8 * order.len() as u64);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_fused_step_moves_at_most_1500_bytes_a_row() {
    let ([_, fused], _turn) = gpus();
    assert_traffic(&fused, |fixture| assert_gradients(fixture, &[&fused]));
}

/// The corpus is one batch, so that every buffer that a kernel is given is one that it uses whole. Weights count
/// once for each dispatch that reads them, as they do if the device's cache holds them.
pub fn assert_traffic(fused: &Gpu, assert_sound: impl Fn(&Fixture)) {
    // The own batch of `enwik9.toml`, twice this one, spreads the optimiser's traffic over more rows.
    for (config, rows) in CONFIGS.into_iter().zip([8192, 32768]) {
        let fixture = configured(config, rows);
        assert_eq!((fixture.shape.experts(), 64 * fixture.corpus.sequences()), (24, rows));
        assert_sound(&fixture);
        let (mut steps, schedule) = (steps(fused, &fixture, rows / 64), fixture.schedule(rows / 64, 1));
        fused.link.traffic.bound_bytes.store(0, Relaxed);
        steps.backward(&schedule.order(0), DROPOUT).unwrap();
        steps.descend(&Update { refresh: false, ..schedule.update(0, rows) }).unwrap();
        let bytes = fused.link.traffic.bound_bytes.load(Relaxed) / rows as u64;
        println!("{} inputs, {}, {rows} rows: {bytes} bytes a row", fixture.shape.inputs(), steps.products());
        assert!((sequence_bytes(&fixture) / 64..=1500).contains(&bytes) && steps.loss(true).unwrap().is_finite());
    }
}

#[test]
#[ignore = "needs Vulkan"]
#[cfg(target_os = "linux")]
fn memory_stays_flat_over_10000_streamed_steps() {
    use mixtrain_train::engine::Engine;

    let (([gpu, _], _turn), fixture) = (gpus(), Fixture::new(3, Mode::Replace, &[], Groups::all(false)));
    // Other tests' memory would count too.
    if !super::setup::is_alone("memory_stays_flat") {
        return;
    }
    let mut steps = steps(&Gpu { memory: 9 * sequence_bytes(&fixture), ..gpu.clone() }, &fixture, 1);
    let mut in_use = |rounds: usize| {
        for _ in 0..rounds {
            fixture.steps(&mut steps, &fixture.schedule(1, 50), 0);
            steps.loss(false).unwrap();
            gpu.scorer(&fixture.shape, &fixture.weights).unwrap()(&fixture.corpus.blocks()[0]).unwrap();
        }
        assert!(steps.loss(true).unwrap().is_finite());
        let device = gpu.link.open().client.memory_report(burn::cubecl::MemoryScope::Device).usage().bytes_reserved;
        (device, super::setup::process_bytes("RssAnon:"))
    };
    let (early, late) = (in_use(20), in_use(200));
    assert!(late.0 <= early.0 && late.1 <= early.1 + (16 << 20), "{early:?} grew to {late:?}");
}
