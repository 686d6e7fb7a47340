//! Dense and sparse matrix multiplication on CPUs and Vulkan GPUs.

pub mod io;
