//! Pipelines, built on first use and kept for the device's life.
//!
//! They are made without vulkano, which cannot ask for full subgroups.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use ash::vk;
use vulkano::VulkanObject;
use vulkano::device::Device;
use vulkano::pipeline::layout::{PipelineLayout, PipelineLayoutCreateInfo, PushConstantRange};
use vulkano::shader::ShaderStages;

use super::lock;
use crate::device::Capabilities;
use crate::error::DriverResult;
use crate::shader::{Arguments, Kernel};
use crate::{Error, Result};

/// The place for one pipeline. It has its own lock, so that building the pipeline holds up only the
/// threads that want it.
type Slot = Arc<Mutex<Option<vk::Pipeline>>>;

pub(crate) struct Pipelines {
    device: Arc<Device>,
    /// Shared by all kernels: push constants and no descriptors.
    layout: Arc<PipelineLayout>,
    capabilities: Capabilities,
    slots: Mutex<HashMap<Kernel, Slot>>,
    built: AtomicUsize,
}

impl Pipelines {
    pub(crate) fn new(device: &Arc<Device>, capabilities: Capabilities) -> Result<Self> {
        let create_info = PipelineLayoutCreateInfo {
            push_constant_ranges: vec![PushConstantRange {
                stages: ShaderStages::COMPUTE,
                offset: 0,
                size: Arguments::MAX_BYTES as u32,
            }],
            ..PipelineLayoutCreateInfo::default()
        };
        Ok(Self {
            device: device.clone(),
            layout: PipelineLayout::new(device.clone(), create_info).or_driver_error()?,
            capabilities,
            slots: Mutex::default(),
            built: AtomicUsize::new(0),
        })
    }

    pub(crate) fn layout(&self) -> vk::PipelineLayout {
        self.layout.handle()
    }

    pub(crate) fn count(&self) -> usize {
        self.built.load(Ordering::Relaxed)
    }

    /// The kernel's pipeline, unless it has yet to be built.
    pub(crate) fn find(&self, kernel: &Kernel) -> Option<vk::Pipeline> {
        let slot = lock(&self.slots).get(kernel).cloned()?;
        *lock(&slot)
    }

    /// Builds the kernels' pipelines side by side, since a driver spends tens of milliseconds on each.
    pub(crate) fn build_all<'a>(&self, kernels: impl Iterator<Item = &'a Kernel>) -> Result<()> {
        let mut distinct = Vec::new();
        for kernel in kernels {
            if !distinct.contains(&kernel) {
                distinct.push(kernel);
            }
        }
        // One by one, the first kernel past the device's limit is the one that fails.
        let room = self
            .capabilities
            .limits
            .pipelines
            .saturating_sub(self.count());
        if distinct.len() < 2 || distinct.len() > room {
            return distinct
                .into_iter()
                .try_for_each(|kernel| self.get(kernel).map(drop));
        }
        super::on_threads(distinct, usize::MAX, |kernel| self.get(kernel).map(drop))
    }

    pub(crate) fn get(&self, kernel: &Kernel) -> Result<vk::Pipeline> {
        let slot = lock(&self.slots).entry(kernel.clone()).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(pipeline) = *slot {
            return Ok(pipeline);
        }
        let (most, failure) = (self.capabilities.limits.pipelines, |reason| {
            Error::Pipeline {
                kernel: kernel.name(),
                reason,
            }
        });
        if self.count() >= most {
            return Err(failure(format!("the device is limited to {most} of them")));
        }
        let pipeline = self.build(kernel).map_err(|error| match error {
            Error::Driver { reason } => failure(reason),
            other => other,
        })?;
        self.built.fetch_add(1, Ordering::Relaxed);
        Ok(*slot.insert(pipeline))
    }

    fn build(&self, kernel: &Kernel) -> Result<vk::Pipeline> {
        let (device, fns) = (self.device.handle(), &self.device.fns().v1_0);
        let controls = self.capabilities.float_controls;
        let (words, constants) = (kernel.words(controls), kernel.constants(controls));
        let module_info = vk::ShaderModuleCreateInfo::default().code(&words);
        let mut module = vk::ShaderModule::null();
        // SAFETY: The words come from our build, or from a caller who has vouched for them.
        unsafe { (fns.create_shader_module)(device, &module_info, ptr::null(), &mut module) }
            .result()
            .or_driver_error()?;

        // Vulkan reads each value in place, from the second word of its (number, value) pair.
        let entry = |(index, &[constant_id, _]): (u32, &[u32; 2])| vk::SpecializationMapEntry {
            constant_id,
            offset: 8 * index + 4,
            size: 4,
        };
        let entries: Vec<_> = (0..).zip(&constants).map(entry).collect();
        let specialization = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::cast_slice(&constants));
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main")
            .specialization_info(&specialization);
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(self.capabilities.subgroup_size as u32);
        if kernel.full_subgroups {
            stage.flags = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
            if self.capabilities.requests_subgroup_size {
                stage = stage.push_next(&mut size);
            }
        }
        let info = vk::ComputePipelineCreateInfo::default()
            .stage(stage)
            .layout(self.layout());
        let (cache, mut pipeline) = (vk::PipelineCache::null(), vk::Pipeline::null());
        // SAFETY: Planners keep a kernel's features and sizes within the device's limits, and a
        // pipeline does not need its module once it is built.
        let outcome = unsafe {
            let outcome =
                (fns.create_compute_pipelines)(device, cache, 1, &info, ptr::null(), &mut pipeline);
            (fns.destroy_shader_module)(device, module, ptr::null());
            outcome
        };
        outcome.result().or_driver_error()?;
        // SAFETY: No other thread has the new pipeline.
        unsafe { set_debug_name(&self.device, pipeline, kernel.name()) };
        Ok(pipeline)
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        let destroy = self.device.fns().v1_0.destroy_pipeline;
        for pipeline in lock(&self.slots).values().filter_map(|slot| *lock(slot)) {
            // SAFETY: The device's stream has been dropped, and so has drained.
            unsafe { destroy(self.device.handle(), pipeline, ptr::null()) };
        }
    }
}

/// Names an object for Vulkan's debug tools, if the instance has them enabled.
///
/// # Safety
/// The object must be alive, belong to `device`, and not be in use by another thread.
pub(super) unsafe fn set_debug_name(device: &Device, object: impl vk::Handle, name: &str) {
    let enabled = device.instance().enabled_extensions().ext_debug_utils;
    let Some(name) = CString::new(name).ok().filter(|_| enabled) else {
        return;
    };
    let info = vk::DebugUtilsObjectNameInfoEXT::default()
        .object_handle(object)
        .object_name(&name);
    let set = device.fns().ext_debug_utils.set_debug_utils_object_name_ext;
    // SAFETY: The extension is enabled, and the caller answers for the object. A name is only a
    // hint, so a failure to store it is of no consequence.
    let _ = unsafe { set(device.handle(), &info) };
}
