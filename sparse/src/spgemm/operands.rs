//! Bringing any two formats to CSR, without paying for dimensions that are nearly all empty.

use alloc::vec::Vec;

use tilewise_core::{Executor, Scalar};

use super::SpgemmPlan;
use crate::convert::{as_csr, to_coo};
use crate::error::check_inner;
use crate::memory::collect;
use crate::{
    Coo, Csr, CsrCow, Result, SparseIndex, SparseMatrix, SparseOptions, SparseTensor, SparseView,
};

/// Whether `matrix` has no row offsets yet, and they would dwarf `entries` entries.
fn has_idle_rows<T: Scalar, I: SparseIndex>(matrix: SparseView<'_, T, I>, entries: usize) -> bool {
    matches!(matrix, SparseView::Coo(_) | SparseView::Csc(_))
        && matrix.shape().0 / 16 > entries + 64
}

/// Some rows or columns, in order. Each is renumbered to its place among them.
struct Kept<I>(Vec<I>);

impl<I: SparseIndex> Kept<I> {
    fn new(indices: &[I]) -> Result<Self> {
        let mut kept = collect(indices.iter().copied())?;
        kept.sort_unstable();
        kept.dedup();
        Ok(Self(kept))
    }

    fn place(&self, index: usize) -> Option<usize> {
        self.0.binary_search(&I::truncate(index)).ok()
    }

    /// These rows of `matrix`.
    fn rows_of<T: Scalar>(&self, matrix: SparseView<'_, T, I>) -> Result<Csr<T, I>> {
        let triplets = matrix
            .entries()
            .filter_map(|(row, col, value)| Some((self.place(row)?, col, value)));
        Coo::from_triplets((self.0.len(), matrix.shape().1), triplets)?.to_csr()
    }
}

/// CSR matrices with the product `a · b`. Their inner dimension may be smaller.
pub(super) fn in_csr<'a, T: Scalar, I: SparseIndex>(
    a: SparseView<'a, T, I>,
    b: SparseView<'a, T, I>,
) -> Result<[CsrCow<'a, T, I>; 2]> {
    check_inner(a.shape(), b.shape())?;
    let a = as_csr(a)?;
    if !has_idle_rows(b, a.nnz() + b.nnz()) {
        return Ok([a, as_csr(b)?]);
    }
    let inner = Kept::new(a.indices())?;
    let shape = (a.shape().0, inner.0.len());
    let (offsets, mut cols, values) = a.into_owned()?.into_parts();
    cols.iter_mut()
        .for_each(|col| *col = I::truncate(inner.0.partition_point(|kept| kept < col)));
    Ok([
        Csr::trusted(shape, offsets, cols, values).into(),
        inner.rows_of(b)?.into(),
    ])
}

/// `a · b`, in the format that takes least converting.
pub(crate) fn in_best_format<T: Scalar, I: SparseIndex>(
    a: SparseView<'_, T, I>,
    b: SparseView<'_, T, I>,
    executor: &dyn Executor,
) -> Result<SparseMatrix<T, I>> {
    check_inner(a.shape(), b.shape())?;
    let multiply = |a: SparseView<'_, T, I>, b: SparseView<'_, T, I>| {
        SpgemmPlan::new(a, b, &SparseOptions::new())?.into_product(executor)
    };
    let rows = match (a, b) {
        (SparseView::Csc(a), SparseView::Csc(b)) => {
            return Ok(multiply(
                SparseView::Csr(b.transposed()),
                SparseView::Csr(a.transposed()),
            )?
            .transposed()
            .into());
        }
        (SparseView::Coo(coo), _) if has_idle_rows(a, a.nnz()) => Kept::new(coo.row_indices())?,
        (SparseView::Csc(csc), _) if has_idle_rows(a, a.nnz()) => Kept::new(csc.indices())?,
        _ => return Ok(multiply(a, b)?.into()),
    };
    let (mut places, cols, values) =
        to_coo(multiply(rows.rows_of(a)?.as_sparse(), b)?.into())?.into_parts();
    places
        .iter_mut()
        .for_each(|place| *place = rows.0[place.index()]);
    Ok(Coo::new((a.shape().0, b.shape().1), places, cols, values)?.into())
}
