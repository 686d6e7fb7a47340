//! Dense matrix products on the CPU, the stage families they are built from, and vector
//! operations. It needs no `std`, and no heap without the `alloc` feature.
//!
//! ```
//! use tilewise_stage::base::{Epilogue, MatrixView, MatrixViewMut};
//! use tilewise_stage::{GemmOptions, gemm};
//!
//! let a = MatrixView::row_major(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
//! let b = MatrixView::row_major(&[1.0, 0.0, 0.0, 1.0, 1.0, 1.0], 3, 2)?;
//! let mut product = [0.0f32; 4];
//! let c = MatrixViewMut::row_major(&mut product, 2, 2)?;
//!
//! gemm(c, a, b, &Epilogue::new().with_alpha(10.0), GemmOptions::new())?;
//! assert_eq!(product, [40.0, 50.0, 100.0, 110.0]);
//! # Ok::<(), tilewise_stage::GemmError>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Multiply two matrices | [`gemm`] |
//! | Multiply batches and vectors by NumPy's rules | [`batched_gemm`] |
//! | Multiply `f32` by weights in `f16`, `bf16` or a quantised format | [`mixed_gemm`] |
//! | Repeat a product without allocating, or see how it runs | `GemmPlan` |
//! | Pack an operand once | `Packed` |
//! | Run without a heap | [`workspace_bytes`] and [`GemmOptions::with_workspace`] |
//! | Keep staged tiles your own way | [`LoadStageFamily`] |
//! | Write a solver's loop | [`vector`] |
//! | Find a kernel's fastest configuration | `tune` |
//!
//! | Feature | Adds |
//! |---|---|
//! | `alloc` (default) | Plans, packed operands, the tuner, and workspaces on the heap |
//! | `rayon` | `base::ThreadPool`, an executor for programs that have `std` |
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

/// `for index in 0..count`, for a count that is a constant. There are hundreds of kernels, and the
/// compiler takes much longer to see through a range's iterator than through this.
macro_rules! repeat {
    ($index:ident < $count:expr => $body:expr) => {{
        let mut $index = 0;
        while $index < $count {
            $body;
            $index += 1;
        }
    }};
}

mod cache;
mod error;
mod family;
mod gemm;
mod kernel;
mod level;
mod microcontroller;
#[cfg(feature = "alloc")]
pub mod tune;
pub mod vector;

pub use cache::CacheSizes;
pub use error::GemmError;
pub use family::{LoadStageFamily, Stage, StageFamily, StridedStageFamily};
pub use gemm::{
    Activations, BatchOperand, GemmOptions, Method, MixedOperand, MixedRun, Operand, PlanOptions,
    batched_gemm, gemm, mixed_gemm, mixed_workspace_bytes, product_shape, workspace_bytes,
};
#[cfg(feature = "alloc")]
pub use gemm::{GemmPlan, Packed, PackedQuantized};
/// The crate of element types, views and executors, re-exported so that you need not depend on it
/// too.
pub use tilewise_core as base;
