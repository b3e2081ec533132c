//! Finding adapters, and opening devices on them.

mod nvidia;
mod portable;
mod visible;
pub(crate) mod vulkan;

use std::path::Path;

use burn::cubecl::future::block_on;
use burn::cubecl::wgpu::vulkan::try_request_vulkan_device;
use burn_wgpu::WgpuSetup;
use mixtrain_support::{Error, Result};
use serde::Serialize;
use wgpu::{Backend, Backends, DeviceDescriptor, DeviceType, Dx12Compiler, Instance, InstanceDescriptor, MemoryHints};

use self::visible::{AMD, NVIDIA};

/// The types of adapter, in order of preference.
const RANKS: [DeviceType; 5] =
    [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other, DeviceType::Cpu];

/// The shader language that CubeCL compiles a device's kernels to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Runs on any adapter.
    Wgsl,
    /// Has cooperative matrices, on Vulkan alone.
    Spirv,
}

/// An adapter that wgpu can see.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Adapter {
    /// Its place in [`adapters`].
    pub index: usize,
    pub name: String,
    /// Its graphics API.
    pub backend: String,
    /// Whether the CPU emulates it.
    pub software: bool,
    /// Its place on the PCI bus, if it has one.
    pub pci_address: Option<String>,
    /// The bytes of its memory that were free when it was found, if Vulkan or Metal drives it.
    pub free_memory: Option<u64>,
    #[serde(skip)]
    instance: Instance,
    /// Cards of the same model can be told apart by this handle alone.
    #[serde(skip)]
    handle: wgpu::Adapter,
}

/// The bytes of an adapter's memory that this process may still take.
fn free_bytes(handle: &wgpu::Adapter) -> Option<u64> {
    #[cfg(target_vendor = "apple")]
    // SAFETY: the handle is only asked for properties, and never destroyed.
    if let Some(metal) = unsafe { handle.as_hal::<wgpu::hal::api::Metal>() } {
        use objc2_metal::MTLDevice;
        let device = metal.raw_device();
        return Some(device.recommendedMaxWorkingSetSize().saturating_sub(device.currentAllocatedSize() as u64));
    }
    vulkan::free_bytes(handle)
}

/// The adapters that this process may use, the most promising first, and why a card is missing, if one is.
pub fn find() -> (Vec<Adapter>, Option<String>) {
    let backends = Backends::PRIMARY;
    let mut descriptor = InstanceDescriptor { backends, ..InstanceDescriptor::new_without_display_handle() };
    // FXC, which wgpu would fall back on, may refuse a barrier in a loop. Without DXC there is then no DirectX adapter.
    descriptor.backend_options.dx12.shader_compiler = Dx12Compiler::default_dynamic_dxc();
    let instance = Instance::new(descriptor);
    let mut handles = block_on(instance.enumerate_adapters(backends));
    let mismatch = [AMD, NVIDIA].map(|vendor| vendor.restrict(&mut handles)).into_iter().find_map(Result::err);
    let obstacle = mismatch.or_else(|| {
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let is_missing = !handles.iter().any(|handle| NVIDIA.made(handle));
        is_missing.then(|| nvidia::obstacle(visible.as_deref(), || nvidia::is_present(Path::new("/dev")))).flatten()
    });
    handles.sort_by_key(|handle| RANKS.iter().position(|&rank| rank == handle.get_info().device_type));
    let adapter = |(index, handle): (usize, wgpu::Adapter)| {
        let info = handle.get_info();
        Adapter {
            index,
            name: info.name,
            backend: info.backend.to_string(),
            software: info.device_type == DeviceType::Cpu,
            pci_address: Some(info.device_pci_bus_id).filter(|address| !address.is_empty()),
            free_memory: free_bytes(&handle),
            instance: instance.clone(),
            handle,
        }
    };
    (handles.into_iter().enumerate().map(adapter).collect(), obstacle)
}

/// The adapters, the most promising first.
pub fn adapters() -> Vec<Adapter> {
    find().0
}

impl Adapter {
    /// The bytes of its memory that are free now.
    pub(crate) fn free_bytes(&self) -> Option<u64> {
        free_bytes(&self.handle)
    }

    /// Whether its memory is the host's.
    pub(crate) fn shares_memory(&self) -> bool {
        matches!(self.handle.get_info().device_type, DeviceType::IntegratedGpu | DeviceType::Cpu)
    }

    /// Whether it has cooperative matrices that SPIR-V can reach.
    pub(crate) fn has_matrices(&self) -> bool {
        let has_feature = self.handle.features().contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        has_feature && self.handle.get_info().backend == Backend::Vulkan
    }

    /// A new device on this very adapter, with all its features and limits, as CubeCL expects. The device uses WGSL if
    /// the adapter lacks a feature that CubeCL's SPIR-V needs.
    pub(crate) fn setup(&self, language: Language) -> Result<WgpuSetup, Box<dyn std::error::Error>> {
        let Self { instance, handle, .. } = self.clone();
        let backend = handle.get_info().backend;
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
        let adapter = if backend == Backend::Vulkan { portable::opaque(handle) } else { handle };
        Ok(WgpuSetup { backend, instance, adapter, device, queue })
    }

    /// A device for a user's own burn code, which reports its faults as burn does.
    pub fn open_for_burn(&self) -> Result<burn::tensor::Device> {
        let refusal = |cause: String| Error::Device(format!("the adapter {} cannot be opened: {cause}", self.name));
        let setup = self.setup(Language::Wgsl).map_err(|error| refusal(error.to_string()))?;
        burn::tensor::Device::wgpu_options().setup(setup).init().map_err(|error| refusal(error.to_string()))
    }
}
