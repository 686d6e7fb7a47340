//! Sparse formats, their CPU products and the dispatchers.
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
    DiaView, EllBase, EllView, Entries, Format, SparseView,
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
