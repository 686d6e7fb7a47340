//! Dense and sparse matrix multiplication on CPUs and Vulkan GPUs, with no BLAS or CUDA to install.
//!
//! ```
//! use tilewise::{Context, Tensor};
//!
//! let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! let x = Tensor::from_vec(vec![10.0f32, 1.0], [2])?;
//!
//! let context = Context::new()?;
//! let y = context.matmul(&a, &x)?.into_tensor::<f32>()?;
//! assert_eq!(y.as_slice(), [12.0, 34.0]);
//! # Ok::<(), tilewise::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Multiply any mix of dense and sparse operands | [`Context::matmul`] |
//! | Repeat a product without analysing or allocating again | [`Context::prepare_left`], [`Context::prepare_right`], [`Context::plan_sparse`] |
//! | Multiply over min-plus or another semiring, or under a mask | [`MatmulOptions::with_semiring`], [`MatmulOptions::with_mask`] |
//! | Solve with a sparse triangle, or make a preconditioner's | [`Context::plan_triangular`], [`Context::ilu0`], [`Context::ic0`] |
//! | Run a model with quantised weights | [`Quantized`], [`io::Reader::read_quantized`], [`Context::softmax`] and its neighbours |
//! | Keep data on a GPU | [`Context::on`], [`Context::upload`] |
//! | Pass your own memory, without a copy | A slice or a `Vec`, [`TensorView`], [`CsrView`] |
//! | Slice, reshape, transpose or conjugate on any device | [`ArrayView`] |
//! | Pass matrices of `ndarray`, `nalgebra` or `sprs` | `interop`, with the feature of that name |
//! | Read and write files | [`io`] |
//! | See, check or cheapen what runs | [`Context::traced`], [`Context::verified`], [`Context::autocast`] |
//! | Test a device's kernels against known answers | [`Context::check_kernels`] |
//! | Find and remember the fastest kernels for this machine | [`tune`] |
//! | Add an operator, a backend or a mode | [`dispatch`] |
//! | Run your own compute shader | `vulkan`, with the feature `glsl` to compile it at run time |
//! | Multiply without `std` or a heap | the crates [`stage`] and [`sparse`] |

mod context;
mod device;
mod error;
mod gpu;
#[cfg(any(feature = "nalgebra", feature = "ndarray", feature = "sprs"))]
pub mod interop;
pub mod io;
mod memory;
mod modes;
pub mod tune;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use context::{Context, ContextBuilder, Factor, KernelCheck, Plan, SparsePlan, TriangularPlan};
pub use device::{Device, DeviceInfo, DeviceKind, ParseDeviceError, devices};
pub use error::{Error, Result};
pub use memory::available_memory;
pub use modes::{Autocast, Mismatch, Trace, TraceEvent};
pub use tilewise_core as base;
pub use tilewise_core::{
    Activation, Channels, DType, Element, Executor, FixedScale, Map, Normalization, Quantized,
    QuantizedView, Requantization, Rounding, Shape, Tensor, TensorView, TensorViewMut,
    WeightFormat, bf16, c32, c64, f16, with_dtype,
};
pub use tilewise_sparse as sparse;
pub use tilewise_sparse::dispatch::{
    self, Array, ArrayView, ArrayViewMut, MatmulOptions, Number, Operand, Precision,
};
pub use tilewise_sparse::semiring::Semiring;
pub use tilewise_sparse::{
    Bsr, Coo, Csc, CscView, Csr, CsrView, Dia, Ell, Format, Pattern, PatternView, SparseTensor,
    Triangle,
};
pub use tilewise_stage as stage;
#[cfg(feature = "vulkan")]
pub use tilewise_vulkan as vulkan;
