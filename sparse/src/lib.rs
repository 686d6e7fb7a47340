//! Sparse formats, their CPU products and the two dispatchers. It needs no `std`, and without the
//! `alloc` feature it keeps the borrowed formats, [`spmv`] and [`spmm`].
//!
//! ```
//! use tilewise_sparse::base::{Epilogue, Serial};
//! use tilewise_sparse::{Coo, KernelDispatcher, SparseOptions, SparseTensor};
//!
//! let a: Coo<f64> = Coo::from_triplets((2, 2), [(0, 0, 2.0), (0, 1, 1.0), (1, 1, 3.0)])?;
//! let square = KernelDispatcher::optimal_matmul(&a, &a)?;
//! assert_eq!(square.to_dense()?.as_slice(), [4.0, 5.0, 0.0, 9.0]);
//!
//! let plan = KernelDispatcher::plan_spmv(&a, SparseOptions::new())?;
//! println!("{plan}"); // the kernel, the reason, and what was measured
//! let mut y = [0.0; 2];
//! plan.run(&mut y, &[1.0, 10.0], &Epilogue::new(), &Serial)?;
//! assert_eq!(y, [12.0, 30.0]);
//! # Ok::<(), tilewise_sparse::SparseError>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Hold a matrix | `Coo`, `Csr`, `Csc`, `Bsr`, `Dia`, `Ell`, or a view such as [`CsrView`] |
//! | Convert it, or take any format | [`SparseTensor`] |
//! | Multiply once | [`spmv`], [`spmm`], `dense_times_sparse`, `sddmm` |
//! | Multiply two sparse matrices, or plan any product | `KernelDispatcher` |
//! | Add, transpose, slice, prune or build | `ops` |
//! | Register operators and backends | `dispatch` |
//!
//! | Feature | Adds |
//! |---|---|
//! | `alloc` (default) | Owned formats, conversions, plans and the dispatchers |
//! | `std` | Waiting for a registration, and the executor `base::ScopedThreads` |
//! | `rayon` | `base::ThreadPool`, an executor that keeps its threads |
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "alloc")]
mod assemble;
#[cfg(feature = "alloc")]
mod convert;
#[cfg(feature = "alloc")]
pub mod dispatch;
mod error;
mod format;
#[cfg(feature = "alloc")]
pub mod generate;
mod index;
#[cfg(feature = "alloc")]
mod kernel_dispatcher;
mod lanes;
#[cfg(feature = "alloc")]
mod memory;
#[cfg(feature = "alloc")]
mod number;
#[cfg(feature = "alloc")]
pub mod ops;
#[cfg(feature = "alloc")]
mod plan;
#[cfg(feature = "alloc")]
mod sddmm;
#[cfg(feature = "alloc")]
mod spgemm;
mod split;
mod spmm;
mod spmv;
mod storage;
#[cfg(feature = "alloc")]
mod structure;
mod tensor;

pub use error::{Axis, Result, SparseError};
#[cfg(feature = "alloc")]
pub use format::{Bsr, Coo, Csc, Csr, CsrCow, Dia, Ell, SparseMatrix};
pub use format::{
    BsrBase, BsrView, CooBase, CooView, CscBase, CscView, CsrBase, CsrView, CsrViewMut, DiaBase,
    DiaView, EllBase, EllView, Entries, Format, ParseFormatError, SparseView,
};
pub use index::SparseIndex;
#[cfg(feature = "alloc")]
pub use kernel_dispatcher::KernelDispatcher;
#[cfg(feature = "alloc")]
pub use plan::SparseOptions;
#[cfg(feature = "alloc")]
pub use sddmm::{SddmmPlan, sddmm};
#[cfg(feature = "alloc")]
pub use spgemm::SpgemmPlan;
pub use spmm::spmm;
#[cfg(feature = "alloc")]
pub use spmm::{SpmmPlan, dense_times_sparse};
#[cfg(feature = "alloc")]
pub use spmv::SpmvPlan;
pub use spmv::spmv;
pub use storage::Storage;
#[cfg(feature = "alloc")]
pub use structure::Structure;
pub use tensor::SparseTensor;
/// The crate of element types, views and executors, so that this one is dependency enough.
pub use tilewise_core as base;
/// The crate of dense products and vector operations.
pub use tilewise_stage as stage;
