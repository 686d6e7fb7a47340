//! The rank-2 view that kernels work on: five words, cheap to slice in an inner loop.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use super::{Buffer, Shape};
use crate::{Element, Error, Result};

/// A borrowed matrix with any strides.
pub type MatrixView<'a, T> = MatrixViewBase<&'a [T], T>;

/// A mutably borrowed matrix, in which no two positions share an element.
pub type MatrixViewMut<'a, T> = MatrixViewBase<&'a mut [T], T>;

/// The type behind [`MatrixView`] and [`MatrixViewMut`].
///
/// For other strides than the constructors here offer, build a
/// [`TensorView`](crate::TensorView) and call [`into_matrix`](crate::TensorViewBase::into_matrix).
// `T` is a parameter because a field of type `B::Element` would make the view invariant in `B`, so
// that its lifetime could not be shortened.
#[derive(Clone, Copy)]
pub struct MatrixViewBase<B: Buffer, T = <B as Buffer>::Element> {
    /// Invariant: for each position, `row · strides[0] + column · strides[1]` from here is an
    /// element borrowed as `B` borrows. The product of the sizes that are not zero fits an `isize`.
    origin: NonNull<T>,
    size: [usize; 2],
    strides: [isize; 2],
    borrow: PhantomData<B>,
}

// SAFETY: a view grants exactly the access that `B` does.
unsafe impl<B: Buffer + Send, T: Send> Send for MatrixViewBase<B, T> {}
// SAFETY: as above.
unsafe impl<B: Buffer + Sync, T: Sync> Sync for MatrixViewBase<B, T> {}

impl<B: Buffer> MatrixViewBase<B> {
    /// Views a whole buffer as consecutive rows.
    ///
    /// # Errors
    ///
    /// Unless it has exactly `rows · columns` elements.
    #[inline]
    pub fn row_major(buffer: B, rows: usize, columns: usize) -> Result<Self> {
        let buffer = buffer.into_raw();
        let shape = || Shape::matrix(rows, columns);
        if rows.checked_mul(columns) != Some(buffer.len()) {
            return Err(Error::LengthMismatch {
                shape: shape(),
                found: buffer.len(),
            });
        }
        if isize::try_from(rows.max(columns)).is_err() {
            return Err(Error::Overflow { shape: shape() });
        }
        // SAFETY: the positions name each element of the buffer once.
        Ok(unsafe { Self::from_raw_parts(buffer.cast(), [rows, columns], [columns as isize, 1]) })
    }

    /// Views a whole buffer as consecutive columns.
    ///
    /// # Errors
    ///
    /// Unless it has exactly `rows · columns` elements.
    #[inline]
    pub fn column_major(buffer: B, rows: usize, columns: usize) -> Result<Self> {
        Self::row_major(buffer, columns, rows)
            .map(Self::transposed)
            .map_err(|error| match error {
                Error::LengthMismatch { found, .. } => Error::LengthMismatch {
                    shape: Shape::matrix(rows, columns),
                    found,
                },
                other => other,
            })
    }

    /// Views a buffer as a matrix of one column.
    #[inline]
    pub fn column_vector(buffer: B) -> Self {
        let buffer = buffer.into_raw();
        // SAFETY: the positions name each element of the buffer once.
        unsafe { Self::from_raw_parts(buffer.cast(), [buffer.len(), 1], [1, 1]) }
    }

    /// Views a buffer as a matrix of one row.
    #[inline]
    pub fn row_vector(buffer: B) -> Self {
        Self::column_vector(buffer).transposed()
    }

    /// Views memory that another library owns.
    ///
    /// # Safety
    ///
    /// For each position, `row · strides[0] + column · strides[1]` elements from `origin`, within
    /// one allocation, there must be an element that may be borrowed as `B` borrows. For a mutable
    /// view those elements must be distinct. The product of the sizes that are not zero must fit
    /// an `isize`.
    #[inline(always)]
    pub unsafe fn from_raw_parts(
        origin: NonNull<B::Element>,
        size: [usize; 2],
        strides: [isize; 2],
    ) -> Self {
        Self {
            origin,
            size,
            strides,
            borrow: PhantomData,
        }
    }

    /// The number of rows.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.size[0]
    }

    /// The number of columns.
    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.size[1]
    }

    /// The numbers of rows and columns.
    #[inline(always)]
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The size as a [`Shape`].
    #[inline]
    pub fn shape(&self) -> Shape {
        Shape::matrix(self.rows(), self.columns())
    }

    /// Whether there are no rows or no columns.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rows() == 0 || self.columns() == 0
    }

    /// The distance in elements to the next row, and to the next column.
    #[inline(always)]
    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// Whether the elements of each row follow one another, so that [`row`](Self::row) works.
    #[inline(always)]
    pub fn has_contiguous_rows(&self) -> bool {
        self.strides[1] == 1 || self.columns() <= 1
    }

    #[inline(always)]
    pub(super) fn origin(&self) -> NonNull<B::Element> {
        self.origin
    }

    /// The address of the element at (0, 0).
    #[inline(always)]
    pub fn as_ptr(&self) -> *const B::Element {
        self.origin.as_ptr()
    }

    /// Borrows the view for reading.
    #[inline(always)]
    pub fn view(&self) -> MatrixView<'_, B::Element> {
        // SAFETY: the same elements, for as long as `self` is borrowed.
        unsafe { MatrixView::from_raw_parts(self.origin, self.size, self.strides) }
    }

    /// The address of an element, or `None` outside the matrix.
    #[inline(always)]
    fn address(&self, row: usize, column: usize) -> Option<NonNull<B::Element>> {
        if row >= self.rows() || column >= self.columns() {
            return None;
        }
        let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
        // SAFETY: the position is inside the matrix.
        Some(unsafe { self.origin.offset(offset) })
    }

    /// The element at a position, or `None` outside the matrix.
    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> Option<B::Element> {
        // SAFETY: the address is that of an element.
        self.address(row, column)
            .map(|element| unsafe { element.read() })
    }

    /// Where a row lies, if it exists and is contiguous.
    #[inline(always)]
    fn row_address(&self, row: usize) -> Option<*mut B::Element> {
        let exists = row < self.rows() && self.has_contiguous_rows();
        exists.then(|| self.address(row, 0).unwrap_or(NonNull::dangling()).as_ptr())
    }

    /// A row as a slice, or `None` if there is no such row or rows are not contiguous.
    #[inline(always)]
    pub fn row(&self, row: usize) -> Option<&[B::Element]> {
        // SAFETY: the row's elements follow one another from that address.
        self.row_address(row)
            .map(|first| unsafe { slice::from_raw_parts(first, self.columns()) })
    }

    /// Swaps rows and columns.
    #[must_use]
    #[inline(always)]
    pub fn transposed(mut self) -> Self {
        self.size.swap(0, 1);
        self.strides.swap(0, 1);
        self
    }

    /// The part of the matrix that lies within both ranges, which may overhang it.
    #[must_use]
    #[inline(always)]
    pub fn block(mut self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let clip =
            |range: &Range<usize>, size: usize| range.end.min(size).saturating_sub(range.start);
        let size = [clip(&rows, self.rows()), clip(&columns, self.columns())];
        self.origin = self
            .address(rows.start, columns.start)
            .unwrap_or(self.origin);
        self.size = size;
        self
    }

    /// Two disjoint views: the first `rows` rows, or all if there are fewer, and the rest.
    #[inline(always)]
    pub fn split_rows(self, rows: usize) -> (Self, Self) {
        // SAFETY: the two copies are cut down to disjoint blocks before anyone can use them.
        let copy = unsafe { Self::from_raw_parts(self.origin, self.size, self.strides) };
        (
            self.block(0..rows, 0..usize::MAX),
            copy.block(rows..usize::MAX, 0..usize::MAX),
        )
    }

    /// Disjoint bands of `rows` rows each (at least one), from the top; the last may be shorter.
    #[inline(always)]
    pub fn row_chunks(self, rows: usize) -> impl ExactSizeIterator<Item = Self> {
        let rows = rows.max(1);
        (0..self.rows()).step_by(rows).map(move |start| {
            let whole = &self;
            // SAFETY: each copy is cut down to its own band before anyone can use it.
            let copy = unsafe { Self::from_raw_parts(whole.origin, whole.size, whole.strides) };
            copy.block(start..start.saturating_add(rows), 0..usize::MAX)
        })
    }

    /// Disjoint bands of `columns` columns each (at least one), from the left.
    #[inline(always)]
    pub fn column_chunks(self, columns: usize) -> impl ExactSizeIterator<Item = Self> {
        self.transposed().row_chunks(columns).map(Self::transposed)
    }

    /// The same view, if `C` has the same element type.
    ///
    /// # Safety
    ///
    /// `C` must borrow as `B` does.
    #[inline(always)]
    unsafe fn retyped<C: Buffer>(self) -> Result<MatrixViewBase<C>, Self> {
        if B::Element::DTYPE != C::Element::DTYPE {
            return Err(self);
        }
        // SAFETY: `Element` is sealed and each type has its own `DTYPE`, so the types are the same.
        Ok(unsafe { MatrixViewBase::from_raw_parts(self.origin.cast(), self.size, self.strides) })
    }

    /// Whether the whole matrix is one run of elements in row-major order.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        let rows_abut = self.rows() <= 1 || self.strides[0] == self.columns() as isize;
        self.is_empty() || (self.has_contiguous_rows() && rows_abut)
    }
}

impl<'a, T: Element> MatrixView<'a, T> {
    /// The elements as a slice, if they are contiguous in row-major order.
    #[inline(always)]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        let len = self.rows() * self.columns();
        // SAFETY: a contiguous matrix names every element of this range.
        self.is_contiguous()
            .then(|| unsafe { slice::from_raw_parts(self.as_ptr(), len) })
    }

    /// This view as one of `U` if that is its element type. Generic code uses it to take a path
    /// that only one type has.
    ///
    /// # Errors
    ///
    /// Gives the view back if `U` is another type than `T`.
    #[inline(always)]
    pub fn downcast<U: Element>(self) -> Result<MatrixView<'a, U>, Self> {
        // SAFETY: the same borrow.
        unsafe { self.retyped() }
    }
}

impl<'a, T: Element> MatrixViewMut<'a, T> {
    /// Borrows the view for writing, so that it can be used again afterwards.
    #[inline(always)]
    pub fn view_mut(&mut self) -> MatrixViewMut<'_, T> {
        // SAFETY: the same elements, for as long as `self` is mutably borrowed.
        unsafe { MatrixViewMut::from_raw_parts(self.origin, self.size, self.strides) }
    }

    /// The address of the element at (0, 0), for writing.
    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.origin.as_ptr()
    }

    /// The element at a position, or `None` outside the matrix.
    #[inline(always)]
    pub fn get_mut(&mut self, row: usize, column: usize) -> Option<&mut T> {
        // SAFETY: the address is that of an element, and `self` stays borrowed.
        self.address(row, column)
            .map(|mut element| unsafe { element.as_mut() })
    }

    /// A row as a slice, or `None` if there is no such row or rows are not contiguous.
    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> Option<&mut [T]> {
        let len = self.columns();
        // SAFETY: the row's elements follow one another from that address; `self` stays borrowed.
        self.row_address(row)
            .map(|first| unsafe { slice::from_raw_parts_mut(first, len) })
    }

    /// The elements as a slice, if they are contiguous in row-major order.
    #[inline(always)]
    pub fn into_slice(self) -> Option<&'a mut [T]> {
        let (first, len) = (self.origin.as_ptr(), self.rows() * self.columns());
        // SAFETY: a contiguous matrix names every element of this range, and `self` is consumed.
        self.is_contiguous()
            .then(|| unsafe { slice::from_raw_parts_mut(first, len) })
    }

    /// This view as one of `U` if that is its element type.
    ///
    /// # Errors
    ///
    /// Gives the view back if `U` is another type than `T`.
    #[inline(always)]
    pub fn downcast<U: Element>(self) -> Result<MatrixViewMut<'a, U>, Self> {
        // SAFETY: the same borrow.
        unsafe { self.retyped() }
    }
}
