//! The Vulkan backend as the front door sees it, or a stand-in that has no device.

#[cfg(not(feature = "vulkan"))]
mod absent;
#[cfg(feature = "vulkan")]
mod vulkan;

#[cfg(not(feature = "vulkan"))]
pub(crate) use absent::{Gpu, list};
#[cfg(feature = "vulkan")]
pub(crate) use vulkan::{Gpu, list};
