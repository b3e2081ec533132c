//! Finding and opening adapters.

use std::sync::{Arc, Mutex, OnceLock};

use burn::cubecl::future::block_on;
use burn::tensor::{Device, DeviceKind, Tensor};
use burn_wgpu::CubeBackend;
use burn_wgpu::wgpu::{Backends, DeviceType, Instance, InstanceDescriptor};
use serde::Serialize;

use super::Gpu;
use crate::{Error, Result};

/// An adapter that wgpu can see.
#[derive(Clone, Debug, Serialize)]
pub struct Adapter {
    /// Its name.
    pub name: String,
    /// Its graphics API.
    pub backend: String,
    /// Whether the CPU emulates it.
    pub software: bool,
    #[serde(skip)]
    kind: DeviceKind,
}

/// The adapters, the most promising first.
pub fn adapters() -> Vec<Adapter> {
    let instance = Instance::new(InstanceDescriptor {
        backends: Backends::PRIMARY,
        ..InstanceDescriptor::new_without_display_handle()
    });
    let found: Vec<_> =
        block_on(instance.enumerate_adapters(Backends::PRIMARY)).iter().map(|adapter| adapter.get_info()).collect();
    let kinds = [
        (DeviceType::DiscreteGpu, DeviceKind::DiscreteGpu(0)),
        (DeviceType::IntegratedGpu, DeviceKind::IntegratedGpu(0)),
        (DeviceType::VirtualGpu, DeviceKind::VirtualGpu(0)),
        (DeviceType::Other, DeviceKind::DefaultDevice),
        (DeviceType::Cpu, DeviceKind::Cpu),
    ];
    let of_kind = |(device_type, kind): (DeviceType, DeviceKind)| {
        found.iter().filter(move |info| info.device_type == device_type).map(move |info| Adapter {
            name: info.name.clone(),
            backend: info.backend.to_string(),
            software: device_type == DeviceType::Cpu,
            kind: kind.clone(),
        })
    };
    kinds.into_iter().flat_map(of_kind).collect()
}

fn connect(adapter: &Adapter) -> std::result::Result<Gpu, String> {
    let (device, setup) = Device::wgpu_options()
        .device_kind(adapter.kind.clone())
        .init_with_setup()
        .map_err(|error| error.to_string())?;
    let info = setup.adapter.get_info();
    if info.device_type == DeviceType::Cpu && !adapter.software {
        return Err(format!("wgpu chose the software adapter {} instead", info.name));
    }
    let lost = Arc::new(Mutex::new(None));
    let report = Arc::clone(&lost);
    setup.device.set_device_lost_callback(move |reason, message| {
        *report.lock().expect("no holder panics") = Some(format!("{reason:?} {message}"));
    });
    let tensor =
        Tensor::<1>::empty([1], &device).try_into_primitive::<CubeBackend>().map_err(|error| format!("{error:?}"))?;
    let limits = setup.device.limits();
    Ok(Gpu {
        name: info.name,
        client: Box::leak(Box::new(tensor.client)),
        memory: 0,
        buffer_limit: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 30),
        traffic: Arc::default(),
        lost,
        #[cfg(test)]
        device: setup.device,
    })
}

impl Gpu {
    /// Opens the first adapter of `adapter`'s kind. A process has one, which stays open.
    pub fn open(adapter: &Adapter, memory: u64) -> Result<Self> {
        static OPEN: OnceLock<std::result::Result<Gpu, String>> = OnceLock::new();
        match OPEN.get_or_init(|| connect(adapter)) {
            Ok(gpu) => Ok(Self { memory, traffic: Arc::default(), ..gpu.clone() }),
            Err(cause) => Err(Error::Other(format!("the adapter {} cannot be opened: {cause}", adapter.name))),
        }
    }
}
