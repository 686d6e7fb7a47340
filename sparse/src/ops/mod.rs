//! Operations other than products. Each takes any format and gives CSR or a dense vector.
//!
//! They fail if the shapes differ, or if the result does not fit its index type or memory, which is found before it
//! is allocated. [`Compact`](crate::Compact) has the same operations under a memory limit, and for matrices too tall
//! for CSR.
//!
//! ```
//! use tilewise_core::Serial;
//! use tilewise_sparse::{Csr, ops};
//!
//! // The five-point Laplacian on a 3×3 grid is T ⊗ I + I ⊗ T.
//! let line: Csr<f64> = ops::diags((3, 3), &[(-1, &[-1.0]), (0, &[2.0]), (1, &[-1.0])])?;
//! let eye = ops::identity(3)?;
//! let grid = ops::add(&ops::kron(&line, &eye, &Serial)?, &ops::kron(&eye, &line, &Serial)?, &Serial)?;
//! assert_eq!(ops::row_sums(&grid, &Serial)?, [2.0, 1.0, 2.0, 1.0, 0.0, 1.0, 2.0, 1.0, 2.0]);
//! # Ok::<(), tilewise_sparse::SparseError>(())
//! ```
#![allow(
    clippy::missing_errors_doc,
    reason = "the module's documentation covers the errors"
)]

mod build;
mod elementwise;
mod reduce;
mod select;

pub use build::{diags, identity, kron};
pub(crate) use elementwise::{Combination, Scaling, check_same_shape, combine, scale_by};
pub use elementwise::{add, add_scaled, mul, scale, scale_columns, scale_rows, sub};
pub use reduce::{column_sums, diagonal, row_sums};
pub(crate) use reduce::{main_diagonal, sums};
pub use select::{filter, prune, slice_rows, transpose};
