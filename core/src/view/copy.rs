//! Filling views and copying between them.

use super::{MatrixView, MatrixViewMut, TensorView, TensorViewMut};
use crate::{Element, Error, Result};

/// The side of the squares in which a transposing copy proceeds. Both squares stay in the
/// first-level cache, so each line is fetched once.
const SQUARE: usize = 16;

impl<T: Element> TensorViewMut<'_, T> {
    /// Sets every element to `value`.
    pub fn fill(&mut self, value: T) {
        match self.view_mut().into_slice() {
            Some(elements) => elements.fill(value),
            None => self.iter_mut().for_each(|element| *element = value),
        }
    }

    /// Copies `source`, converting each element by [`Element::cast`].
    ///
    /// # Errors
    ///
    /// If the shapes differ.
    pub fn copy_from<U: Element>(&mut self, source: TensorView<'_, U>) -> Result<()> {
        let (expected, found) = (self.shape(), source.shape());
        if expected != found {
            return Err(Error::ShapeMismatch { expected, found });
        }
        if let (Some(to), Some(from)) = (self.view_mut().into_slice(), source.as_slice()) {
            copy_run(to, from);
        } else {
            let pairs = self.view_mut().into_matrices().zip(source.into_matrices());
            pairs.for_each(|(to, from)| copy_matrix(to, from));
        }
        Ok(())
    }
}

fn copy_matrix<T: Element, U: Element>(mut to: MatrixViewMut<'_, T>, mut from: MatrixView<'_, U>) {
    if !to.has_contiguous_rows() {
        (to, from) = (to.transposed(), from.transposed());
    }
    if to.has_contiguous_rows() && from.has_contiguous_rows() {
        for row in 0..to.rows() {
            copy_run(
                to.row_mut(row).unwrap_or_default(),
                from.row(row).unwrap_or_default(),
            );
        }
        return;
    }
    for (to, from) in to.row_chunks(SQUARE).zip(from.row_chunks(SQUARE)) {
        for (mut to, from) in to.column_chunks(SQUARE).zip(from.column_chunks(SQUARE)) {
            for row in 0..to.rows() {
                for column in 0..to.columns() {
                    if let (Some(to), Some(from)) = (to.get_mut(row, column), from.get(row, column))
                    {
                        *to = from.cast();
                    }
                }
            }
        }
    }
}

fn copy_run<T: Element, U: Element>(to: &mut [T], from: &[U]) {
    to.iter_mut()
        .zip(from)
        .for_each(|(to, from)| *to = from.cast());
}
