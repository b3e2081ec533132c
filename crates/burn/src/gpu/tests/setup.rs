//! What the tests of the kernels share.

use std::sync::MutexGuard;

use mixtrain_testkit::fixture::Fixture;
use mixtrain_testkit::synthetic;
use mixtrain_train::config::Config;
use mixtrain_train::engine::{State, Trainer};

use crate::gpu::link::Link;
use crate::gpu::steps::Steps;
use crate::tests::reference::adapter;
use crate::{Adapter, Gpu, Kernels};

pub const CONFIGS: [&str; 2] =
    [include_str!("../../../../../configs/replace.toml"), include_str!("../../../../../configs/enwik9.toml")];

/// The model of one of [`CONFIGS`], on `rows` rows of cmix's columns.
pub fn configured(config: &str, rows: usize) -> Fixture {
    let Config { model, features, .. } = toml::from_str(config).unwrap();
    let layers: Vec<String> = model.layers().unwrap().iter().map(ToString::to_string).collect();
    let layers: Vec<&str> = layers.iter().map(String::as_str).collect();
    Fixture::of_records(&synthetic::records(1, 64 + rows / 8, 24), 24, model.mode, &layers, features)
}

/// The general kernels, on a device such as the fused one gets.
pub fn open(adapter: &Adapter) -> Gpu {
    Gpu { kernels: Kernels::General, ..Gpu::open(adapter, 1 << 30, Kernels::Fused, false).unwrap() }
}

/// The general kernels and the fused one in f32, within lavapipe's workgroup memory on any adapter. They are SPIR-V
/// where the adapter has cooperative matrices, and WGSL elsewhere.
pub fn gpus() -> ([Gpu; 2], MutexGuard<'static, ()>) {
    let (adapter, turn) = adapter();
    let link = Link { workgroup_bytes: 32 << 10, fragments: Vec::new(), ..open(&adapter).link };
    ([Kernels::General, Kernels::Fused].map(|kernels| Gpu { link: link.clone(), memory: 1 << 30, kernels }), turn)
}

pub fn steps<'a>(gpu: &Gpu, fixture: &'a Fixture, batch: usize) -> Steps<'a> {
    gpu.steps(&fixture.shape, &fixture.corpus, batch, &fixture.state(true)).unwrap()
}

pub fn trained(mut steps: Steps, fixture: &Fixture, batch: usize, count: usize) -> State {
    fixture.steps(&mut steps, &fixture.schedule(batch, count), 0);
    steps.state().unwrap()
}

pub fn sequence_bytes(fixture: &Fixture) -> u64 {
    4 * fixture.corpus.sequence(0).len() as u64
}

/// One of the kernel's figures for this process.
#[cfg(target_os = "linux")]
pub fn process_bytes(key: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split(key).nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// Whether this is a process for the test `name` alone. If not, it runs one, which must pass.
#[cfg(target_os = "linux")]
pub fn is_alone(name: &str) -> bool {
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
