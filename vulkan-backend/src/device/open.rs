//! Finding devices and opening one.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, OnceLock};

use vulkano::device::physical::PhysicalDevice;
use vulkano::device::{
    DeviceCreateInfo, DeviceExtensions, DeviceFeatures, Queue, QueueCreateInfo, QueueFlags,
};
use vulkano::instance::{Instance, InstanceCreateFlags, InstanceCreateInfo, InstanceExtensions};
use vulkano::{Version, VulkanLibrary};

use super::report::compute_family;
use super::{Device, DeviceInfo, Limits, bfloat16, loader};
use crate::error::DriverResult;
use crate::runtime::lock;
use crate::{Error, Result};

/// The devices that have Vulkan 1.2 and buffer device addresses, from the one that is likely
/// fastest: by [class](crate::DeviceClass), then by memory. The list is never empty. It leaves out
/// a device with no memory, and MoltenVK before 1.3.0, which gives wrong products.
///
/// # Errors
/// [`Error::NoDevice`] says what is missing.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    static DEVICES: OnceLock<Result<Vec<DeviceInfo>, String>> = OnceLock::new();
    let found = DEVICES.get_or_init(|| discover().map_err(|error| error.to_string()));
    found.clone().map_err(|reason| Error::NoDevice { reason })
}

/// The devices that `library` has a driver for, unless there are none.
fn physical_devices(library: Arc<VulkanLibrary>) -> Option<Vec<Arc<PhysicalDevice>>> {
    let create_info = InstanceCreateInfo {
        flags: InstanceCreateFlags::ENUMERATE_PORTABILITY,
        engine_name: Some("tilewise".into()),
        enabled_extensions: InstanceExtensions {
            ext_debug_utils: library.supported_extensions().ext_debug_utils,
            ..InstanceExtensions::empty()
        },
        ..InstanceCreateInfo::default()
    };
    let instance = Instance::new(library, create_info).ok()?;
    let all: Vec<_> = instance.enumerate_physical_devices().ok()?.collect();
    (!all.is_empty()).then_some(all)
}

fn discover() -> Result<Vec<DeviceInfo>, Box<dyn std::error::Error>> {
    let mut libraries = loader::libraries().peekable();
    libraries
        .peek()
        .ok_or("the Vulkan loader is not installed")?;
    let all = libraries
        .find_map(physical_devices)
        .ok_or("no Vulkan driver is installed, or none finds its hardware")?;
    let (mut usable, mut refusals) = (Vec::new(), Vec::new());
    for physical in all {
        let features = wanted_features(&physical);
        let has_bf16 = bfloat16::is_offered(&physical);
        match DeviceInfo::new(physical, &features, has_bf16) {
            Ok(info) => usable.push(info),
            Err(refusal) => refusals.push(refusal),
        }
    }
    if usable.is_empty() {
        return Err(refusals.join("; ").into());
    }
    usable.sort_by_key(|info| (info.class(), Reverse(info.limits().memory)));
    Ok(usable)
}

/// `bfloat16::open` names each of these again.
pub(super) const WANTED_FEATURES: DeviceFeatures = DeviceFeatures {
    buffer_device_address: true,
    compute_full_subgroups: true,
    cooperative_matrix: true,
    shader_float16: true,
    shader_float64: true,
    shader_int8: true,
    shader_integer_dot_product: true,
    subgroup_size_control: true,
    vulkan_memory_model: true,
    vulkan_memory_model_device_scope: true,
    ..DeviceFeatures::empty()
};

fn wanted_features(physical: &PhysicalDevice) -> DeviceFeatures {
    let mut features = physical.supported_features().intersection(&WANTED_FEATURES);
    // With the memory model on, the shaders' atomics need its device scope.
    features.vulkan_memory_model &= features.vulkan_memory_model_device_scope;
    features
}

/// The queue of a logical device that nothing else uses. Those are kept for the next opening and not
/// destroyed: NVIDIA's driver 580 deadlocks if one thread destroys a device while others use theirs.
fn unused_queue(physical: &Arc<PhysicalDevice>) -> Result<Arc<Queue>> {
    static OPENED: Mutex<Vec<Arc<Queue>>> = Mutex::new(Vec::new());
    let mut opened = lock(&OPENED);
    let is_unused = |queue: &Arc<Queue>| {
        Arc::strong_count(queue) == 1 && queue.device().physical_device() == physical
    };
    // Only a lost device fails to wait.
    opened.retain(|queue| !is_unused(queue) || queue.with(|mut queue| queue.wait_idle()).is_ok());
    if let Some(queue) = opened.iter().find(|queue| is_unused(queue)) {
        return Ok(queue.clone());
    }
    let create_info = DeviceCreateInfo {
        queue_create_infos: vec![QueueCreateInfo {
            queue_family_index: compute_family(physical).unwrap_or_default(),
            ..QueueCreateInfo::default()
        }],
        enabled_extensions: physical
            .supported_extensions()
            .intersection(&DeviceExtensions {
                ext_subgroup_size_control: physical.api_version() < Version::V1_3,
                khr_cooperative_matrix: true,
                khr_shader_integer_dot_product: physical.api_version() < Version::V1_3,
                ..DeviceExtensions::empty()
            }),
        enabled_features: wanted_features(physical),
        ..DeviceCreateInfo::default()
    };
    let queue = if bfloat16::is_offered(physical) {
        bfloat16::open(physical, create_info)?
    } else {
        let opened = vulkano::device::Device::new(physical.clone(), create_info);
        opened.or_driver_error()?.1.next()
    };
    let queue = queue.expect("one queue was asked for");
    opened.push(queue.clone());
    Ok(queue)
}

impl DeviceInfo {
    /// Opens the device.
    ///
    /// # Errors
    /// If the driver refuses.
    pub fn open(&self) -> Result<Device> {
        self.open_within(self.limits())
    }

    /// Opens the device, keeping to `limits` wherever they are below its own.
    ///
    /// # Errors
    /// If the driver refuses.
    pub fn open_within(&self, limits: Limits) -> Result<Device> {
        let mut info = self.clone();
        info.capabilities.limits = self.limits().lowered_to(limits);
        Device::on_queue(info, unused_queue(&self.physical)?)
    }
}

impl Device {
    /// Opens the first of [`devices`].
    ///
    /// # Errors
    /// If there is none, or the driver refuses.
    pub fn new() -> Result<Self> {
        Self::open(0)
    }

    /// Opens the device at `index` in [`devices`].
    ///
    /// # Errors
    /// If there is no such device, or the driver refuses.
    pub fn open(index: usize) -> Result<Self> {
        let all = devices()?;
        let count = all.len();
        all.get(index)
            .ok_or(Error::NoSuchDevice { index, count })?
            .open()
    }

    /// Works on the caller's own vulkano queue, with whichever optional features its device has
    /// enabled. See [`DeviceBuffer::adopt`](crate::DeviceBuffer::adopt) for its buffers.
    ///
    /// # Errors
    /// Unless the device has Vulkan 1.2 with `buffer_device_address` enabled, and the queue computes.
    /// `vulkan_memory_model` must come with `vulkan_memory_model_device_scope`. A driver that
    /// [`devices`] leaves out is refused here too.
    pub fn adopt(queue: Arc<Queue>) -> Result<Self> {
        let (device, refuse) = (queue.device(), |reason| Err(Error::Adoption { reason }));
        let (physical, features) = (device.physical_device(), device.enabled_features());
        let family = &physical.queue_family_properties()[queue.queue_family_index() as usize];
        if device.api_version() < Version::V1_2 {
            return refuse("the device is older than Vulkan 1.2");
        } else if !features.buffer_device_address {
            return refuse("the feature `buffer_device_address` is not enabled");
        } else if features.vulkan_memory_model && !features.vulkan_memory_model_device_scope {
            return refuse("the feature `vulkan_memory_model` is enabled without its device scope");
        } else if !family.queue_flags.contains(QueueFlags::COMPUTE) {
            return refuse("the queue cannot run compute shaders");
        }
        let info = DeviceInfo::new(physical.clone(), features, false);
        Self::on_queue(info.map_err(|reason| Error::NoDevice { reason })?, queue)
    }
}
