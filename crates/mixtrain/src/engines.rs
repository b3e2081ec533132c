//! Opening the engine and the device that a context asks for.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use mixtrain_cpu::Cpu;
#[cfg(feature = "gpu")]
use mixtrain_gpu::{Adapter, adapters};
#[cfg(feature = "gpu")]
use mixtrain_support::Error;
use mixtrain_support::{Result, ensure};
use mixtrain_train::engine::{DeviceKind, Engine, EngineKind};
use serde::Serialize;

#[cfg(not(feature = "gpu"))]
pub(crate) use self::without_gpu::adapter;
#[cfg(not(feature = "gpu"))]
use self::without_gpu::{Adapter, adapters, open_quietly};
use crate::context::{Context, Device, Kernel};

/// The adapter that `device` names, or none for the CPU.
#[cfg(feature = "gpu")]
pub(crate) fn adapter(device: Device) -> Result<Option<Adapter>> {
    if device == Device::Cpu {
        return Ok(None);
    }
    let (adapters, obstacle) = mixtrain_gpu::adapter::find();
    let adapter = adapters.iter().find(|adapter| match device {
        Device::Adapter(index) => adapter.index == index,
        _ => !adapter.software || device == Device::Wgpu,
    });
    let missing = match (adapter, obstacle, adapters.first(), device) {
        (Some(adapter), obstacle, ..) => {
            obstacle.inspect(|obstacle| tracing::warn!("{obstacle}"));
            return Ok(Some(adapter.clone()));
        }
        // A job that was given a card would take many times as long on the CPU, and often nobody is watching it.
        (_, Some(obstacle), ..) => return Err(Error::Device(format!("{obstacle}. To do without, use `device` cpu"))),
        (_, _, None, _) => "no GPU adapter was found".into(),
        (.., Device::Adapter(index)) => format!("there is no gpu:{index} among those of `mixtrain devices`"),
        (_, _, Some(first), _) => format!("no GPU was found, only the software adapter {}", first.name),
    };
    if device != Device::Auto {
        return Err(Error::Device(format!("{missing}; install the GPU's Vulkan driver, or use `device` cpu")));
    }
    tracing::info!("{missing}; using the CPU");
    Ok(None)
}

#[cfg(feature = "gpu")]
fn open_quietly(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
    let adapter = adapter(device)?;
    if context.engine == EngineKind::Burn {
        return Ok(Box::new(mixtrain_burn::Burn::new(adapter.as_ref(), context.isa, context.kinds.clone())?));
    }
    let Some(adapter) = adapter else { return Ok(Box::new(Cpu::new(context.isa, context.is_exact()))) };
    let with_cure = |error| Error::Device(format!("{error}; update its driver, or use `device` cpu"));
    let gpu = mixtrain_gpu::Gpu::open(&adapter, context.gpu_memory, context.kernel, context.is_exact());
    Ok(Box::new(gpu.map_err(with_cure)?))
}

#[cfg(not(feature = "gpu"))]
mod without_gpu {
    use super::*;

    const CURE: &str = "it was built with --no-default-features; build it again without that flag, as in \
                        `cargo install --locked --path crates/cli`";

    /// A build without the GPU code finds no adapter.
    #[derive(Debug, serde::Serialize)]
    #[allow(missing_docs)]
    pub struct Adapter {
        pub index: usize,
        pub name: String,
        pub backend: String,
        pub software: bool,
        pub pci_address: Option<String>,
        pub free_memory: Option<u64>,
    }

    pub fn adapters() -> Vec<Adapter> {
        Vec::new()
    }

    pub fn adapter(device: Device) -> Result<Option<Adapter>> {
        let needs_gpu = !matches!(device, Device::Auto | Device::Cpu);
        ensure!(!needs_gpu, "this program has no GPU code: {CURE}, or use `device` cpu");
        if device == Device::Auto {
            tracing::info!("this program was built without the gpu feature; using the CPU");
        }
        Ok(None)
    }

    pub fn open_quietly(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
        ensure!(context.engine == EngineKind::Fused, "this program has no burn engine: {CURE}");
        adapter(device)?;
        Ok(Box::new(Cpu::new(context.isa, context.is_exact())))
    }
}

/// Opens the context's engine on a device.
pub(crate) fn open(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
    let engine = open_quietly(context, device)?;
    let described = engine.describe();
    let has_kernels = (described.engine, described.device) == (EngineKind::Fused, DeviceKind::Wgpu);
    ensure!(
        has_kernels || context.kernel == Kernel::Auto,
        "`kernel` chooses among the fused engine's GPU kernels; leave it out, or give a GPU as `device`"
    );
    tracing::info!("device: {} ({})", described.device, described.adapter);
    Ok(engine)
}

/// Opens the context's engine on each of `devices`, or on the context's own if there are none.
pub(crate) fn open_each(context: &Context, devices: &[Device]) -> Result<Vec<Box<dyn Engine>>> {
    let devices = if devices.is_empty() { &[context.device] } else { devices };
    devices.iter().map(|&device| open(context, device)).collect()
}

/// Runs `tasks` on `engines` threads, one task at a time on each. `work` gets an engine's index and a task's, and its
/// results are returned in the order of the tasks. After an error the engines finish what they have begun, and take no
/// more.
pub(crate) fn share_out<Found: Send>(
    engines: usize,
    tasks: usize,
    work: impl Fn(usize, usize) -> Result<Found> + Sync,
) -> Result<Vec<Found>> {
    let next = AtomicUsize::new(0);
    let found = Mutex::new(BTreeMap::new());
    let serve = |engine: usize| {
        for task in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&task| task < tasks) {
            let outcome = work(engine, task);
            if outcome.is_err() {
                next.store(tasks, Ordering::Relaxed);
            }
            found.lock().expect("no holder panics").insert(task, outcome);
        }
    };
    std::thread::scope(|scope| {
        for engine in 1..engines {
            scope.spawn(move || serve(engine));
        }
        serve(0);
    });
    found.into_inner().expect("no holder panics").into_values().collect()
}

/// What this machine offers. Fields have the names of the JSON keys.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct Devices {
    pub adapters: Vec<Adapter>,
    pub cpu: String,
    /// What `auto` takes: `cpu` or `wgpu`, or `none` if it would stop with the `obstacle`.
    pub auto: &'static str,
    pub adapter: String,
    pub obstacle: Option<String>,
    pub cpu_peak_flops: Option<f64>,
}

/// Lists the adapters, says which device `auto` takes, and if asked measures the CPU's multiply-add peak.
pub fn devices(context: &Context, peak: bool) -> Result<Devices> {
    let auto = open_quietly(context, Device::Auto).map(|engine| engine.describe());
    Ok(Devices {
        adapters: adapters(),
        cpu: Cpu::exact(context.isa).describe().adapter,
        auto: auto.as_ref().map_or("none", |auto| auto.device.name()),
        adapter: auto.as_ref().map(|auto| auto.adapter.clone()).unwrap_or_default(),
        obstacle: auto.err().map(|error| error.to_string()),
        cpu_peak_flops: peak.then(|| Cpu::exact(context.isa).peak_flops()),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn tasks_run_at_once_and_come_back_in_order() {
        let all_busy = Barrier::new(3);
        let found = share_out(3, 6, |engine, task| {
            all_busy.wait();
            Ok((task, engine))
        });
        let (tasks, mut engines): (Vec<_>, Vec<_>) = found.unwrap().into_iter().unzip();
        engines.sort();
        assert_eq!(tasks, [0, 1, 2, 3, 4, 5]);
        assert_eq!(engines, [0, 0, 1, 1, 2, 2]);
    }

    #[test]
    fn an_error_stops_later_tasks() {
        let begun = AtomicUsize::new(0);
        let found = share_out(1, 6, |_, task| {
            begun.fetch_add(1, Ordering::Relaxed);
            ensure!(task != 1, "it failed");
            Ok(())
        });
        assert!(found.is_err() && begun.into_inner() == 2);
    }
}
