//! Working on the caller's own vulkano objects.
#![allow(unsafe_code)]

use std::sync::Arc;

use tilewise_vulkan::vulkano::buffer::{Buffer, BufferCreateInfo, BufferUsage};
use tilewise_vulkan::vulkano::device::{self, DeviceCreateInfo, DeviceFeatures, QueueCreateInfo};
use tilewise_vulkan::vulkano::memory::allocator::{
    AllocationCreateInfo, MemoryTypeFilter, StandardMemoryAllocator,
};
use tilewise_vulkan::{
    Device, DeviceBuffer, DeviceEpilogue, Error, GemmOptions, TensorViewExpand, TensorViewExpandMut,
};

use crate::support::device;

#[test]
fn the_callers_queue_and_buffers_are_used_in_place() {
    let Some(queue) = device().map(Device::queue) else {
        return;
    };
    let own_queue = |buffer_device_address| {
        let create_info = DeviceCreateInfo {
            queue_create_infos: vec![QueueCreateInfo {
                queue_family_index: queue.queue_family_index(),
                ..Default::default()
            }],
            enabled_features: DeviceFeatures {
                buffer_device_address,
                ..DeviceFeatures::empty()
            },
            ..Default::default()
        };
        let physical = queue.device().physical_device().clone();
        let (device, mut queues) = device::Device::new(physical, create_info).unwrap();
        // Destroying it while other tests run could deadlock NVIDIA's driver.
        std::mem::forget(device);
        queues.next().unwrap()
    };
    assert!(matches!(
        Device::adopt(own_queue(false)),
        Err(Error::Adoption { .. })
    ));

    let queue = own_queue(true);
    let allocator = Arc::new(StandardMemoryAllocator::new_default(queue.device().clone()));
    let own_buffer = |usage, values: [f32; 6]| {
        let memory_type_filter = MemoryTypeFilter::HOST_RANDOM_ACCESS;
        let allocation = AllocationCreateInfo {
            memory_type_filter,
            ..Default::default()
        };
        Buffer::from_iter(
            allocator.clone(),
            BufferCreateInfo {
                usage,
                ..Default::default()
            },
            allocation,
            values,
        )
        .unwrap()
    };
    let usage =
        BufferUsage::SHADER_DEVICE_ADDRESS | BufferUsage::TRANSFER_SRC | BufferUsage::TRANSFER_DST;
    let (input, output) = (
        own_buffer(usage, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        own_buffer(usage, [9.0; 6]),
    );

    let device = Device::adopt(queue).unwrap();
    assert!(!device.limits().f64 && !device.limits().shuffles);
    // SAFETY: The buffers are apart, and are left alone until the wait.
    let adopt = |buffer| unsafe { DeviceBuffer::<f32>::adopt(&device, buffer) };
    assert!(adopt(own_buffer(BufferUsage::STORAGE_BUFFER, [0.0; 6]).into_bytes()).is_err());
    let (a, mut c) = (
        adopt(input.into_bytes()).unwrap(),
        adopt(output.clone().slice(1..5).into_bytes()).unwrap(),
    );
    let (a, result) = (
        TensorViewExpand::new(&a, [2, 3]).unwrap(),
        TensorViewExpandMut::new(&mut c, [2, 2]).unwrap(),
    );
    device
        .gemm(
            result,
            a,
            a.transposed(),
            &DeviceEpilogue::new(),
            GemmOptions::new(),
        )
        .unwrap();
    device.wait().unwrap();
    assert_eq!(*output.read().unwrap(), [9.0, 14.0, 32.0, 32.0, 77.0, 9.0]);
    assert_eq!(device.statistics().reserved_bytes, 0);
}
