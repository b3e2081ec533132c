//! The kernels against burn's stock operations and the CPU, and what a step costs the bus.

use std::sync::MutexGuard;

use burn::cubecl::MemoryScope;
use burn::cubecl::logging::{LaunchObservation, LaunchObserver};
use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::spec::Mode;

use super::adapter::adapters;
use super::*;
use crate::cpu::CpuEngine;
use crate::tests::fixture::{BATCHES, Fixture};
use crate::tests::stock::{self, DROPOUT};

/// The adapter, for one test at a time, since launches and memory are counted over the process.
fn gpu() -> (Gpu, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    (Gpu::open(adapters().first().expect("a Vulkan driver is installed"), 1 << 30).unwrap(), turn)
}

fn engine<'a>(gpu: &Gpu, fixture: &'a Fixture, rotated: bool, batch: usize) -> GpuEngine<'a> {
    GpuEngine::new(gpu, &fixture.layout, fixture.corpus(), batch, &fixture.state(rotated)).unwrap()
}

fn backward(gpu: &Gpu, fixture: &Fixture, ids: &[u32], dropout: Dropout) -> (f64, Vec<f32>) {
    let mut engine = engine(gpu, fixture, false, BATCHES[0].len());
    engine.plan(ids);
    engine.backward(ids.len(), dropout);
    (engine.loss(true).unwrap(), gpu.read(&engine.network.gradient).unwrap())
}

fn trained(mut engine: impl Engine, fixture: &Fixture, batch: usize, steps: usize) -> State {
    fixture.steps(&mut engine, &fixture.schedule(batch, steps), 0);
    engine.state().unwrap()
}

fn record_bytes(fixture: &Fixture) -> u64 {
    4 * RecordShape::new(&fixture.layout).words as u64
}

#[test]
#[ignore = "needs Vulkan"]
fn loss_and_gradients_are_stock_autodiffs() {
    let (gpu, _turn) = gpu();
    for fixture in Fixture::variety() {
        for (ids, dropout) in BATCHES.into_iter().zip([DROPOUT, Dropout::default()]) {
            let (found, (loss, gradient)) =
                (backward(&gpu, &fixture, ids, dropout), stock::gradient(&fixture, &fixture.weights, ids, dropout));
            assert!((found.0 / loss - 1.0).abs() < 1e-5, "{}: {}, not {loss}", fixture.name, found.0);
            fixture.assert_close(&found.1, &gradient, 1e-4);
        }
        let found = GpuScorer::new(&gpu, &fixture.layout, &fixture.weights).probabilities(&fixture.blocks[1]);
        stock::assert_probabilities(&fixture, &found.unwrap());
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn work_is_split_to_fit_small_buffers() {
    let ((gpu, _turn), fixture) = (gpu(), Fixture::variety().next().unwrap());
    let cramped = Gpu { buffer_limit: 128 << 10, ..gpu.clone() };
    assert!(
        engine(&cramped, &fixture, false, 9).network.chunk < 4 && 26 * record_bytes(&fixture) > cramped.buffer_limit
    );
    let [whole, split] = [&gpu, &cramped].map(|gpu| backward(gpu, &fixture, BATCHES[0], DROPOUT));
    assert!((split.0 / whole.0 - 1.0).abs() < 1e-6);
    fixture.assert_close(&split.1, &whole.1, 1e-5);
    let found = GpuScorer::new(&cramped, &fixture.layout, &fixture.weights).probabilities(&fixture.blocks[1]);
    stock::assert_probabilities(&fixture, &found.unwrap());
}

#[test]
#[ignore = "needs Vulkan"]
fn clipping_and_adamw_are_burns() {
    let ((gpu, _turn), fixture) = (gpu(), Fixture::small());
    let [found, expected] = [
        trained(engine(&gpu, &fixture, false, 4), &fixture, 4, 7).weights,
        stock::adamw(&fixture, &fixture.schedule(4, 7)),
    ];
    fixture.assert_close(&stock::movement(&fixture, &found), &stock::movement(&fixture, &expected), 2e-3);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_preconditioner_is_the_cpus() {
    let (gpu, _turn) = gpu();
    for fixture in Fixture::variety().step_by(2) {
        // Both go on from one state, past the first steps, where few gradients leave the bases to rounding.
        let cpu = |state: &State| CpuEngine::new(Isa::best(), &fixture.layout, fixture.corpus(), state);
        let (start, schedule) = (trained(cpu(&fixture.state(true)), &fixture, 9, 37), fixture.schedule(9, 44));
        let engines: [Box<dyn Engine>; 2] = [
            Box::new(GpuEngine::new(&gpu, &fixture.layout, fixture.corpus(), 9, &start).unwrap()),
            Box::new(cpu(&start)),
        ];
        let [found, expected] = engines.map(|mut engine| {
            fixture.steps(&mut *engine, &schedule, 37);
            engine
                .state()
                .unwrap()
                .weights
                .iter()
                .zip(&start.weights)
                .map(|(now, start)| now - start)
                .collect::<Vec<f32>>()
        });
        fixture.assert_close(&found, &expected, 1e-2);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn rows_that_defy_every_expert_give_finite_numbers() {
    let (gpu, _turn) = gpu();
    for fixture in [Mode::Replace, Mode::Residual].map(Fixture::with_outrages) {
        let (loss, gradient) = backward(&gpu, &fixture, &(0..26).collect::<Vec<_>>(), DROPOUT);
        assert!(loss.is_finite() && loss > 100.0 && gradient.iter().all(|value| value.is_finite()));
    }
}

#[derive(Default)]
struct Launches(AtomicU64);

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_step_has_at_most_25_dispatches_no_read_back_and_uploads_indices_alone() {
    let ((gpu, _turn), fixture) = (gpu(), Fixture::variety().next().unwrap());
    let (mut engine, schedule, launches) =
        (engine(&gpu, &fixture, true, 9), fixture.schedule(9, 3), Arc::new(Launches::default()));
    block_on(gpu.client.sync()).unwrap();
    let _watch = LaunchObservation::new(launches.clone());
    gpu.traffic.uploaded_bytes.store(0, Ordering::Relaxed);
    let order = schedule.order(0);
    engine.plan(&order);
    for (step, batch) in order.chunks(9).enumerate() {
        // The dearest kind of step: it gathers a window and refreshes the preconditioner.
        engine.step(batch, DROPOUT, &Update { refresh: true, ..schedule.update(step, 64 * batch.len()) }).unwrap();
        block_on(gpu.client.sync()).unwrap();
        let dispatches = launches.0.swap(0, Ordering::Relaxed);
        assert!((10..=25).contains(&dispatches), "{dispatches}");
    }
    assert_eq!(gpu.traffic.read_backs.load(Ordering::Relaxed), 0);
    assert_eq!(gpu.traffic.uploaded_bytes.load(Ordering::Relaxed), 8 * order.len() as u64);
}

#[test]
#[ignore = "needs Vulkan"]
fn streaming_gives_the_resident_weights() {
    let ((gpu, _turn), fixture) = (gpu(), Fixture::small());
    let states = [26, 9, 0].map(|sequences| {
        let engine = engine(&Gpu { memory: sequences * record_bytes(&fixture), ..gpu.clone() }, &fixture, true, 3);
        (engine.store.resident(), trained(engine, &fixture, 3, 20))
    });
    assert_eq!(states.each_ref().map(|state| state.0), [26, 3, 0]);
    assert!(states.iter().all(|state| state.1 == states[0].1));
}

#[test]
#[ignore = "needs Vulkan"]
fn a_failed_allocation_shrinks_the_window() {
    let ((gpu, _turn), fixture) = (gpu(), Fixture::small());
    let shape = RecordShape::new(&fixture.layout);
    let store = |most: usize| {
        Store::with_allocator(&gpu, shape, fixture.corpus(), 3, |words| {
            (words <= most * shape.words).then(|| gpu.empty(words))
        })
    };
    let shrunk = GpuEngine { store: store(10).unwrap(), ..engine(&gpu, &fixture, true, 3) };
    assert!((1..=10).contains(&shrunk.store.resident()));
    assert!(trained(shrunk, &fixture, 3, 12) == trained(engine(&gpu, &fixture, true, 3), &fixture, 3, 12));
    assert!(store(2).err().unwrap().to_string().contains("no memory for one batch"));
    assert!(gpu.try_empty(1 << 40).is_none() && gpu.try_empty(1 << 10).is_some());
}

#[test]
#[ignore = "needs Vulkan"]
#[cfg(target_os = "linux")]
fn memory_stays_flat_over_10000_streamed_steps() {
    let ((gpu, _turn), fixture) = (gpu(), Fixture::small());
    let mut engine = engine(&Gpu { memory: 9 * record_bytes(&fixture), ..gpu.clone() }, &fixture, true, 1);
    let mut in_use = |rounds: usize| {
        for _ in 0..rounds {
            fixture.steps(&mut engine, &fixture.schedule(1, 50), 0);
            engine.loss(false).unwrap();
        }
        assert!(engine.loss(true).unwrap().is_finite());
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let host: u64 = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        (gpu.client.memory_report(MemoryScope::Device).usage().bytes_reserved, host << 10)
    };
    let (early, late) = (in_use(20), in_use(200));
    assert!(late.0 <= early.0 && late.1 <= early.1 + (16 << 20), "{early:?} grew to {late:?}");
}

#[test]
#[ignore = "needs Vulkan"]
fn a_lost_device_is_an_error() {
    let (gpu, _turn) = gpu();
    // A process has one device, so it is lost in a process of its own.
    if std::env::var_os("LOSE_DEVICE").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let child = child.args(["--ignored", "a_lost_device"]).env("LOSE_DEVICE", "1").output().unwrap();
        let said = String::from_utf8_lossy(&child.stdout);
        return assert!(child.status.success() && said.contains("1 passed"), "{said}");
    }
    let fixture = Fixture::small();
    let (mut engine, schedule) = (engine(&gpu, &fixture, true, 3), fixture.schedule(3, 2));
    fixture.steps(&mut engine, &schedule, 0);
    gpu.device.destroy();
    engine.plan(&[0, 1, 2]);
    let outcome = engine.step(&[0, 1, 2], DROPOUT, &schedule.update(0, 192)).and_then(|()| engine.loss(true));
    assert!(outcome.unwrap_err().to_string().contains("failed or was lost"));
}
