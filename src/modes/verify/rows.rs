//! Operands of any layout and type, as rows of one type.

use std::ops::Range;

use tilewise_core::{Element, MatrixView, Shape, TensorView, with_dtype};
use tilewise_sparse::dispatch::{DispatchError, Operand};
use tilewise_sparse::{CooBase, CooView, CsrView, SparseIndex, SparseTensor, SparseView, Storage};

/// Every column of a row.
pub(super) const WHOLE: Range<usize> = 0..usize::MAX;

/// A matrix that can be read a row at a time, with its values as `V`.
pub(super) trait Rows<V> {
    /// Calls `visit` with the column and value of each entry that a row stores within `columns`.
    fn visit(&self, row: usize, columns: Range<usize>, visit: &mut dyn FnMut(usize, V));

    /// The first row from `row` on that stores an entry.
    fn next_row(&self, row: usize) -> Option<usize>;

    /// The column of the entry of a row that is `count` entries on from `column`, if there is one.
    fn skip(&self, row: usize, column: usize, count: usize) -> Option<usize>;
}

/// Matrices of one size. A sparse matrix stands for every one of them.
pub(super) trait Batch<V> {
    fn matrix(&self, nth: usize) -> Box<dyn Rows<V> + '_>;
}

/// A host operand, given the shape `own` and then broadcast to `batched`.
pub(super) fn batch<'a, V: Element>(
    x: &'a dyn Operand,
    own: Shape,
    batched: Shape,
) -> Result<Box<dyn Batch<V> + 'a>, DispatchError> {
    with_dtype!(x.dtype(), T => Ok(match x.is_sparse() {
        false => Box::new(x.dense::<T>()?.reshaped(own)?.broadcast(batched)?),
        true => match x.sparse::<T>()? {
            SparseView::Csr(csr) => Box::new(csr),
            SparseView::Coo(coo) if coo.is_canonical() => Box::new(coo),
            // Unlike CSR, this takes no memory for empty rows.
            other => Box::new(other.to_coo()?),
        },
    }))
}

impl<T: Element, V: Element> Batch<V> for TensorView<'_, T> {
    fn matrix(&self, mut nth: usize) -> Box<dyn Rows<V> + '_> {
        const INSIDE: &str = "the batch has that matrix";
        let (shape, mut view) = (self.shape(), *self);
        for axis in (0..shape.rank() - 2).rev() {
            view = view.select(axis, nth % shape[axis]).expect(INSIDE);
            nth /= shape[axis];
        }
        Box::new(view.into_matrix().expect(INSIDE))
    }
}

impl<T: Element, I: SparseIndex, V: Element> Batch<V> for CsrView<'_, T, I> {
    fn matrix(&self, _: usize) -> Box<dyn Rows<V> + '_> {
        Box::new(*self)
    }
}

impl<T: Element, I: SparseIndex, V: Element, S, X> Batch<V> for CooBase<S, X>
where
    S: Storage<Item = T>,
    X: Storage<Item = I>,
{
    fn matrix(&self, _: usize) -> Box<dyn Rows<V> + '_> {
        Box::new(self.view())
    }
}

impl<T: Element, V: Element> Rows<V> for MatrixView<'_, T> {
    fn visit(&self, row: usize, columns: Range<usize>, visit: &mut dyn FnMut(usize, V)) {
        for column in columns.start..columns.end.min(self.columns()) {
            visit(column, self.get(row, column).unwrap_or_default().cast());
        }
    }

    fn next_row(&self, row: usize) -> Option<usize> {
        (row < self.rows() && self.columns() > 0).then_some(row)
    }

    fn skip(&self, _: usize, column: usize, count: usize) -> Option<usize> {
        Some(column + count).filter(|&column| column < self.columns())
    }
}

impl<T: Element, I: SparseIndex, V: Element> Rows<V> for CsrView<'_, T, I> {
    fn visit(&self, row: usize, columns: Range<usize>, visit: &mut dyn FnMut(usize, V)) {
        visit_within(self.row(row).unwrap_or_default(), columns, visit);
    }

    fn next_row(&self, row: usize) -> Option<usize> {
        let (start, ends) = self.offsets().get(row..)?.split_first()?;
        let empty = match ends.first()?.index() > start.index() {
            true => 0,
            false => ends.partition_point(|end| end.index() == start.index()),
        };
        (empty < ends.len()).then_some(row + empty)
    }

    fn skip(&self, row: usize, column: usize, count: usize) -> Option<usize> {
        nth_from(self.row(row)?.0, column, count)
    }
}

/// The entries are sorted, and no position has two.
impl<T: Element, I: SparseIndex, V: Element> Rows<V> for CooView<'_, T, I> {
    fn visit(&self, row: usize, columns: Range<usize>, visit: &mut dyn FnMut(usize, V)) {
        let span = span(self.row_indices(), row);
        let entries = (&self.column_indices()[span.clone()], &self.values()[span]);
        visit_within(entries, columns, visit);
    }

    fn next_row(&self, row: usize) -> Option<usize> {
        nth_from(self.row_indices(), row, 0)
    }

    fn skip(&self, row: usize, column: usize, count: usize) -> Option<usize> {
        let columns = &self.column_indices()[span(self.row_indices(), row)];
        nth_from(columns, column, count)
    }
}

/// How many of the sorted `indices` are below `index`.
fn below<I: SparseIndex>(indices: &[I], index: usize) -> usize {
    match index {
        0 => 0,
        _ => indices.partition_point(|other| other.index() < index),
    }
}

fn span<I: SparseIndex>(rows: &[I], row: usize) -> Range<usize> {
    below(rows, row)..below(rows, row + 1)
}

fn nth_from<I: SparseIndex>(indices: &[I], index: usize, nth: usize) -> Option<usize> {
    Some(indices.get(below(indices, index) + nth)?.index())
}

fn visit_within<T: Element, I: SparseIndex, V: Element>(
    (indices, values): (&[I], &[T]),
    columns: Range<usize>,
    visit: &mut dyn FnMut(usize, V),
) {
    let first = below(indices, columns.start);
    let entries = indices[first..].iter().zip(&values[first..]);
    for (column, value) in entries.take_while(|(column, _)| column.index() < columns.end) {
        visit(column.index(), value.cast());
    }
}
