//! The sizes of a product.

use crate::{Error, Mnk, Result, Shape};

/// The sizes of a product, by the rules of NumPy's `matmul`: a vector on the left is a row, a
/// vector on the right is a column, and the axes before the last two are batches that broadcast.
///
/// ```
/// use tilewise_core::{Mnk, ProductShape, Shape};
///
/// let shape = ProductShape::of(Shape::new([5, 2, 3])?, Shape::new([3])?)?;
/// assert_eq!(shape.size, Mnk::new(2, 1, 3));
/// assert_eq!(shape.result(), [5, 2]);
/// # Ok::<(), tilewise_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProductShape {
    /// The batch axes.
    pub batch: Shape,
    /// The size of each product in the batch.
    pub size: Mnk,
    /// Whether A is a vector, so that the result has no axis of rows.
    pub left_is_vector: bool,
    /// Whether B is a vector, so that the result has no axis of columns.
    pub right_is_vector: bool,
}

impl ProductShape {
    /// The product of operands with the shapes `a` and `b`.
    ///
    /// # Errors
    ///
    /// If an operand is a scalar, the inner sizes differ, or the batches do not broadcast.
    #[inline(always)]
    pub fn of(a: Shape, b: Shape) -> Result<Self> {
        let mismatch = || Error::Product { a, b };
        let (a_batch, m, k): (&[usize], _, _) = match *a {
            [] => return Err(mismatch()),
            [k] => (&[], 1, k),
            [ref batch @ .., m, k] => (batch, m, k),
        };
        let (b_batch, n): (&[usize], _) = match *b {
            [depth] if depth == k => (&[], 1),
            [ref batch @ .., depth, n] if depth == k => (batch, n),
            _ => return Err(mismatch()),
        };
        let batch = match (a_batch, b_batch) {
            ([], []) => Shape::default(),
            _ => broadcast(a_batch, b_batch).ok_or_else(mismatch)?,
        };
        Ok(Self {
            batch,
            size: Mnk::new(m, n, k),
            left_is_vector: a.rank() == 1,
            right_is_vector: b.rank() == 1,
        })
    }

    /// The shape of the result, which lacks the axis that a vector operand lacks.
    #[inline]
    pub fn result(&self) -> Shape {
        let mut shape = self.batch;
        if !self.left_is_vector {
            shape.push(self.size.m);
        }
        if !self.right_is_vector {
            shape.push(self.size.n);
        }
        shape
    }

    /// Whether `sizes` are those of the [`result`](Self::result).
    #[inline]
    pub fn has_result(&self, sizes: &[usize]) -> bool {
        let Mnk { m, n, .. } = self.size;
        let batch = match (self.left_is_vector, self.right_is_vector, sizes) {
            (false, false, [batch @ .., rows, columns]) if (*rows, *columns) == (m, n) => batch,
            (false, true, [batch @ .., rows]) if *rows == m => batch,
            (true, false, [batch @ .., columns]) if *columns == n => batch,
            (true, true, batch) => batch,
            _ => return false,
        };
        batch.iter().eq(self.batch.iter())
    }

    /// The shapes of C, A and B as batches of matrices, each with all the batch axes.
    #[inline]
    pub fn as_matrices(&self) -> [Shape; 3] {
        let Mnk { m, n, k } = self.size;
        [[m, n], [m, k], [k, n]].map(|[rows, columns]| {
            let mut shape = self.batch;
            shape.push(rows);
            shape.push(columns);
            shape
        })
    }

    /// How many products the batch holds, or `usize::MAX` if more than that.
    #[inline]
    pub fn count(&self) -> usize {
        let sizes = self.batch.iter();
        sizes.fold(1, |count, &size| size.saturating_mul(count))
    }
}

fn broadcast(a: &[usize], b: &[usize]) -> Option<Shape> {
    Shape::new(a).ok()?.broadcast_with(Shape::new(b).ok()?).ok()
}
