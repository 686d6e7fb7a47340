//! Values from the dense kernel, for operands with few empty positions. The pattern is still exact.

use alloc::vec::Vec;

use tilewise_core::simd::Isa;
use tilewise_core::{Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};
use tilewise_stage::{GemmOptions, PlanOptions, gemm};

use crate::lanes::is_all_finite;
use crate::memory::zeroed;
use crate::{CsrView, Result, SparseIndex};

/// The operands are made dense this many inner indices at a time, which bounds the memory.
const SLAB: usize = 256;

/// The whole row-major product, or `None` if an operand is not finite: the zeros that stand for
/// absent entries would then show.
pub(super) fn product<T: Scalar, I: SparseIndex>(
    [a, b]: [CsrView<'_, T, I>; 2],
    isa: Isa,
    executor: &dyn Executor,
) -> Result<Option<Vec<T>>> {
    if ![a, b]
        .iter()
        .all(|operand| is_all_finite(isa, MatrixView::row_vector(operand.values())))
    {
        return Ok(None);
    }
    let ((rows, depth), cols) = (a.shape(), b.shape().1);
    let mut product = zeroed(rows * cols)?;
    let (mut left, mut right) = (
        zeroed(rows * SLAB.min(depth))?,
        zeroed(SLAB.min(depth) * cols)?,
    );
    let (options, epilogue) = (
        PlanOptions::new().with_isa(isa),
        Epilogue::new().with_beta(T::ONE),
    );
    for first in (0..depth).step_by(SLAB) {
        let slab = SLAB.min(depth - first);
        let (left, right) = (&mut left[..rows * slab], &mut right[..slab * cols]);
        left.fill(T::ZERO);
        right.fill(T::ZERO);
        for (row, dense) in left.chunks_exact_mut(slab).enumerate() {
            let span = a.span_within(row, first..first + slab);
            for (col, &value) in a.indices()[span.clone()].iter().zip(&a.values()[span]) {
                dense[col.index() - first] = value;
            }
        }
        for (row, dense) in (first..).zip(right.chunks_exact_mut(cols.max(1))) {
            b.pairs(row)
                .for_each(|(col, value)| dense[col.index()] = value);
        }
        gemm(
            MatrixViewMut::row_major(&mut product[..], rows, cols)?,
            MatrixView::row_major(&*left, rows, slab)?,
            MatrixView::row_major(&*right, slab, cols)?,
            &epilogue,
            GemmOptions::new()
                .with_executor(executor)
                .with_plan_options(&options),
        )?;
    }
    Ok(Some(product))
}
