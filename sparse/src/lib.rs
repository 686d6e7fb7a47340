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
//! | Share positions between matrices | `Pattern` |
//! | Convert it, or take any format | [`SparseTensor`] |
//! | Multiply once | [`spmv`], [`spmm`], `dense_times_sparse`, `sddmm` |
//! | Multiply two sparse matrices, or plan any product | `KernelDispatcher` |
//! | Multiply over min-plus or another semiring, or under a mask | `semiring` |
//! | Solve with a triangle, or make a preconditioner's | `TriangularPlan`, `ilu0`, `ic0` |
//! | Add, transpose, slice, prune or build | `ops` |
//! | Do so under a memory limit, or with far more rows than entries | `Compact` |
//! | Register operators and backends | `dispatch` |
//!
//! | Feature | Adds |
//! |---|---|
//! | `alloc` (default) | Owned formats, conversions, plans and the dispatchers |
//! | `all-types` | `CpuBackend::with_all_types`, which compiles the dispatcher's kernels for every type |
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
#[cfg(feature = "alloc")]
mod exact;
mod format;
#[cfg(feature = "alloc")]
pub mod generate;
#[cfg(feature = "alloc")]
mod hypersparse;
mod index;
#[cfg(feature = "alloc")]
mod kernel_dispatcher;
mod lanes;
mod long_sum;
#[cfg(feature = "alloc")]
mod memory;
mod microcontroller;
#[cfg(feature = "alloc")]
mod number;
#[cfg(feature = "alloc")]
pub mod ops;
#[cfg(feature = "alloc")]
mod options;
#[cfg(feature = "alloc")]
mod pack;
#[cfg(feature = "alloc")]
mod scatter;
#[cfg(feature = "alloc")]
mod sddmm;
pub mod selection;
#[cfg(feature = "alloc")]
pub mod semiring;
#[cfg(feature = "alloc")]
mod sorter;
#[cfg(feature = "alloc")]
mod spgemm;
mod split;
mod spmm;
mod spmv;
mod storage;
#[cfg(feature = "alloc")]
mod structure;
mod tensor;
#[cfg(feature = "alloc")]
mod triangular;

pub use error::{Axis, Result, SparseError};
#[cfg(feature = "alloc")]
pub use format::{Bsr, Coo, Csc, Csr, CsrCow, Dia, Ell, Pattern, PatternCow, SparseMatrix};
pub use format::{
    BsrBase, BsrView, CooBase, CooView, CscBase, CscView, CsrBase, CsrView, CsrViewMut, DiaBase,
    DiaView, EllBase, EllView, Entries, Format, ParseFormatError, PatternBase, PatternView,
    SparseView,
};
#[cfg(feature = "alloc")]
#[doc(hidden)]
pub use hypersparse::CompactPattern;
#[cfg(feature = "alloc")]
pub use hypersparse::{Compact, is_hypersparse};
pub use index::SparseIndex;
#[cfg(feature = "alloc")]
pub use kernel_dispatcher::KernelDispatcher;
#[cfg(feature = "alloc")]
pub use options::SparseOptions;
#[cfg(feature = "alloc")]
pub use sddmm::{SddmmPlan, sddmm};
#[cfg(feature = "alloc")]
pub use spgemm::{SpgemmPlan, SymbolicSpgemm, top_n};
pub use spmm::spmm;
#[cfg(feature = "alloc")]
pub use spmm::{SpmmPlan, dense_times_sparse, dense_times_sparse_within, spmm_within};
#[cfg(feature = "alloc")]
pub use spmv::SpmvPlan;
pub use spmv::{spmv, spmv_within};
pub use storage::Storage;
#[cfg(feature = "alloc")]
#[doc(hidden)]
pub use storage::{Lent, Shared};
#[cfg(feature = "alloc")]
pub use structure::Structure;
pub use tensor::SparseTensor;
/// The crate of element types, views and executors, re-exported so that you need not depend on it
/// too.
pub use tilewise_core as base;
/// The crate of dense products and vector operations.
pub use tilewise_stage as stage;
#[cfg(feature = "alloc")]
pub use triangular::{Triangle, TriangularPlan, ic0, ilu0};
