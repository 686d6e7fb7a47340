//! Sparse times sparse, a row at a time (Gustavson's method): count each row of the result, check
//! the total, allocate once, fill. Only a light product on few threads skips the count.
//!
//! All kernels but `dense` add a position's products to zero in the order of A's row, without
//! fusing. So they give the same bits, and can be mixed freely within a product and between runs.

mod accumulator;
mod bitmap;
mod block;
mod dense;
mod diagonal;
mod expansion;
mod forecast;
mod hash;
mod merge;
mod one_pass;
mod operands;
mod plan;
mod rank;
mod row;
mod worker;

pub(crate) use operands::in_best_format;
pub(crate) use plan::SpgemmKernel;
pub use plan::SpgemmPlan;
use tilewise_core::simd::{Kernel, Simd};

use self::row::{Operands, Row};

/// The room for one row of the result, or for several. The values start at zero.
struct Output<'a, T, I> {
    cols: &'a mut [I],
    values: &'a mut [T],
}

/// Runs `body` in a function of its own, with the instructions of `simd`. Inlined into one pass, the
/// kernels' loops would compete for registers.
#[inline(never)]
fn outlined<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    struct Call<F>(F);

    impl<F: FnOnce() -> R, R> Kernel for Call<F> {
        type Output = R;

        #[inline(always)]
        fn run<S: Simd>(self, _: S) -> R {
            (self.0)()
        }
    }

    simd.vectorize(Call(body))
}
