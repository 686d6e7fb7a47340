//! The little that the front door needs of the Vulkan backend.

mod absent;

pub(crate) use absent::{Gpu, list};
