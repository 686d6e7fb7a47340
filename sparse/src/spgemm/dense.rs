//! Values from a dense copy of B, where it has few empty positions. The pattern is still exact.
//!
//! An SpMM plan multiplies A by that copy, and makes A dense too if that is faster.

use alloc::vec::Vec;

use tilewise_core::simd::Isa;
use tilewise_core::{AlignedVec, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};

use super::forecast::Forecast;
use crate::lanes::all_finite;
use crate::memory::zeroed;
use crate::options::area;
use crate::split::{Bands, share, with_rows};
use crate::{CsrView, Result, SparseIndex, SparseOptions, SpmmPlan};

/// B is made dense a multiple of this many columns at a time.
const COLUMN_STEP: usize = 32;

/// The whole row-major product, whose rows are [`stride`] apart. It is `None` if A is not finite,
/// since an infinity or NaN times the zeros that stand for B's absent entries would give NaN.
pub(super) fn product<T: Scalar, I: SparseIndex>(
    [a, b]: [CsrView<'_, T, I>; 2],
    (isa, memory_limit): (Isa, u64),
    executor: &dyn Executor,
) -> Result<Option<Vec<T>>> {
    if !all_finite(isa, a.values()) {
        return Ok(None);
    }
    let nnz = b.values().len();
    let ((rows, depth), width, stride) = (
        a.shape(),
        panel_width(b.shape(), nnz),
        stride(b.shape(), nnz),
    );
    let (mut product, mut panel) = (zeroed(rows * stride)?, AlignedVec::zeroed(depth * width)?);
    let options = SparseOptions::new()
        .with_isa(isa)
        .with_memory_limit(memory_limit)
        .with_expected_runs((stride / width) as u64);
    let mut plan = SpmmPlan::new(a.into(), width, &options)?;
    let panels = MatrixViewMut::row_major(&mut product[..], rows, stride)?.column_chunks(width);
    for (left, sums) in (0..).step_by(width).zip(panels) {
        let work_before = |row| (row * width) as u64;
        let bands = Bands::new(depth, executor, &work_before);
        share(
            executor,
            &mut with_rows(bands, MatrixViewMut::row_major(&mut panel, depth, width)?),
            &|(rows, mut band)| {
                for (within, row) in rows.enumerate() {
                    let (dense, span) = (
                        band.row_mut(within).unwrap_or_default(),
                        b.pattern().span_within(row, left..left + width),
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

/// The columns in a dense panel of B: enough that the panel takes about as much memory as the
/// sparse B, rounded to whole vectors.
fn panel_width((depth, cols): (usize, usize), nnz: usize) -> usize {
    let widest = (nnz / depth.max(1))
        .next_multiple_of(COLUMN_STEP)
        .max(COLUMN_STEP);
    cols.div_ceil(cols.div_ceil(widest).max(1))
        .next_multiple_of(if cols > COLUMN_STEP { COLUMN_STEP } else { 8 })
        .max(1)
}

/// B's width, rounded up to whole panels.
pub(super) fn stride(b_shape: (usize, usize), nnz: usize) -> usize {
    b_shape.1.next_multiple_of(panel_width(b_shape, nnz))
}

/// The number of values in the dense product and in the dense copies of B.
pub(super) fn storage(Forecast { a, b, .. }: &Forecast) -> u64 {
    area((a.shape.0, b.shape.1)).saturating_add(area(b.shape))
}
