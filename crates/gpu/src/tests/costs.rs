//! What a step costs in dispatches, traffic and memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use burn::cubecl::logging::{LaunchObservation, LaunchObserver};

use super::*;
use crate::kernels::schedule::Entry;

#[derive(Default)]
struct Launches(AtomicUsize);

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_step_has_few_dispatches_is_launched_once_and_reads_nothing_back() {
    let ([general, fused], _turn) = gpus();
    assert_dispatches(&general, "general", 17);
    assert_dispatches(&fused, "fused", 7);
}

pub fn assert_dispatches(gpu: &Gpu, name: &str, expected: usize) {
    let fixture = shipped(8192, None);
    let mut steps = steps(gpu, &fixture, 2);
    let schedule = fixture.schedule(2, 4);
    let order = schedule.order(0);
    let device = steps.pass.device.clone();
    let launches = Arc::new(Launches::default());
    let kernel = steps.kernel().unwrap();
    assert_eq!((kernel.name, kernel.dispatches_per_step), (name, expected));
    device.sync().unwrap();
    let _watch = LaunchObservation::new(launches.clone());
    device.traffic.uploaded_bytes.store(0, Relaxed);
    device.traffic.read_backs.store(0, Relaxed);
    steps.plan(&order);
    // The first step also gathers the window. A refresh takes two more dispatches, and one for each 16 of the longest
    // side's 144 vectors. The last two steps are replayed.
    for (step, (batch, launched)) in order.chunks(2).zip([1 + expected, expected + 11, 0, 0]).enumerate() {
        steps.backward(batch, DROPOUT).unwrap();
        steps.descend(&Update { refresh: step % 2 == 1, ..schedule.update(step, 256) }).unwrap();
        steps.submit().and_then(|()| device.sync()).unwrap();
        assert_eq!(launches.0.swap(0, Relaxed), launched, "{name}, step {step}");
    }
    assert_eq!(device.traffic.read_backs.load(Relaxed), 0);
    let schedule_bytes = 4 + 2 * size_of::<Entry>();
    assert_eq!(device.traffic.uploaded_bytes.load(Relaxed) as usize, 8 * order.len() + 4 * schedule_bytes);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_fused_step_in_f32_moves_at_most_8500_bytes_a_row() {
    let ([_, fused], _turn) = gpus();
    assert_traffic(&fused, 8500);
}

/// The corpus is one batch, and a sequence one tile, so that every buffer that a kernel is given is one that it uses whole. Weights count
/// once for each dispatch that reads them, as they do if the device's cache holds them.
pub fn assert_traffic(fused: &Gpu, most: u64) {
    let rows = 8192;
    let fixture = shipped(rows, Some(64));
    assert_eq!((fixture.shape.experts(), 64 * fixture.corpus.sequences()), (24, rows));
    let mut steps = steps(fused, &fixture, rows / 64);
    let schedule = fixture.schedule(rows / 64, 1);
    fused.preferred().traffic.bound_bytes.store(0, Relaxed);
    steps.backward(&schedule.order(0), DROPOUT).unwrap();
    steps.descend(&Update { refresh: false, ..schedule.update(0, rows) }).unwrap();
    steps.submit().unwrap();
    let bytes = fused.preferred().traffic.bound_bytes.load(Relaxed) / rows as u64;
    println!("{}: {bytes} bytes a row", steps.products());
    assert!((sequence_bytes(&fixture) / 64..=most).contains(&bytes), "{bytes}");
    // No other test has a batch long enough for the weight gradient to come in many parts.
    let expected = fixture.gradient(&cpu(), &schedule.order(0), DROPOUT).1;
    fixture.assert_close(&steps.gradient().unwrap(), &expected, if steps.products() == "f32" { 1e-4 } else { 5e-3 });
}

#[test]
#[ignore = "needs Vulkan"]
#[cfg(target_os = "linux")]
fn memory_stays_flat_over_10000_streamed_steps() {
    let ([_, gpu], _turn) = gpus();
    let fixture = Fixture::new(3, Mode::Replace, &[], Groups::all(false));
    // Other tests' memory would count too.
    if !is_alone("memory_stays_flat") {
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
        let device = gpu.device.open().client.memory_report(burn::cubecl::MemoryScope::Device).usage().bytes_reserved;
        (device, process_bytes("RssAnon:"))
    };
    let early = in_use(20);
    let late = in_use(200);
    assert!(late.0 <= early.0 && late.1 <= early.1 + (16 << 20), "{early:?} grew to {late:?}");
}
