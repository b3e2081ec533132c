//! What a step costs in dispatches, traffic and memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use burn::cubecl::logging::{LaunchObservation, LaunchObserver};

use super::*;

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
    assert_dispatches(&general, "general", 18);
    assert_dispatches(&fused, "fused", 8);
}

pub fn assert_dispatches(gpu: &Gpu, name: &str, expected: usize) {
    let fixture = Fixture::usual();
    let mut steps = steps(gpu, &fixture, 9);
    let schedule = fixture.schedule(9, 3);
    let order = schedule.order(0);
    let traffic = &gpu.device.traffic;
    let launches = Arc::new(Launches::default());
    let kernel = steps.kernel().unwrap();
    assert_eq!((kernel.name, kernel.dispatches_per_step), (name, expected));
    gpu.device.sync().unwrap();
    let _watch = LaunchObservation::new(launches.clone());
    traffic.uploaded_bytes.store(0, Relaxed);
    traffic.read_backs.store(0, Relaxed);
    steps.plan(&order);
    for (step, batch) in order.chunks(9).enumerate() {
        // Each of these steps gathers a window too, which one in many does on a large corpus.
        let refresh = step != 1;
        steps.backward(batch, DROPOUT).unwrap();
        steps.descend(&Update { refresh, ..schedule.update(step, 64 * batch.len()) }).unwrap();
        gpu.device.sync().unwrap();
        // A refresh takes one dispatch, and one for each 16 of the longest side's 144 vectors.
        assert_eq!(launches.0.swap(0, Relaxed), 1 + expected + 10 * usize::from(refresh), "{name}");
    }
    assert_eq!(traffic.read_backs.load(Relaxed), 0);
    assert_eq!(traffic.uploaded_bytes.load(Relaxed), 8 * order.len() as u64);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_fused_step_in_f32_moves_at_most_8500_bytes_a_row() {
    let ([_, fused], _turn) = gpus();
    assert_traffic(&fused, 8500);
}

/// The corpus is one batch, so that every buffer that a kernel is given is one that it uses whole. Weights count
/// once for each dispatch that reads them, as they do if the device's cache holds them.
pub fn assert_traffic(fused: &Gpu, most: u64) {
    let rows = 8192;
    let fixture = shipped(rows);
    assert_eq!((fixture.shape.experts(), 64 * fixture.corpus.sequences()), (24, rows));
    let mut steps = steps(fused, &fixture, rows / 64);
    let schedule = fixture.schedule(rows / 64, 1);
    fused.device.traffic.bound_bytes.store(0, Relaxed);
    steps.backward(&schedule.order(0), DROPOUT).unwrap();
    steps.descend(&Update { refresh: false, ..schedule.update(0, rows) }).unwrap();
    let bytes = fused.device.traffic.bound_bytes.load(Relaxed) / rows as u64;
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
