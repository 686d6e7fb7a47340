//! Bringing any two formats to CSR, without paying for dimensions that are nearly all empty.

use tilewise_core::Scalar;

use crate::convert::csr_within;
use crate::error::{check_inner, check_operand};
use crate::hypersparse::{Renumbering, is_hypersparse};
use crate::memory::{check_limit, copy};
use crate::storage::{Lent, Shared, Storage};
use crate::{CsrCow, Format, PatternCow, PatternView, Result, SparseIndex, SparseTensor};

/// A and B, in CSR.
pub(super) type Factors<'a, T, I> = [CsrCow<'a, T, I>; 2];

/// The parts of the factors' shapes that are lost when their empty rows and columns are left out.
#[derive(Clone, Debug)]
pub(super) struct Frame<I> {
    /// The rows of A, and so of the result, that are kept.
    pub rows: Renumbering<I>,
    /// The shape of the caller's B.
    b_shape: (usize, usize),
}

impl<I: SparseIndex> Frame<I> {
    /// The shape of the caller's result.
    pub(super) fn shape(&self) -> (usize, usize) {
        (self.rows.len(), self.b_shape.1)
    }

    /// [`in_csr`] for factors that must have the same positions as those that gave this frame and
    /// these `patterns`.
    pub(super) fn refit<'a, T: Scalar>(
        &self,
        patterns: [PatternView<'_, I>; 2],
        [a, b]: [&'a dyn SparseTensor<T, I>; 2],
        limit: u64,
    ) -> Result<Factors<'a, T, I>> {
        check_operand("the new A", a.shape(), (self.rows.len(), self.b_shape.0))?;
        check_operand("the new B", b.shape(), self.b_shape)?;
        let (frame, [a, b]) = in_csr([a, b], limit)?;
        self.rows
            .check_same(patterns[0], (&frame.rows, a.pattern().view()))?;
        patterns[1].check_same(b.pattern().view())?;
        Ok([a, b])
    }
}

/// CSR matrices whose product has the rows of `a · b` that the frame keeps. Their inner dimension
/// may be smaller.
pub(super) fn in_csr<'a, T: Scalar, I: SparseIndex>(
    [a, b]: [&'a dyn SparseTensor<T, I>; 2],
    limit: u64,
) -> Result<(Frame<I>, Factors<'a, T, I>)> {
    let b_shape = b.shape();
    check_inner(a.shape(), b_shape)?;
    let rows = Renumbering::of(&[a.as_sparse()], limit)?;
    let a = rows.squeeze(a, limit)?;
    let factors =
        if b.format() != Format::Csr && is_hypersparse(b_shape.0, a.values().len() + b.nnz()) {
            let (pattern, values) = a.into_pattern_and_values();
            let (inner, pattern) = without_empty_columns(pattern, limit)?;
            [CsrCow::on(pattern, values), inner.squeeze(b, limit)?]
        } else {
            [a, csr_within(b, limit)?]
        };
    Ok((Frame { rows, b_shape }, factors))
}

/// The columns that hold an entry, and the pattern that has only those.
pub(super) fn without_empty_columns<I: SparseIndex>(
    pattern: PatternCow<'_, I>,
    limit: u64,
) -> Result<(Renumbering<I>, PatternCow<'_, I>)> {
    let (rows, cols) = pattern.shape();
    check_limit::<I>(pattern.nnz() as u64, limit)?;
    let kept = Renumbering::only(cols, copy(pattern.indices())?);
    let mut places = copy(pattern.indices())?;
    for col in &mut places {
        *col = I::truncate(kept.place(col.index()).unwrap_or_default());
    }
    let (shape, offsets) = ((rows, kept.count()), pattern.into_storage().0);
    Ok((
        kept,
        PatternCow::trusted(shape, offsets, Lent::Shared(Shared::from_array(places))),
    ))
}
