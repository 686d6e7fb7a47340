//! Asks a device for its cooperative-matrix shapes, which vulkano has no wrapper for.
#![allow(unsafe_code)]

use std::ptr;

use ash::vk::{ComponentTypeKHR, CooperativeMatrixPropertiesKHR, ScopeKHR};
use tilewise_core::Mnk;
use vulkano::VulkanObject;
use vulkano::device::physical::PhysicalDevice;

/// The largest `f16` multiplication with `f32` sums that the packed kernels can use.
pub(super) fn best(physical: &PhysicalDevice) -> Option<Mnk> {
    if !physical.supported_extensions().khr_cooperative_matrix {
        return None;
    }
    let extension = &physical.instance().fns().khr_cooperative_matrix;
    let query = extension.get_physical_device_cooperative_matrix_properties_khr;
    let mut count = 0;
    // SAFETY: The device has the extension, and a null array asks only for the count.
    unsafe { query(physical.handle(), &mut count, ptr::null_mut()) }
        .result()
        .ok()?;
    let mut shapes = vec![CooperativeMatrixPropertiesKHR::default(); count as usize];
    // SAFETY: The array holds `count` initialised structures.
    unsafe { query(physical.handle(), &mut count, shapes.as_mut_ptr()) }
        .result()
        .ok()?;

    shapes
        .iter()
        .filter(|shape| {
            shape.scope == ScopeKHR::SUBGROUP
                && [shape.a_type, shape.b_type] == [ComponentTypeKHR::FLOAT16; 2]
                && [shape.c_type, shape.result_type] == [ComponentTypeKHR::FLOAT32; 2]
        })
        .map(|shape| [shape.m_size, shape.n_size, shape.k_size].map(|size| size as usize))
        .filter(|sizes| sizes.iter().all(|size| [8, 16].contains(size)))
        .max_by_key(|sizes| sizes.iter().product::<usize>())
        .map(|[m, n, k]| Mnk::new(m, n, k))
}
