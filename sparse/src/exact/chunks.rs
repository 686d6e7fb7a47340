//! A dense product of `i8` that is too deep for its sums to be sure to fit an `i32`.
//!
//! It is cut along k into chunks whose sums do fit. The ordinary kernels multiply each, and their
//! results are added in `i64`, which no matrix that fits in memory can overflow.

use tilewise_core::{Element, Epilogue, Tensor, TensorView, TensorViewMut};
use tilewise_stage::{GemmOptions, batched_gemm};

use super::extremes::magnitude;
use super::{Exact, Result, largest, narrow};
use crate::memory;

/// The most steps along k whose sums fit an `i32`, rounded down to whole passes of the kernels.
pub(super) fn deepest<A: Element>(zero_points: [A; 2]) -> usize {
    let [a, b] = zero_points.map(|zero| largest::<i8>() + 1 + magnitude(zero));
    (largest::<i32>() / (a * b)) as usize / 1024 * 1024
}

impl Exact<'_> {
    /// Writes `c = epilogue(a·b)` if all of it fits.
    pub(super) fn product_in_chunks<T: Element, O: Element<Acc = T::Acc>>(
        self,
        c: &mut TensorViewMut<'_, O>,
        [a, b]: [TensorView<'_, T>; 2],
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<()> {
        assert!(
            const { size_of::<T>() == 1 },
            "only `i8` is cut into chunks"
        );
        let (shape, len, zero_points) = (c.shape(), c.layout().len(), epilogue.zero_points());
        self.check_room::<i64>(len)?;
        let (mut totals, mut sums) = (memory::zeroed::<i64>(len)?, Tensor::<T::Acc>::zeros(shape)?);
        let [a_zero, b_zero] = zero_points.map(Element::cast);
        let plain = Epilogue::new().with_zero_points(a_zero, b_zero);
        let (axes, chunk) = (
            [a.shape().rank() - 1, b.shape().rank() - 2],
            deepest(zero_points),
        );
        let depth = a.shape()[axes[0]];
        for start in (0..depth).step_by(chunk) {
            let steps = start..depth.min(start + chunk);
            let (a, b) = (a.sliced(axes[0], steps.clone())?, b.sliced(axes[1], steps)?);
            let options = GemmOptions::new().with_executor(self.executor);
            batched_gemm(sums.view_mut(), a, b, &plain, options)?;
            for (total, sum) in totals.iter_mut().zip(sums.as_slice()) {
                *total += sum.to_i64();
            }
        }
        let mut result = Tensor::<O>::from_view(c.view())?;
        let (m, n) = (shape[shape.rank() - 2], shape[shape.rank() - 1]);
        for (index, (out, total)) in result.as_mut_slice().iter_mut().zip(totals).enumerate() {
            *out = narrow(epilogue.exactly(total.into(), out.to_i64(), index / n % m, index % n))?;
        }
        Ok(c.copy_from(result.view())?)
    }
}
