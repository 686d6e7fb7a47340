//! What a physical device is and can do.

use std::fmt;
use std::sync::Arc;

use tilewise_core::Mnk;
use vulkano::Version;
use vulkano::device::DeviceFeatures;
use vulkano::device::physical::{PhysicalDevice, PhysicalDeviceType, SubgroupFeatures};
use vulkano::memory::MemoryPropertyFlags;
use vulkano::shader::ShaderStages;

use super::{Limits, matrix_shapes};
use crate::runtime::{MAPPED, UNIFIED};

/// A kind of device. The kinds are ordered from the one that is likely fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceClass {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the CPU's memory.
    Integrated,
    /// A virtual GPU, or one that does not say.
    Other,
    /// A driver that runs on the CPU, such as lavapipe.
    Software,
}

impl fmt::Display for DeviceClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Other => "other",
            Self::Software => "software",
        })
    }
}

/// A description of a device. [`devices`](crate::devices) lists them.
#[derive(Clone)]
pub struct DeviceInfo {
    pub(super) physical: Arc<PhysicalDevice>,
    pub(super) limits: Limits,
    matrix_shape: Option<Mnk>,
}

impl DeviceInfo {
    /// Describes `physical` as it is with `features` enabled.
    pub(super) fn new(physical: Arc<PhysicalDevice>, features: &DeviceFeatures) -> Self {
        let properties = physical.properties();
        let memory = physical.memory_properties();
        let with = |flags| {
            let mut types = memory.memory_types.iter();
            types
                .find(|kind| kind.property_flags.contains(flags))
                .map(|kind| kind.heap_index)
        };
        let heap = with(MemoryPropertyFlags::DEVICE_LOCAL).unwrap_or(0);
        let heap_size = memory.memory_heaps[heap as usize].size;

        let shuffles = features.compute_full_subgroups
            && properties
                .subgroup_supported_stages
                .is_some_and(|stages| stages.contains(ShaderStages::COMPUTE))
            && properties
                .subgroup_supported_operations
                .is_some_and(|operations| operations.contains(SubgroupFeatures::SHUFFLE));
        let multiplies = features.cooperative_matrix
            && features.shader_float16
            && features.vulkan_memory_model
            && features.vulkan_memory_model_device_scope
            && features.compute_full_subgroups
            && properties
                .cooperative_matrix_supported_stages
                .is_some_and(|stages| stages.contains(ShaderStages::COMPUTE));
        let matrix_shape = multiplies.then(|| matrix_shapes::best(&physical)).flatten();

        let invocations = properties.max_compute_work_group_invocations;
        let limits = Limits {
            workgroups: properties.max_compute_work_group_count[0] as usize,
            // About 50 ms on a discrete GPU, and a tenth of a second at 40 GFLOP/s.
            submission: match properties.device_type {
                PhysicalDeviceType::DiscreteGpu => (compute_units(&physical) as u64) << 33,
                _ => 1 << 31,
            },
            invocations: invocations.min(properties.max_compute_work_group_size[0]) as usize,
            shared_memory: properties.max_compute_shared_memory_size as usize,
            // Beyond the second of these an allocation only may fail, and on NVIDIA's cards it works.
            allocation: (properties
                .max_buffer_size
                .or(properties.max_memory_allocation_size))
            .map_or(heap_size, |size| size.min(heap_size)),
            memory: heap_size,
            f64: features.shader_float64,
            matrix_cores: matrix_shape.is_some(),
            shuffles,
            // A discrete card may let the host map its memory, but only across the bus.
            unified_memory: properties.device_type != PhysicalDeviceType::DiscreteGpu
                && with(UNIFIED) == Some(heap),
            cached_memory: with(MAPPED | MemoryPropertyFlags::HOST_CACHED).is_some(),
        };
        Self {
            physical,
            limits,
            matrix_shape,
        }
    }

    /// The name that the driver gives the device.
    pub fn name(&self) -> &str {
        &self.physical.properties().device_name
    }

    /// The kind of device.
    pub fn class(&self) -> DeviceClass {
        match self.physical.properties().device_type {
            PhysicalDeviceType::DiscreteGpu => DeviceClass::Discrete,
            PhysicalDeviceType::IntegratedGpu => DeviceClass::Integrated,
            PhysicalDeviceType::Cpu => DeviceClass::Software,
            _ => DeviceClass::Other,
        }
    }

    /// The driver's name and version.
    pub fn driver(&self) -> String {
        let properties = self.physical.properties();
        let parts = [&properties.driver_name, &properties.driver_info];
        parts
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The major and minor version of Vulkan.
    pub fn api_version(&self) -> (u32, u32) {
        let Version { major, minor, .. } = self.physical.api_version();
        (major, minor)
    }

    /// What kernels are chosen within.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The invocations in a subgroup.
    pub fn subgroup_size(&self) -> usize {
        self.physical.properties().subgroup_size.unwrap_or(1) as usize
    }

    /// The size of one multiplication on the matrix cores, if there are any.
    pub fn matrix_shape(&self) -> Option<Mnk> {
        self.matrix_shape.filter(|_| self.limits.matrix_cores)
    }

    pub(crate) fn compute_units(&self) -> usize {
        compute_units(&self.physical)
    }

    pub(crate) fn is_nvidia(&self) -> bool {
        self.physical.properties().vendor_id == 0x10de
    }
}

/// The multiprocessors or compute units. Only NVIDIA and AMD say; the rest is a guess by class.
fn compute_units(physical: &PhysicalDevice) -> usize {
    let properties = physical.properties();
    let reported = properties
        .shader_sm_count
        .or(properties.active_compute_unit_count);
    match (reported, properties.device_type) {
        (Some(count @ 1..), _) => count as usize,
        (_, PhysicalDeviceType::DiscreteGpu) => 32,
        _ => 8,
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name(), self.class(), self.driver())
    }
}

impl fmt::Debug for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceInfo")
            .field("name", &self.name())
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
