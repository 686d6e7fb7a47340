//! `VK_KHR_shader_bfloat16`, which lets matrix cores multiply `bf16` as it is. It is newer than ash and
//! vulkano, so a device that has it is created here and then handed to vulkano.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use ash::vk;
use vulkano::device::physical::PhysicalDevice;
use vulkano::device::{Device, DeviceCreateInfo, Queue};
use vulkano::{Version, VulkanObject};

use crate::Result;
use crate::error::DriverResult;

const EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
/// The first value that the extension adds to any enumeration.
const FIRST_VALUE: i32 = 1_000_141_000;
pub(super) const COMPONENT_TYPE: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(FIRST_VALUE);

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[repr(C)]
struct Features {
    structure_type: vk::StructureType,
    next: *mut c_void,
    has_type: vk::Bool32,
    has_dot_product: vk::Bool32,
    has_matrices: vk::Bool32,
}

// SAFETY: It starts as every Vulkan structure does, and the extension lets it extend both of these.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}
// SAFETY: As above.
unsafe impl vk::ExtendsDeviceCreateInfo for Features {}

impl Features {
    const WANTED: Self = Self {
        structure_type: vk::StructureType::from_raw(FIRST_VALUE),
        next: ptr::null_mut(),
        has_type: vk::TRUE,
        has_dot_product: vk::FALSE,
        has_matrices: vk::TRUE,
    };
}

/// Whether the device has cooperative matrices of `bf16`, and can be opened by [`open`].
pub(super) fn is_offered(physical: &PhysicalDevice) -> bool {
    let mut extensions = physical.extension_properties().iter();
    if physical.api_version() < Version::V1_3
        || !physical.supported_features().cooperative_matrix
        || physical.supported_extensions().khr_portability_subset
        || !extensions.any(|found| found.extension_name.as_bytes() == EXTENSION.to_bytes())
    {
        return false;
    }
    let mut features = Features::WANTED;
    let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
    let query = physical.instance().fns().v1_1.get_physical_device_features2;
    // SAFETY: The device has the extension, so the driver knows both structures.
    unsafe { query(physical.handle(), &mut all) };
    features.has_type & features.has_matrices == vk::TRUE
}

/// Creates the device that `create_info` describes, with `bf16` too, and returns its first queue.
pub(super) fn open(
    physical: &Arc<PhysicalDevice>,
    create_info: DeviceCreateInfo,
) -> Result<Option<Arc<Queue>>> {
    let wanted = &create_info.enabled_features;
    let features = vk::PhysicalDeviceFeatures::default().shader_float64(wanted.shader_float64);
    let mut of_1_2 = vk::PhysicalDeviceVulkan12Features::default()
        .buffer_device_address(wanted.buffer_device_address)
        .shader_float16(wanted.shader_float16)
        .shader_int8(wanted.shader_int8)
        .vulkan_memory_model(wanted.vulkan_memory_model)
        .vulkan_memory_model_device_scope(wanted.vulkan_memory_model_device_scope);
    let mut of_1_3 = vk::PhysicalDeviceVulkan13Features::default()
        .compute_full_subgroups(wanted.compute_full_subgroups)
        .shader_integer_dot_product(wanted.shader_integer_dot_product)
        .subgroup_size_control(wanted.subgroup_size_control);
    let mut matrices =
        vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
    let mut bf16 = Features::WANTED;
    let queues = [vk::DeviceQueueCreateInfo::default()
        .queue_family_index(create_info.queue_create_infos[0].queue_family_index)
        .queue_priorities(&create_info.queue_create_infos[0].queues)];
    let extensions = [vk::KHR_COOPERATIVE_MATRIX_NAME, EXTENSION].map(CStr::as_ptr);
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&extensions)
        .enabled_features(&features)
        .push_next(&mut of_1_2)
        .push_next(&mut of_1_3)
        .push_next(&mut matrices)
        .push_next(&mut bf16);

    let (create, mut handle) = (
        physical.instance().fns().v1_0.create_device,
        vk::Device::null(),
    );
    // SAFETY: The device has Vulkan 1.3, both extensions, and every feature that is asked for.
    unsafe { create(physical.handle(), &info, ptr::null(), &mut handle) }
        .result()
        .or_driver_error()?;
    // SAFETY: The handle is new, and has all that `create_info` tells vulkano of.
    let (_, mut queues) = unsafe { Device::from_handle(physical.clone(), handle, create_info) };
    Ok(queues.next())
}
