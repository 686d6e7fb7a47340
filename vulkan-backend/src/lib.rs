//! Dense and sparse products on Vulkan.
