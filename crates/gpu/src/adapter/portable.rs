//! Keeping CubeCL to WGSL.
//!
//! CubeCL writes SPIR-V for any adapter that exposes its Vulkan handle, and has no switch for that. Its SPIR-V
//! reaches buffers by addresses that no driver checks, it crashes lavapipe 22.3, and only cooperative matrices need
//! it. So for all other work it is shown an opaque adapter, which describes the adapter and has nothing behind it.

use std::pin::Pin;

use wgpu::custom::{AdapterInterface, DispatchSurface, RequestDeviceFuture};

#[derive(Debug)]
struct OpaqueAdapter(wgpu::Adapter);

pub fn opaque(adapter: wgpu::Adapter) -> wgpu::Adapter {
    wgpu::Adapter::from_custom(OpaqueAdapter(adapter))
}

impl AdapterInterface for OpaqueAdapter {
    fn request_device(&self, _: &wgpu::DeviceDescriptor<'_>) -> Pin<Box<dyn RequestDeviceFuture>> {
        unreachable!("CubeCL is handed a device that is open already")
    }

    fn is_surface_supported(&self, _: &DispatchSurface) -> bool {
        false
    }

    fn features(&self) -> wgpu::Features {
        self.0.features()
    }

    fn limits(&self) -> wgpu::Limits {
        self.0.limits()
    }

    fn downlevel_capabilities(&self) -> wgpu::DownlevelCapabilities {
        self.0.get_downlevel_capabilities()
    }

    fn get_info(&self) -> wgpu::AdapterInfo {
        self.0.get_info()
    }

    fn get_texture_format_features(&self, format: wgpu::TextureFormat) -> wgpu::TextureFormatFeatures {
        self.0.get_texture_format_features(format)
    }

    fn get_presentation_timestamp(&self) -> wgpu::PresentationTimestamp {
        self.0.get_presentation_timestamp()
    }

    fn cooperative_matrix_properties(&self) -> Vec<wgpu::CooperativeMatrixProperties> {
        self.0.cooperative_matrix_properties()
    }
}
