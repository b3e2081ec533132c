//! Opening the engine and the device that a context asks for.

use mixtrain_cpu::{Cpu, peak_flops};
use mixtrain_train::engine::Engine;
use serde::Serialize;

use crate::context::{Context, Device, Kernel};
use crate::error::{Result, ensure};

#[cfg(feature = "gpu")]
mod built {
    pub use mixtrain_burn::{Adapter, adapters};
    use mixtrain_burn::{Burn, Gpu, Kernels};
    use mixtrain_cpu::Cpu;
    use mixtrain_train::engine::Engine;

    use crate::context::{self, Context, Device, Kernel};
    use crate::error::{Error, Result};

    fn on_adapter(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
        let adapters = adapters();
        let adapter = adapters.iter().find(|adapter| match device {
            Device::Adapter(index) => adapter.index == index,
            _ => !adapter.software || device == Device::Wgpu,
        });
        let adapter = adapter.ok_or_else(|| match (adapters.first(), device) {
            (None, _) => Error::new("no GPU adapter was found"),
            (_, Device::Adapter(index)) => {
                Error::new(format!("there is no gpu:{index} among those of `mixtrain devices`"))
            }
            (Some(first), _) => Error::new(format!("no GPU was found, only the software adapter {}", first.name)),
        })?;
        let kernels = match context.kernel {
            Kernel::Auto => Kernels::Auto,
            Kernel::Fused => Kernels::Fused,
            Kernel::General => Kernels::General,
        };
        Ok(match context.engine {
            context::Engine::Fused => Box::new(Gpu::open(adapter, context.gpu_memory, kernels, context.is_exact())?),
            context::Engine::Burn => Box::new(Burn::new(Some(adapter), context.isa, context.kinds.clone())?),
        })
    }

    pub fn open(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
        match (device != Device::Cpu).then(|| on_adapter(context, device)) {
            Some(Ok(engine)) => return Ok(engine),
            Some(Err(error)) if device == Device::Auto => tracing::info!("{error}; using the CPU"),
            Some(Err(error)) => {
                return Err(Error::new(format!("{error}; install the GPU's Vulkan driver, or use --device cpu")));
            }
            None => {}
        }
        Ok(match context.engine {
            context::Engine::Fused => Box::new(Cpu::new(context.isa, context.is_exact())),
            context::Engine::Burn => Box::new(Burn::new(None, context.isa, context.kinds.clone())?),
        })
    }
}

#[cfg(not(feature = "gpu"))]
mod built {
    use mixtrain_cpu::Cpu;
    use mixtrain_train::engine::Engine;

    use crate::context::{self, Context, Device};
    use crate::error::{Result, ensure};

    const CURE: &str = "it was built with --no-default-features; build it again without that flag, as in \
                        `cargo install --locked --path crates/cli`";

    /// This build finds none.
    #[derive(Debug, serde::Serialize)]
    #[allow(missing_docs)]
    pub struct Adapter {
        pub index: usize,
        pub name: String,
        pub backend: String,
        pub software: bool,
    }

    pub fn adapters() -> Vec<Adapter> {
        Vec::new()
    }

    pub fn open(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
        ensure(context.engine == context::Engine::Fused, format!("this program has no burn engine: {CURE}"))?;
        let needs_gpu = !matches!(device, Device::Auto | Device::Cpu);
        ensure(!needs_gpu, format!("this program has no GPU code: {CURE}, or use --device cpu"))?;
        if device == Device::Auto {
            tracing::info!("this program was built without the gpu feature; using the CPU");
        }
        Ok(Box::new(Cpu::new(context.isa, context.is_exact())))
    }
}

/// Opens the context's engine on a device.
pub(crate) fn open(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
    let engine = built::open(context, device)?;
    let described = engine.describe();
    let has_kernels = (described.engine, described.device) == ("fused", "wgpu");
    ensure(
        has_kernels || context.kernel == Kernel::Auto,
        "--kernel chooses among the fused engine's GPU kernels; leave it out, or give a GPU as --device",
    )?;
    tracing::info!("device: {} ({})", described.device, described.adapter);
    Ok(engine)
}

/// Opens the engine that trains a model for which the fused engine has no GPU kernels: the CPU's, unless the user
/// asked for the adapter.
pub(crate) fn stand_in(context: &Context, device: Device) -> Result<Box<dyn Engine>> {
    const LACK: &str =
        "the fused engine's GPU kernels have neither model.pools nor the rounded steps of model.weight_bits";
    ensure(context.kernel == Kernel::Auto, format!("{LACK}; leave out --kernel"))?;
    let mut own = context.clone();
    if device == Device::Auto {
        tracing::warn!("{LACK}, so this model is trained on the CPU; --engine burn trains it on the GPU");
        return open(&own, Device::Cpu);
    }
    tracing::warn!("{LACK}, so the burn engine trains this model");
    own.engine = crate::context::Engine::Burn;
    open(&own, device)
}

/// What this machine offers. Fields have the names of the JSON keys.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct Devices {
    pub adapters: Vec<built::Adapter>,
    pub cpu: String,
    pub auto: &'static str,
    pub adapter: String,
    pub cpu_peak_flops: Option<f64>,
}

/// Lists the adapters, says which device `auto` takes, and if asked measures the CPU's multiply-add peak.
pub fn devices(context: &Context, peak: bool) -> Result<Devices> {
    let auto = built::open(context, Device::Auto)?.describe();
    Ok(Devices {
        adapters: built::adapters(),
        cpu: Cpu::exact(context.isa).describe().adapter,
        auto: auto.device,
        adapter: auto.adapter,
        cpu_peak_flops: peak.then(|| peak_flops(context.isa)),
    })
}
