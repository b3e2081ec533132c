//! Finding adapters.

use burn::cubecl::future::block_on;
use burn_wgpu::WgpuSetup;
use burn_wgpu::wgpu::{self, Backends, DeviceDescriptor, DeviceType, Instance, InstanceDescriptor, MemoryHints};
use serde::Serialize;

/// The most promising first.
const RANKS: [DeviceType; 5] =
    [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other, DeviceType::Cpu];

/// An adapter that wgpu can see.
#[derive(Clone, Debug, Serialize)]
pub struct Adapter {
    /// Its place in [`adapters`].
    pub index: usize,
    /// Its name.
    pub name: String,
    /// Its graphics API.
    pub backend: String,
    /// Whether the CPU emulates it.
    pub software: bool,
    #[serde(skip)]
    instance: Instance,
    /// Cards of one make differ in nothing else.
    #[serde(skip)]
    handle: wgpu::Adapter,
}

/// The adapters, the most promising first.
pub fn adapters() -> Vec<Adapter> {
    let backends = Backends::PRIMARY;
    let instance = Instance::new(InstanceDescriptor { backends, ..InstanceDescriptor::new_without_display_handle() });
    let mut found = block_on(instance.enumerate_adapters(backends));
    found.sort_by_key(|handle| RANKS.iter().position(|&rank| rank == handle.get_info().device_type));
    let adapter = |(index, handle): (usize, wgpu::Adapter)| {
        let info = handle.get_info();
        let (backend, software) = (info.backend.to_string(), info.device_type == DeviceType::Cpu);
        Adapter { index, name: info.name, backend, software, instance: instance.clone(), handle }
    };
    found.into_iter().enumerate().map(adapter).collect()
}

impl Adapter {
    /// A new device on this very adapter, with all its features and limits, as CubeCL expects.
    pub(crate) fn setup(&self) -> Result<WgpuSetup, wgpu::RequestDeviceError> {
        let Self { instance, handle, .. } = self.clone();
        let (device, queue) = block_on(handle.request_device(&DeviceDescriptor {
            required_features: handle.features().difference(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS),
            required_limits: handle.limits(),
            memory_hints: MemoryHints::MemoryUsage,
            // SAFETY: these are the features that CubeCL asks for when it opens a device, and only it writes shaders.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..DeviceDescriptor::default()
        }))?;
        Ok(WgpuSetup { backend: handle.get_info().backend, instance, adapter: handle, device, queue })
    }
}
