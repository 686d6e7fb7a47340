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
mod memory;
#[cfg(feature = "alloc")]
mod number;
#[cfg(feature = "alloc")]
pub mod ops;
#[cfg(feature = "alloc")]
mod split;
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
pub use storage::Storage;
#[cfg(feature = "alloc")]
pub use structure::Structure;
pub use tensor::SparseTensor;
