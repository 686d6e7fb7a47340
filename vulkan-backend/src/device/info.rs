//! What a physical device is and can do.

use std::fmt;
use std::sync::Arc;

use tilewise_core::{DType, Mnk};
use vulkano::Version;
use vulkano::device::DeviceFeatures;
use vulkano::device::physical::{PhysicalDevice, PhysicalDeviceType};

use super::Limits;
use super::report::{Capabilities, Report};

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

/// Groups of kernels, by the element types that they take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kernels {
    /// Real floats: a caller's shaders, and most sparse operations.
    Real,
    /// All floats: the vector operations, SpMV and SpMM.
    Float,
    /// Floats and `i8`: dense products.
    Dense,
    /// Real floats and `i32`: products over a semiring.
    Semiring,
    /// Floats and `i32`: storing and transposing a sparse matrix.
    Sparse,
}

/// A description of a device. [`devices`](crate::devices) lists them.
#[derive(Clone)]
pub struct DeviceInfo {
    pub(super) physical: Arc<PhysicalDevice>,
    pub(super) capabilities: Capabilities,
}

impl DeviceInfo {
    /// Describes `physical` as it is with `features` enabled, and `bf16` if it `has_bf16`, or says why
    /// it cannot be used.
    pub(super) fn new(
        physical: Arc<PhysicalDevice>,
        features: &DeviceFeatures,
        has_bf16: bool,
    ) -> Result<Self, String> {
        match Report::of(&physical, features, has_bf16).assess() {
            Ok(capabilities) => Ok(Self {
                physical,
                capabilities,
            }),
            Err(refusal) => Err(format!("{}: {refusal}", physical.properties().device_name)),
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
        self.capabilities.limits
    }

    /// The invocations in a subgroup. Only a device with matrix cores is sure to keep to it.
    pub fn subgroup_size(&self) -> usize {
        self.capabilities.subgroup_size
    }

    /// Whether there are kernels for `dtype`. For `i8` those are the dense products alone. Tensors of
    /// any type can be stored and copied.
    pub fn supports(&self, dtype: DType) -> bool {
        self.has(Kernels::Dense, dtype)
    }

    pub(crate) fn has(&self, kernels: Kernels, dtype: DType) -> bool {
        match dtype {
            DType::F64 | DType::C64 if !self.limits().f64 => false,
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => true,
            DType::C32 | DType::C64 => !matches!(kernels, Kernels::Real | Kernels::Semiring),
            DType::I8 => kernels == Kernels::Dense,
            DType::I32 => matches!(kernels, Kernels::Semiring | Kernels::Sparse),
            _ => false,
        }
    }

    /// The size of one multiplication of `f16` on the matrix cores, if there are any.
    pub fn matrix_shape(&self) -> Option<Mnk> {
        self.matrix_shape_for(DType::F16)
    }

    /// The size of one multiplication on the matrix cores, if they take `dtype` as it is.
    pub fn matrix_shape_for(&self, dtype: DType) -> Option<Mnk> {
        let (shapes, limits) = (self.capabilities.matrix_shapes, self.limits());
        let shape = match dtype {
            DType::F16 => shapes.f16,
            DType::BF16 if limits.bf16_cores => shapes.bf16,
            DType::I8 => shapes.i8,
            _ => None,
        };
        shape.filter(|_| limits.matrix_cores)
    }

    /// The multiply-adds of `f32` that it is taken to do in a second, when it is weighed against the
    /// CPU. Only a discrete GPU is assumed to have one.
    pub fn rate(&self) -> Option<f64> {
        self.capabilities.rate
    }

    /// The same device, with a [`rate`](Self::rate) that you have measured.
    #[must_use]
    pub fn with_rate(mut self, rate: f64) -> Self {
        self.capabilities.rate = (rate > 0.0).then_some(rate);
        self
    }

    /// The 32-bit registers that an invocation can give to a product's sums.
    pub(crate) fn sum_registers(&self) -> usize {
        self.capabilities.sum_registers
    }

    /// How many times as long `f64` arithmetic takes as `f32`.
    pub(crate) fn double_cost(&self) -> usize {
        self.capabilities.double_cost
    }

    pub(crate) fn compute_units(&self) -> usize {
        self.capabilities.compute_units
    }

    pub(crate) fn is_nvidia(&self) -> bool {
        self.capabilities.is_nvidia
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
            .field("limits", &self.limits())
            .finish_non_exhaustive()
    }
}
