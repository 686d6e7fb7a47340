//! Element-wise functions and reductions: the vector operations of a solver's loop, and what a
//! network needs between its products.
//!
//! | To | Use |
//! |---|---|
//! | Apply a [`Map`](tilewise_core::Map) to views, with broadcasting | [`map`], [`map_in_place`] |
//! | Take sums, minima or maxima along an axis | [`reduce`] |
//! | Take the softmax of each row, or normalise it | [`normalize`] |
//! | Look up rows by their indices | [`gather_rows`] |
//! | Fill, copy, cast, scale, add, or take a dot product, norm or sum | The functions on slices here, or those on views in [`strided`] |
//!
//! Each runs on the CPU's widest vectors, and on the executor's threads if it is long enough to
//! repay them; [`Serial`](tilewise_core::Serial) keeps it on the calling thread. The number of
//! threads does not change a result's bits. Arithmetic is done in `T::Acc`, and integers wrap.
//! Nothing here allocates.
//!
//! ```
//! use tilewise_core::Serial;
//! use tilewise_stage::vector;
//!
//! let (x, mut y) = ([1.0f64, 2.0], [1.0, 0.0]);
//! vector::axpy(&mut y, 2.0, &x, &Serial)?;
//! assert_eq!(vector::norm(&y, &Serial), 5.0);
//! # Ok::<(), tilewise_core::Error>(())
//! ```
// The code that walks strides is compiled once for all element types, so it handles raw bytes.
#![allow(unsafe_code)]

mod gather;
mod map;
mod normalize;
mod plane;
mod reduce;
mod routines;
mod slices;
pub mod strided;
mod total;
mod tree;
mod walk;

pub use gather::gather_rows;
pub use map::{map, map_in_place};
pub use normalize::normalize;
pub use reduce::reduce;
pub use slices::{
    abs_sum, add, axpby, axpy, cast, copy, div, dot, dot_conjugated, fill, mul, norm, scale, sub,
    sum,
};
use tilewise_core::{Error, Executor, Result, Shape};

const IS_BARE_METAL: bool = cfg!(target_os = "none");

/// The fewest elements that are worth handing to another thread.
const BLOCK: usize = if IS_BARE_METAL { 1 << 11 } else { 1 << 15 };

/// Calls `work` with each number below `count`, on the executor's threads.
fn share(executor: &dyn Executor, count: usize, work: &(dyn Fn(usize) + Sync)) {
    executor.for_each(0..count, work);
}

fn same_shape(expected: Shape, found: Shape) -> Result<()> {
    if expected == found {
        Ok(())
    } else {
        Err(Error::ShapeMismatch { expected, found })
    }
}
