//! What Vulkan knows and can do, and wgpu does not pass on.

use ash::vk;
use wgpu::BufferUses;
use wgpu::hal::api::Vulkan;
use wgpu::hal::{Device, MemoryFlags};

/// Its UUID in hexadecimal, which for an NVIDIA card is the one that CUDA knows it by.
pub fn uuid(adapter: &wgpu::Adapter) -> Option<String> {
    // SAFETY: the handle is only asked for properties, and never destroyed.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    let mut identity = vk::PhysicalDeviceIDProperties::default();
    let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut identity);
    has_queries(&hal).then_some(())?;
    // SAFETY: the physical device is this instance's, and both have Vulkan 1.1.
    unsafe {
        hal.shared_instance().raw_instance().get_physical_device_properties2(hal.raw_physical_device(), &mut properties)
    };
    Some(hex::encode(identity.device_uuid))
}

/// The bytes of its largest heap that are free for this process, or all of them if the driver does not count.
pub fn free_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the handle is only asked for properties, and never destroyed.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    has_queries(&hal).then_some(())?;
    let counts = hal.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME);
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default();
    if counts {
        properties = properties.push_next(&mut budget);
    }
    let instance = hal.shared_instance().raw_instance();
    // SAFETY: the physical device is this instance's, both have Vulkan 1.1, and it supports what is chained.
    unsafe { instance.get_physical_device_memory_properties2(hal.raw_physical_device(), &mut properties) };
    let memory = properties.memory_properties;
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (index, heap) = local.max_by_key(|(_, heap)| heap.size)?;
    Some(if counts { budget.heap_budget[index].saturating_sub(budget.heap_usage[index]) } else { heap.size })
}

/// A buffer for uploads in the host's own memory, if this is a Vulkan device that grants it.
///
/// wgpu would put it in the card's host-visible memory, which the host writes slowly and of which there may be only
/// 256 MiB. Only a buffer that is mapped for reading gets the host's, so the allocator is told that this is one.
pub fn host_buffer(device: &wgpu::Device, descriptor: &wgpu::BufferDescriptor) -> Option<wgpu::Buffer> {
    let &wgpu::BufferDescriptor { label, size, .. } = descriptor;
    let usage = BufferUses::MAP_READ | BufferUses::COPY_SRC;
    let for_allocator = wgpu::hal::BufferDescriptor { label, size, usage, memory_flags: MemoryFlags::empty() };
    // SAFETY: the buffer is this device's, and to Vulkan it is what `descriptor` says: mappable, and a source of copies.
    // Only bytes that the host has written are copied from it.
    unsafe {
        let buffer = device.as_hal::<Vulkan>()?.create_buffer(&for_allocator).ok()?;
        Some(device.create_buffer_from_hal::<Vulkan>(buffer, descriptor))
    }
}

fn has_queries(hal: &wgpu::hal::vulkan::Adapter) -> bool {
    let device = hal.physical_device_capabilities().properties().api_version;
    device.min(hal.shared_instance().instance_api_version()) >= vk::API_VERSION_1_1
}
