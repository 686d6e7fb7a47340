//! What a driver says about a device, and all that is decided from it.

mod quirks;

use vulkano::Version;
use vulkano::device::physical::{
    DriverId, PhysicalDevice, ShaderFloatControlsIndependence, SubgroupFeatures,
};
use vulkano::device::{DeviceFeatures, DeviceProperties, QueueFlags};
use vulkano::memory::MemoryPropertyFlags;
use vulkano::shader::ShaderStages;

use self::quirks::Quirks;
use super::Limits;
use super::matrix_shapes::MatrixShapes;
use crate::runtime::{MAPPED, UNIFIED};
use crate::shader::FloatControls;

/// Version 1.3.0, as MoltenVK numbers it: 10,000 · major + 100 · minor + patch.
const OLDEST_MOLTEN_VK: u32 = 10_300;

/// A driver's account of one device.
pub(super) struct Report<'a> {
    api_version: Version,
    properties: &'a DeviceProperties,
    /// Those that are enabled, or will be.
    features: DeviceFeatures,
    has_compute_queue: bool,
    /// `None` if the device has no heap.
    memory: Option<Memory>,
    matrix_shapes: MatrixShapes,
}

#[derive(Clone, Copy)]
struct Memory {
    /// The size of the device's own heap.
    bytes: u64,
    /// Whether the host can map that heap.
    is_mapped: bool,
    /// Whether the host's cache covers some of the memory that it can map.
    is_cached: bool,
}

/// What kernels may rely on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    pub(crate) limits: Limits,
    pub(super) matrix_shapes: MatrixShapes,
    pub(super) double_cost: usize,
    pub(super) compute_units: usize,
    pub(super) sum_registers: usize,
    pub(super) rate: Option<f64>,
    pub(super) is_nvidia: bool,
    pub(crate) subgroup_size: usize,
    /// Whether a pipeline has to ask for that size to be sure of it.
    pub(crate) requests_subgroup_size: bool,
    pub(crate) float_controls: FloatControls,
}

/// Why a device cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it lacks Vulkan 1.2 with buffer device addresses")]
    TooOld,
    #[error("it has no queue that runs compute shaders")]
    NoComputeQueue,
    #[error("it has no memory")]
    NoMemory,
    #[error(
        "MoltenVK {}.{}.{} gives wrong products, because it ignores the specialisation constants \
         that size arrays; 1.3.0 or later is needed",
        .0 / 10_000, .0 / 100 % 100, .0 % 100
    )]
    OldMoltenVk(u32),
}

pub(super) fn compute_family(physical: &PhysicalDevice) -> Option<u32> {
    let mut families = physical.queue_family_properties().iter();
    let index = families.position(|family| family.queue_flags.contains(QueueFlags::COMPUTE))?;
    Some(index as u32)
}

impl Memory {
    fn of(physical: &PhysicalDevice) -> Option<Self> {
        let memory = physical.memory_properties();
        let heap_with = |flags| {
            let mut types = memory.memory_types.iter();
            let kind = types.find(|kind| kind.property_flags.contains(flags))?;
            Some(kind.heap_index as usize)
        };
        let heap = heap_with(MemoryPropertyFlags::DEVICE_LOCAL).unwrap_or(0);
        Some(Self {
            bytes: memory.memory_heaps.get(heap)?.size,
            is_mapped: heap_with(UNIFIED) == Some(heap),
            is_cached: heap_with(MAPPED | MemoryPropertyFlags::HOST_CACHED).is_some(),
        })
    }
}

fn includes_compute(stages: Option<ShaderStages>) -> bool {
    stages.is_some_and(|stages| stages.contains(ShaderStages::COMPUTE))
}

impl<'a> Report<'a> {
    /// Asks the driver about `physical`, as it is with `features` enabled, and `bf16` if it `has_bf16`.
    pub(super) fn of(
        physical: &'a PhysicalDevice,
        features: &DeviceFeatures,
        has_bf16: bool,
    ) -> Self {
        let listed = match features.cooperative_matrix {
            true => MatrixShapes::of(physical),
            false => MatrixShapes::default(),
        };
        Self {
            api_version: physical.api_version(),
            properties: physical.properties(),
            features: *features,
            has_compute_queue: compute_family(physical).is_some(),
            memory: Memory::of(physical),
            matrix_shapes: MatrixShapes {
                bf16: listed.bf16.filter(|_| has_bf16),
                i8: listed.i8.filter(|_| features.shader_int8),
                ..listed
            },
        }
    }

    /// What kernels may rely on, or why none can run. It depends on the report alone.
    pub(super) fn assess(&self) -> Result<Capabilities, Refusal> {
        let (properties, features) = (self.properties, &self.features);
        let is_molten_vk = properties.driver_id == Some(DriverId::MoltenVK);
        if is_molten_vk && properties.driver_version < OLDEST_MOLTEN_VK {
            return Err(Refusal::OldMoltenVk(properties.driver_version));
        } else if self.api_version < Version::V1_2 || !features.buffer_device_address {
            return Err(Refusal::TooOld);
        } else if !self.has_compute_queue {
            return Err(Refusal::NoComputeQueue);
        }
        let memory = self.memory.ok_or(Refusal::NoMemory)?;

        let invocations = (properties.max_compute_work_group_invocations)
            .min(properties.max_compute_work_group_size[0]);
        let quirks = Quirks::of(properties);
        let (only_size, wanted_size) = (self.only_subgroup_size(), quirks.wanted_subgroup_size());
        let requested_size = (wanted_size.or(properties.subgroup_size))
            .filter(|&size| self.can_request_subgroups_of(size, invocations));
        let guaranteed_size = only_size.or(requested_size);
        let float_controls = self.float_controls();
        // lavapipe offers no control of subnormals, but the tests show that it keeps those of `f16`.
        let keeps_subnormals = !float_controls.subnormal_widths.is_empty()
            || properties.driver_id == Some(DriverId::MesaLLVMpipe);
        let matrix_cores = self.matrix_shapes.f16.is_some()
            && quirks.trusts_matrices()
            && self.has_matrix_features()
            && guaranteed_size.is_some()
            && keeps_subnormals;

        let limits = Limits {
            workgroups: properties.max_compute_work_group_count[0] as usize,
            submission: quirks.submission(),
            invocations: invocations as usize,
            shared_memory: properties.max_compute_shared_memory_size as usize,
            // Beyond the second of these an allocation only may fail, and on NVIDIA's cards it works.
            allocation: (properties.max_buffer_size)
                .or(properties.max_memory_allocation_size)
                .map_or(memory.bytes, |size| size.min(memory.bytes)),
            memory: memory.bytes,
            pipelines: usize::MAX,
            f64: features.shader_float64,
            matrix_cores,
            bf16_cores: matrix_cores && self.matrix_shapes.bf16.is_some(),
            dot_products: features.shader_integer_dot_product,
            shuffles: self.has_shuffles()
                && (wanted_size.is_none() || wanted_size == guaranteed_size),
            // A discrete card may let the host map its memory, but only across the bus.
            unified_memory: !quirks.is_discrete() && memory.is_mapped,
            cached_memory: memory.is_cached,
        };
        Ok(Capabilities {
            limits,
            matrix_shapes: self.matrix_shapes,
            double_cost: quirks.double_cost(),
            compute_units: quirks.compute_units(),
            sum_registers: quirks.sum_registers(),
            rate: quirks.rate(),
            is_nvidia: quirks.is_nvidia(),
            subgroup_size: guaranteed_size.or(properties.subgroup_size).unwrap_or(1) as usize,
            requests_subgroup_size: only_size.is_none() && requested_size.is_some(),
            float_controls,
        })
    }

    /// The size of every subgroup, if the device has just one. Otherwise the size that it reports
    /// is no promise: MoltenVK reports its largest, and Metal may run fewer lanes.
    fn only_subgroup_size(&self) -> Option<u32> {
        let smallest = self.properties.min_subgroup_size;
        smallest.filter(|_| smallest == self.properties.max_subgroup_size)
    }

    /// Whether a pipeline can ask for that `size` in any workgroup of up to `invocations`.
    fn can_request_subgroups_of(&self, size: u32, invocations: u32) -> bool {
        let properties = self.properties;
        self.features.subgroup_size_control
            && includes_compute(properties.required_subgroup_size_stages)
            && properties
                .min_subgroup_size
                .is_some_and(|least| size >= least)
            && properties
                .max_subgroup_size
                .is_some_and(|most| size <= most)
            && (properties.max_compute_workgroup_subgroups)
                .is_some_and(|count| size.saturating_mul(count) >= invocations)
    }

    /// The kernel that shuffles finds out for itself how wide its subgroups are.
    fn has_shuffles(&self) -> bool {
        self.features.compute_full_subgroups
            && includes_compute(self.properties.subgroup_supported_stages)
            && (self.properties.subgroup_supported_operations)
                .is_some_and(|operations| operations.contains(SubgroupFeatures::SHUFFLE))
    }

    fn has_matrix_features(&self) -> bool {
        let features = &self.features;
        features.shader_float16
            && features.vulkan_memory_model
            && features.vulkan_memory_model_device_scope
            && features.compute_full_subgroups
            && includes_compute(self.properties.cooperative_matrix_supported_stages)
    }

    fn float_controls(&self) -> FloatControls {
        let properties = self.properties;
        let offered = |offers: [Option<bool>; 3]| offers.map(|offer| offer == Some(true));
        let [half, single, double] = offered([
            properties.shader_denorm_preserve_float16,
            properties.shader_denorm_preserve_float32,
            properties.shader_denorm_preserve_float64,
        ]);
        // Some devices can keep the subnormals of `f16` only together with those of other widths.
        let subnormal_widths: &[u32] = match properties.denorm_behavior_independence {
            Some(ShaderFloatControlsIndependence::All) if half => &[16],
            Some(ShaderFloatControlsIndependence::Float32Only) if half && double => &[16, 64],
            _ if half && single && double => &[16, 32, 64],
            _ => &[],
        };
        FloatControls {
            keeps_non_finite: offered([
                properties.shader_signed_zero_inf_nan_preserve_float16,
                properties.shader_signed_zero_inf_nan_preserve_float32,
                properties.shader_signed_zero_inf_nan_preserve_float64,
            ]),
            subnormal_widths,
        }
    }
}

#[cfg(test)]
mod real_devices;
#[cfg(test)]
mod tests;
