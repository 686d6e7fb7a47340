//! Pipelines, built on first use and kept for the device's life.
//!
//! They are made without vulkano, which cannot ask for full subgroups.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::sync::{Arc, Mutex};

use ash::vk;
use vulkano::VulkanObject;
use vulkano::device::Device;
use vulkano::pipeline::layout::{PipelineLayout, PipelineLayoutCreateInfo, PushConstantRange};
use vulkano::shader::ShaderStages;

use super::lock;
use crate::Result;
use crate::error::DriverResult;
use crate::shader::{Arguments, Kernel};

/// Has its own lock, so that building one pipeline holds up only the threads that want it.
type Slot = Arc<Mutex<Option<vk::Pipeline>>>;

pub(crate) struct Pipelines {
    device: Arc<Device>,
    /// Shared by all kernels: push constants and no descriptors.
    layout: Arc<PipelineLayout>,
    slots: Mutex<HashMap<Kernel, Slot>>,
}

impl Pipelines {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Self> {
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
            slots: Mutex::default(),
        })
    }

    pub(crate) fn layout(&self) -> vk::PipelineLayout {
        self.layout.handle()
    }

    pub(crate) fn count(&self) -> usize {
        lock(&self.slots).len()
    }

    pub(crate) fn get(&self, kernel: &Kernel) -> Result<vk::Pipeline> {
        let known = lock(&self.slots).get(kernel).cloned();
        let slot =
            known.unwrap_or_else(|| lock(&self.slots).entry(kernel.clone()).or_default().clone());
        let mut slot = lock(&slot);
        match *slot {
            Some(pipeline) => Ok(pipeline),
            None => Ok(*slot.insert(self.build(kernel)?)),
        }
    }

    /// The float widths at which the device can be told to keep NaN and infinity.
    fn preserved_widths(&self) -> Vec<u32> {
        let properties = self.device.physical_device().properties();
        let offers = [
            (16, properties.shader_signed_zero_inf_nan_preserve_float16),
            (32, properties.shader_signed_zero_inf_nan_preserve_float32),
            (64, properties.shader_signed_zero_inf_nan_preserve_float64),
        ];
        let offered = offers.into_iter().filter(|(_, offer)| *offer == Some(true));
        offered.map(|(width, _)| width).collect()
    }

    fn build(&self, kernel: &Kernel) -> Result<vk::Pipeline> {
        let (device, fns) = (self.device.handle(), &self.device.fns().v1_0);
        let words = kernel.words(&self.preserved_widths());
        let module_info = vk::ShaderModuleCreateInfo::default().code(&words);
        let mut module = vk::ShaderModule::null();
        // SAFETY: The words come from our build, or from a caller who has vouched for them.
        unsafe { (fns.create_shader_module)(device, &module_info, ptr::null(), &mut module) }
            .result()
            .or_driver_error()?;

        let entry = |constant_id| vk::SpecializationMapEntry {
            constant_id,
            offset: 4 * constant_id,
            size: 4,
        };
        let entries: Vec<_> = (0..kernel.constants.len() as u32).map(entry).collect();
        let specialization = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::cast_slice(&kernel.constants));
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main")
            .specialization_info(&specialization);
        if kernel.full_subgroups {
            stage.flags = vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS;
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
