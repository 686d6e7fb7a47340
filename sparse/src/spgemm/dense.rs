//! Values from a dense copy of B, where it has few empty positions. The pattern is still exact.
//!
//! What multiplies that copy is a SpMM plan, which makes A dense too if that wins.

use alloc::vec::Vec;

use tilewise_core::simd::Isa;
use tilewise_core::{AlignedVec, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};

use crate::lanes::is_all_finite;
use crate::memory::zeroed;
use crate::split::{bands, with_rows};
use crate::{CsrView, Result, SparseIndex, SparseOptions, SpmmPlan};

/// B is made dense a multiple of this many columns at a time.
const COLUMN_STEP: usize = 32;

/// The whole row-major product, or `None` if A is not finite: the zeros that stand for B's absent
/// entries would then show. Its rows are [`stride`] apart.
pub(super) fn product<T: Scalar, I: SparseIndex>(
    [a, b]: [CsrView<'_, T, I>; 2],
    isa: Isa,
    executor: &dyn Executor,
) -> Result<Option<Vec<T>>> {
    if !is_all_finite(isa, MatrixView::row_vector(a.values())) {
        return Ok(None);
    }
    let ((rows, depth), width, stride) = (a.shape(), panel_width(b), stride(b));
    let (mut product, mut panel) = (zeroed(rows * stride)?, AlignedVec::zeroed(depth * width)?);
    let options = SparseOptions::new()
        .with_isa(isa)
        .with_expected_runs((stride / width) as u64);
    let mut plan = SpmmPlan::new(a.into(), width, &options)?;
    let panels = MatrixViewMut::row_major(&mut product[..], rows, stride)?.column_chunks(width);
    for (left, sums) in (0..).step_by(width).zip(panels) {
        let bands = bands(depth, executor, |row| (row * width) as u64);
        executor.for_each(
            with_rows(bands, MatrixViewMut::row_major(&mut panel, depth, width)?),
            |(rows, mut band)| {
                for (within, row) in rows.enumerate() {
                    let (dense, span) = (
                        band.row_mut(within).unwrap_or_default(),
                        b.span_within(row, left..left + width),
                    );
                    dense.fill(T::ZERO);
                    for (col, &value) in b.indices()[span.clone()].iter().zip(&b.values()[span]) {
                        dense[col.index() - left] = value;
                    }
                }
            },
        );
        plan.run(
            sums,
            MatrixView::row_major(&panel, depth, width)?,
            &Epilogue::new(),
            executor,
        )?;
    }
    Ok(Some(product))
}

/// So many columns that a panel takes about the memory of B, in whole vectors.
fn panel_width<T: Scalar, I: SparseIndex>(b: CsrView<'_, T, I>) -> usize {
    let ((depth, cols), nnz) = (b.shape(), b.values().len());
    let widest = (nnz / depth.max(1))
        .next_multiple_of(COLUMN_STEP)
        .max(COLUMN_STEP);
    cols.div_ceil(cols.div_ceil(widest).max(1))
        .next_multiple_of(if cols > COLUMN_STEP { COLUMN_STEP } else { 8 })
        .max(1)
}

/// B's width, rounded up to whole panels.
pub(super) fn stride<T: Scalar, I: SparseIndex>(b: CsrView<'_, T, I>) -> usize {
    b.shape().1.next_multiple_of(panel_width(b))
}
