//! What the tests of the kernels share.

use std::sync::MutexGuard;

use mixtrain_testkit::fixture::Fixture;
use mixtrain_train::engine::{State, Trainer};

use crate::gpu::link::Link;
use crate::gpu::steps::Steps;
use crate::tests::reference::adapter;
use crate::{Gpu, Kernels};

/// The general kernels and the fused one, within lavapipe's workgroup memory on any adapter.
pub fn gpus() -> ([Gpu; 2], MutexGuard<'static, ()>) {
    let (adapter, turn) = adapter();
    let link = Link { workgroup_bytes: 32 << 10, ..Gpu::open(&adapter, 0, Kernels::Auto).unwrap().link };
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
