//! The vector operations of a solver's loop, on slices.
//!
//! Each runs on the CPU's widest vectors, and on the executor's threads if it is long enough to
//! repay them; [`Serial`](tilewise_core::Serial) keeps it on the calling thread. The number of
//! threads does not change a result's bits. Arithmetic is done in `T::Acc`.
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

mod map;
mod reduce;

pub use map::{add, axpby, axpy, cast, copy, div, fill, mul, scale, sub};
pub use reduce::{abs_sum, dot, dot_conjugated, norm, sum};
use tilewise_core::{Error, Result, Shape};

/// The fewest elements that are worth handing to another thread.
const PIECE: usize = 1 << 15;

fn same_length(expected: usize, found: usize) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(Error::LengthMismatch {
        shape: Shape::new([expected])?,
        found,
    })
}
