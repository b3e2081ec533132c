//! The kernels against the CPU, what a step costs, and the device's faults. The `burn` crate holds the CPU to autodiff.

mod choice;
mod costs;
mod faults;
mod half;
mod numbers;
mod rounding;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mixtrain_cpu::Cpu;
use mixtrain_runtime::spec::Mode;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::engines::{self, shaped};
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_testkit::synthetic;
use mixtrain_train::Dropout;
use mixtrain_train::config::{Config, Groups};
use mixtrain_train::engine::{Engine, KernelChoice, State, Trainer};
use mixtrain_train::optimizer::Update;

use crate::device::Device;
use crate::steps::Steps;
use crate::{Adapter, Gpu, adapters};

fn cpu() -> Cpu {
    Cpu::exact(Isa::best())
}

/// The first adapter, for one test at a time, since launches and memory are counted over the process.
fn adapter() -> (Adapter, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (adapters().into_iter().next().expect("a Vulkan driver is installed"), turn)
}

/// The model of `configs/replace.toml`, on `rows` rows of cmix's columns, and if given with other `sequence_rows`.
fn shipped(rows: usize, sequence_rows: Option<usize>) -> Fixture {
    let mut config: Config = toml::from_str(include_str!("../../mixtrain/configs/replace.toml")).unwrap();
    config.model.sequence_rows = sequence_rows.unwrap_or(config.model.sequence_rows);
    config.model.sure_logit = None;
    Fixture::of_config(&synthetic::records(1, 64 + rows / 8, 24), 24, config)
}

/// Fused steps in f32, with no trial to hide a fault. They are SPIR-V where the adapter has cooperative matrices, and
/// WGSL elsewhere.
fn open(adapter: &Adapter) -> Gpu {
    let gpu = Gpu::open(adapter, 1 << 30, KernelChoice::Fused, false).unwrap();
    Gpu { device: Device { fragment: None, ..gpu.preferred().clone() }, half: None, verifies_kernels: false, ..gpu }
}

/// The same with a dispatch for each stage, and fused.
fn gpus() -> ([Gpu; 2], MutexGuard<'static, ()>) {
    let (adapter, turn) = adapter();
    let gpu = open(&adapter);
    ([KernelChoice::General, KernelChoice::Fused].map(|kernels| Gpu { kernels, ..gpu.clone() }), turn)
}

#[track_caller]
fn assert_gradients(fixture: &Fixture, others: &[&dyn Engine]) {
    engines::assert_gradients(fixture, &cpu(), others);
}

fn steps<'a>(gpu: &Gpu, fixture: &'a Fixture, batch: usize) -> Steps<'a> {
    gpu.steps(&fixture.shape, &fixture.corpus, batch, &fixture.state(true)).unwrap()
}

fn trained(mut steps: Steps, fixture: &Fixture, batch: usize, count: usize) -> State {
    fixture.steps(&mut steps, &fixture.schedule(batch, count), 0);
    steps.state().unwrap()
}

fn sequence_bytes(fixture: &Fixture) -> u64 {
    4 * fixture.corpus.tile_shape().appended_sequence_words() as u64
}

/// One of the kernel's figures for this process.
#[cfg(target_os = "linux")]
fn process_bytes(key: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split(key).nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// Whether this is a process for the test `name` alone. If not, it runs one, which must pass.
#[cfg(target_os = "linux")]
fn is_alone(name: &str) -> bool {
    if std::env::var_os("MIXTRAIN_TEST_ALONE").is_some() {
        return true;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--ignored", name]).env("MIXTRAIN_TEST_ALONE", "1").output().unwrap();
    let said = [child.stdout, child.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    assert!(child.status.success() && said.contains("1 passed"), "{said}");
    false
}
