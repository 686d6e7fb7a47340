//! Dense and sparse matrix products on any GPU with Vulkan 1.2.
//!
//! ```
//! use tilewise_core::Tensor;
//! use tilewise_vulkan::{Device, DeviceEpilogue, GemmOptions};
//!
//! let Ok(device) = Device::new() else {
//!     return Ok(()); // There is no Vulkan driver.
//! };
//! let a = device.upload(&Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?)?;
//! let mut c = device.allocate::<f32>([2, 2])?;
//!
//! // The call queues the product and returns; reading the result waits for it.
//! device.gemm(&mut c, &a, a.view().transposed(), &DeviceEpilogue::new(), GemmOptions::new())?;
//! assert_eq!(c.to_host()?.as_slice(), [5.0, 11.0, 11.0, 25.0]);
//! # Ok::<(), tilewise_vulkan::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `glsl` | Compiling your own kernels from GLSL at run time |

mod backend;
mod chain;
mod custom;
mod dense;
mod device;
mod error;
mod runtime;
mod shader;
mod sparse;
mod tensor;
mod vector;

pub use backend::VulkanBackend;
pub use custom::{CustomKernel, KernelArguments};
pub use dense::{DeviceEpilogue, GemmKernel, GemmOptions, GemmPlan, GemmSpace};
pub use device::{Device, DeviceClass, DeviceInfo, Limits, Statistics, devices};
pub use error::{Error, Result};
pub use runtime::Sequence;
pub use sparse::{
    DeviceCsr, DevicePlanner, DeviceSddmmPlan, DeviceSparseOptions, DeviceSpgemmPlan,
    DeviceSpmmPlan,
};
pub use tensor::{
    DeviceBuffer, DeviceTensor, TensorViewExpand, TensorViewExpandBase, TensorViewExpandMut,
};
/// The crate of element types, tensors and views, re-exported so that you need not depend on it
/// too.
pub use tilewise_core as base;
pub use tilewise_sparse::dispatch::Precision;
pub use vector::Coefficient;
/// The version of vulkano whose objects [`Device::adopt`] and [`DeviceBuffer::adopt`] take.
pub use vulkano;

/// A hash of the source of all the shaders, for the keys of a cache of tuned choices.
#[doc(hidden)]
pub const SOURCE_HASH: u64 = shader::SOURCE_HASH;
