//! Asks a device for its cooperative-matrix shapes, which vulkano has no wrapper for.
#![allow(unsafe_code)]

use std::ptr;

use ash::vk::{ComponentTypeKHR, CooperativeMatrixPropertiesKHR, FALSE, ScopeKHR};
use tilewise_core::Mnk;
use vulkano::VulkanObject;
use vulkano::device::physical::PhysicalDevice;

use super::bfloat16;

/// For each type of factors, the largest multiplication with 32-bit sums that the kernels can use.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MatrixShapes {
    pub(super) f16: Option<Mnk>,
    pub(super) bf16: Option<Mnk>,
    pub(super) i8: Option<Mnk>,
}

impl MatrixShapes {
    pub(super) fn of(physical: &PhysicalDevice) -> Self {
        let listed = list(physical).unwrap_or_default();
        let best = |factors, sums, deepest| {
            let is_usable = |&[m, n, k]: &[u32; 3]| {
                [m, n].iter().all(|side| [8, 16].contains(side)) && [8, 16, deepest].contains(&k)
            };
            listed
                .iter()
                .filter(|shape| {
                    shape.scope == ScopeKHR::SUBGROUP
                        && [shape.a_type, shape.b_type] == [factors; 2]
                        && [shape.c_type, shape.result_type] == [sums; 2]
                        && shape.saturating_accumulation == FALSE
                })
                .map(|shape| [shape.m_size, shape.n_size, shape.k_size])
                .filter(is_usable)
                .max_by_key(|sizes| sizes.iter().product::<u32>())
                .map(|[m, n, k]| Mnk::new(m as usize, n as usize, k as usize))
        };
        Self {
            f16: best(ComponentTypeKHR::FLOAT16, ComponentTypeKHR::FLOAT32, 16),
            bf16: best(bfloat16::COMPONENT_TYPE, ComponentTypeKHR::FLOAT32, 16),
            i8: best(ComponentTypeKHR::SINT8, ComponentTypeKHR::SINT32, 32),
        }
    }
}

fn list(physical: &PhysicalDevice) -> Option<Vec<CooperativeMatrixPropertiesKHR<'static>>> {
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
    Some(shapes)
}
