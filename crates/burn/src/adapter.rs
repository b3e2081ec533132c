//! Finding adapters, and opening devices on them.

mod portable;

use burn::cubecl::future::block_on;
use burn::cubecl::wgpu::vulkan::try_request_vulkan_device;
use burn_wgpu::WgpuSetup;
use serde::Serialize;
use wgpu::{Backend, Backends, DeviceDescriptor, DeviceType, Instance, InstanceDescriptor, MemoryHints};

/// The most promising first.
const RANKS: [DeviceType; 5] =
    [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other, DeviceType::Cpu];

/// What CubeCL writes a device's kernels in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Wgsl,
    Spirv,
}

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
    /// The language in which it has cooperative matrices, if it has any, and otherwise WGSL.
    pub(crate) fn language_for_matrices(&self) -> Language {
        let has_matrices = self.handle.features().contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        if has_matrices && self.handle.get_info().backend == Backend::Vulkan { Language::Spirv } else { Language::Wgsl }
    }

    /// A new device on this very adapter, with all its features and limits, as CubeCL expects. It is one for WGSL if
    /// the adapter lacks something that CubeCL's SPIR-V needs.
    pub(crate) fn setup(&self, language: Language) -> Result<WgpuSetup, Box<dyn std::error::Error>> {
        let (Self { instance, handle, .. }, backend) = (self.clone(), self.handle.get_info().backend);
        if language == Language::Spirv
            && let Some((device, queue)) = block_on(try_request_vulkan_device(&handle))?
        {
            return Ok(WgpuSetup { backend, instance, adapter: handle, device, queue });
        }
        let (device, queue) = block_on(handle.request_device(&DeviceDescriptor {
            required_features: handle.features().difference(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS),
            required_limits: handle.limits(),
            memory_hints: MemoryHints::MemoryUsage,
            // SAFETY: these are the features that CubeCL asks for when it opens a device, and only it writes shaders.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..DeviceDescriptor::default()
        }))?;
        let adapter = if backend == Backend::Vulkan { portable::stand_in(handle) } else { handle };
        Ok(WgpuSetup { backend, instance, adapter, device, queue })
    }
}
