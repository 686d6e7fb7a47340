//! What a plan keeps of the CSR matrix that its layout was made from.
//!
//! Arrays that are borrowed or shared cost nothing, and stay. The others are kept only if the
//! layout needs them, so that a plan is little larger than its layout.

use alloc::borrow::Cow;

use tilewise_core::{Element, Executor};

use super::layout::Layout;
use crate::assemble::check_size;
use crate::format::work_before;
use crate::memory::{copy_on, zeroed_on};
use crate::split::{Bands, share, take};
use crate::storage::{Lent, Shared};
use crate::{Csr, CsrCow, CsrView, PatternCow, PatternView, Result, SparseIndex, Storage};

#[derive(Clone, Debug)]
pub(super) struct Source<'a, T: Element, I> {
    shape: (usize, usize),
    offsets: Lent<'a, I>,
    indices: Option<Lent<'a, I>>,
    values: Option<Cow<'a, [T]>>,
}

/// The matrix's offsets, and its indices if the layout [needs them](Layout::needs_columns).
#[derive(Clone, Copy)]
pub(super) struct Outline<'a, I> {
    pub offsets: &'a [I],
    pub indices: &'a [I],
}

impl<'a, T: Element, I: SparseIndex> Source<'a, T, I> {
    pub(super) fn new(a: CsrCow<'a, T, I>, layout: &Layout<T, I>) -> Self {
        let (shape, (pattern, values)) = (a.shape(), a.into_pattern_and_values());
        let (offsets, indices) = pattern.into_storage();
        let keeps_values = layout.needs_values() || matches!(values, Cow::Borrowed(_));
        Self {
            shape,
            offsets,
            indices: Some(indices),
            values: keeps_values.then_some(values),
        }
    }

    pub(super) fn shape(&self) -> (usize, usize) {
        self.shape
    }

    pub(super) fn outline(&self) -> Outline<'_, I> {
        Outline {
            offsets: &self.offsets,
            indices: self.indices.as_deref().unwrap_or_default(),
        }
    }

    /// The whole matrix, if it has been kept.
    pub(super) fn matrix(&self) -> Option<CsrView<'_, T, I>> {
        let (indices, values) = (self.indices.as_deref()?, self.values.as_deref()?);
        Some(CsrView::trusted(self.shape, &self.offsets, indices, values))
    }

    /// The whole matrix, with whatever is missing read back from the layout.
    pub(super) fn recover(
        &self,
        layout: &Layout<T, I>,
        executor: &dyn Executor,
    ) -> Result<CsrCow<'_, T, I>> {
        if let Some(matrix) = self.matrix() {
            return Ok(matrix.into());
        }
        let (offsets, nnz) = (&self.offsets[..], self.offsets[self.shape.0].index());
        let (mut indices, mut values) = (zeroed_on(nnz, executor)?, zeroed_on(nnz, executor)?);
        let (mut rest, work) = ((&mut indices[..], &mut values[..]), |row| {
            work_before(offsets, row)
        });
        let mut parts = Bands::new(self.shape.0, executor, &work).map(|rows| {
            let rows = layout.cut_at(rows.start)..layout.cut_at(rows.end);
            let len = offsets[rows.end].index() - offsets[rows.start].index();
            (rows, take(&mut rest.0, len), take(&mut rest.1, len))
        });
        share(executor, &mut parts, &|(rows, indices, values)| {
            let first = offsets[rows.start].index();
            layout.read_back(self.outline(), rows, &mut |entry| {
                indices[entry.position - first] = I::truncate(entry.col);
                values[entry.position - first] = entry.value;
            });
        });
        Ok(Csr::trusted(self.shape, copy_on(offsets, executor)?, indices, values).into())
    }

    /// The matrix's pattern, read back from the layout if it has not been kept.
    pub(super) fn pattern(
        &self,
        layout: &Layout<T, I>,
        executor: &dyn Executor,
    ) -> Result<PatternCow<'_, I>> {
        Ok(match &self.indices {
            Some(indices) => PatternView::trusted(self.shape, &self.offsets, indices).into(),
            None => self.recover(layout, executor)?.into_pattern_and_values().0,
        })
    }

    /// Takes the values of a matrix with the same pattern. If that matrix shares its pattern, the
    /// pattern is taken too, so that the next matrix that shares it is recognised by its address.
    pub(super) fn adopt(
        &mut self,
        a: CsrCow<'_, T, I>,
        layout: &Layout<T, I>,
        executor: &dyn Executor,
    ) -> Result<()> {
        let (pattern, values) = a.into_pattern_and_values();
        self.values = own_values(layout.needs_values().then_some(values), executor)?;
        if let (Lent::Shared(offsets), Lent::Shared(indices)) = pattern.into_storage() {
            (self.offsets, self.indices) = (Lent::Shared(offsets), Some(Lent::Shared(indices)));
        }
        Ok(())
    }

    /// Copies the borrowed arrays that the layout needs, and forgets the other borrowed ones.
    pub(super) fn into_owned(
        self,
        layout: &Layout<T, I>,
        executor: &dyn Executor,
        limit: u64,
    ) -> Result<Source<'static, T, I>> {
        check_size::<T, I>(self.offsets[self.shape.0].index() as u64, limit)?;
        let own = |array: Lent<'_, I>| -> Result<Lent<'static, I>> {
            Ok(Lent::Shared(match array {
                Lent::Borrowed(array) => Shared::from_array(copy_on(array, executor)?),
                Lent::Shared(array) => array,
            }))
        };
        let stays =
            |indices: &Lent<'_, I>| layout.needs_columns() || matches!(indices, Lent::Shared(_));
        Ok(Source {
            shape: self.shape,
            offsets: own(self.offsets)?,
            indices: self.indices.filter(stays).map(own).transpose()?,
            values: own_values(self.values.filter(|_| layout.needs_values()), executor)?,
        })
    }
}

fn own_values<T: Element>(
    values: Option<Cow<'_, [T]>>,
    executor: &dyn Executor,
) -> Result<Option<Cow<'static, [T]>>> {
    Ok(match values {
        Some(Cow::Borrowed(values)) => Some(copy_on(values, executor)?.into()),
        Some(Cow::Owned(values)) => Some(values.into()),
        None => None,
    })
}
