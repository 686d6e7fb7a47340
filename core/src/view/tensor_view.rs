//! A layout over borrowed memory.
//!
//! A view borrows only the elements that its layout names, not the gaps between them, which is
//! what lets a mutable view split into interleaved parts. So it holds a pointer, not a slice.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use super::{Buffer, ClampMode, Layout, MatrixViewBase, Shape};
use crate::{Element, Error, Result};

/// A borrowed tensor with any strides. Start one with [`TensorView::new`].
pub type TensorView<'a, T> = TensorViewBase<&'a [T], T>;

/// A mutably borrowed tensor, in which no two coordinates share an element.
pub type TensorViewMut<'a, T> = TensorViewBase<&'a mut [T], T>;

/// The type behind [`TensorView`] and [`TensorViewMut`].
///
/// Methods that make a new view consume the old one and copy no element. A shared view is `Copy`;
/// to keep a mutable one, call them on its [`view_mut`](Self::view_mut).
// `T` is a parameter because a field of type `B::Element` would make the view invariant in `B`, so
// that its lifetime could not be shortened.
#[derive(Clone, Copy)]
pub struct TensorViewBase<B: Buffer, T = <B as Buffer>::Element> {
    /// Invariant: each of the layout's offsets from this pointer leads to an element, which the
    /// view borrows in the way that `B` does (shared or mutable).
    base: NonNull<T>,
    layout: Layout,
    clamp_mode: ClampMode<T>,
    borrow: PhantomData<B>,
}

// SAFETY: a view grants exactly the access that `B` does.
unsafe impl<B: Buffer + Send, T: Send> Send for TensorViewBase<B, T> {}
// SAFETY: as above.
unsafe impl<B: Buffer + Sync, T: Sync> Sync for TensorViewBase<B, T> {}

impl<B: Buffer> TensorViewBase<B> {
    /// Views `buffer` through a ready-made layout.
    ///
    /// # Errors
    ///
    /// If the buffer is too short, or the view is mutable and the layout overlaps itself.
    pub fn from_layout(buffer: B, layout: Layout) -> Result<Self> {
        let buffer = buffer.into_raw();
        let (needed, found) = (layout.span(), buffer.len());
        if needed > found {
            return Err(Error::BufferTooShort { needed, found });
        }
        if B::MUTABLE && layout.has_overlap() {
            return Err(Error::Overlap {
                shape: layout.shape(),
            });
        }
        // SAFETY: the checks above, on a buffer that `B` borrows.
        Ok(unsafe { Self::from_raw_parts(buffer.cast(), layout) })
    }

    /// Views a whole buffer as a vector.
    #[inline]
    pub fn vector(buffer: B) -> Self {
        let buffer = buffer.into_raw();
        let mut strides = [0; Shape::MAX_RANK];
        strides[0] = 1;
        let layout = Layout {
            shape: Shape::vector(buffer.len()),
            strides,
            offset: 0,
        };
        // SAFETY: the layout names each element of the buffer once.
        unsafe { Self::from_raw_parts(buffer.cast(), layout) }
    }

    /// Views a buffer that [`Layout::packed`] fits exactly.
    #[cfg(feature = "alloc")]
    #[inline]
    pub(crate) fn packed(buffer: B, layout: Layout) -> Self {
        let buffer = buffer.into_raw();
        debug_assert!(layout.is_contiguous() && layout.span() == buffer.len());
        // SAFETY: a packed layout names each element of such a buffer once.
        unsafe { Self::from_raw_parts(buffer.cast(), layout) }
    }

    /// Views memory that another library owns.
    ///
    /// # Safety
    ///
    /// At each of the layout's offsets from `base`, within one allocation, there must be an element
    /// that may be borrowed as `B` borrows. For a mutable view the layout must not overlap itself.
    #[inline]
    pub unsafe fn from_raw_parts(base: NonNull<B::Element>, layout: Layout) -> Self {
        Self {
            base,
            layout,
            clamp_mode: ClampMode::default(),
            borrow: PhantomData,
        }
    }

    /// The same memory through a layout that the caller derived from this view's.
    #[inline]
    fn derived<C: Buffer<Element = B::Element>>(&self, layout: Layout) -> TensorViewBase<C> {
        TensorViewBase {
            base: self.base,
            layout,
            clamp_mode: self.clamp_mode,
            borrow: PhantomData,
        }
    }

    /// The address of the element whose coordinates are all zero.
    #[inline]
    pub(super) fn origin(&self) -> NonNull<B::Element> {
        // SAFETY: the offset is that of an element, or zero.
        unsafe { self.base.add(self.layout.offset()) }
    }

    /// The address of the element whose coordinates are all zero.
    #[inline]
    pub fn as_ptr(&self) -> *const B::Element {
        self.origin().as_ptr()
    }

    /// The map from coordinates to offsets in the buffer.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.layout.shape()
    }

    /// The distance in elements between neighbours along each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// What a load outside the view gives.
    pub fn clamp_mode(&self) -> ClampMode<B::Element> {
        self.clamp_mode
    }

    /// The same view with another clamp mode.
    #[must_use]
    pub fn with_clamp_mode(self, clamp_mode: ClampMode<B::Element>) -> Self {
        Self { clamp_mode, ..self }
    }

    /// Borrows the view for reading.
    #[inline]
    pub fn view(&self) -> TensorView<'_, B::Element> {
        self.derived(self.layout)
    }

    /// The element at `coordinates`, or `None` outside the view.
    #[inline]
    pub fn get(&self, coordinates: impl AsRef<[usize]>) -> Option<B::Element> {
        let offset = self.layout.offset_of(coordinates)?;
        // SAFETY: the offset is one of the layout's.
        Some(unsafe { self.base.add(offset).read() })
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = B::Element> {
        // SAFETY: each offset is one of the layout's.
        self.layout
            .offsets()
            .map(|offset| unsafe { self.base.add(offset).read() })
    }

    /// The block of the given shape whose first element is at `offsets`.
    ///
    /// # Errors
    ///
    /// If the block does not fit. A [`tile`](Self::tile) may overhang.
    pub fn slice(self, offsets: impl AsRef<[usize]>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.derived(self.layout.slice(offsets, shape)?))
    }

    /// The elements whose index along an axis is in `range`.
    ///
    /// # Errors
    ///
    /// If there is no such axis, or the range is reversed or passes its end.
    pub fn sliced(self, axis: usize, range: Range<usize>) -> Result<Self> {
        Ok(self.derived(self.layout.sliced(axis, range)?))
    }

    /// The view whose axis `d` walks this one's axis `permutation[d]`.
    ///
    /// # Errors
    ///
    /// Unless `permutation` names each axis once.
    pub fn permuted(self, permutation: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.derived(self.layout.permuted(permutation)?))
    }

    /// Swaps the last two axes, if there are two.
    #[must_use]
    #[inline]
    pub fn transposed(self) -> Self {
        self.derived(self.layout.transposed())
    }

    /// Every `step`-th element along an axis; a negative step runs backwards from the last.
    ///
    /// # Errors
    ///
    /// If there is no such axis, or the step is zero.
    pub fn stepped(self, axis: usize, step: isize) -> Result<Self> {
        Ok(self.derived(self.layout.stepped(axis, step)?))
    }

    /// The same elements, in the same row-major order, in another shape.
    ///
    /// # Errors
    ///
    /// If the element counts differ, or no strides can describe the result.
    pub fn reshaped(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.derived(self.layout.reshaped(shape)?))
    }

    /// The elements at `index` along an axis, without that axis.
    ///
    /// # Errors
    ///
    /// If there is no such axis or index.
    pub fn select(self, axis: usize, index: usize) -> Result<Self> {
        Ok(self.derived(self.layout.select(axis, index)?))
    }

    /// Two disjoint views: the elements before `index` along an axis, and the rest.
    ///
    /// # Errors
    ///
    /// If there is no such axis, or it is shorter than `index`.
    pub fn split_at(self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout.split_at(axis, index)?;
        Ok((self.derived(head), self.derived(tail)))
    }

    /// The view as a matrix.
    ///
    /// # Errors
    ///
    /// If its rank is not 2.
    #[inline]
    pub fn into_matrix(self) -> Result<MatrixViewBase<B>> {
        let (&[rows, columns], &[down, across]) = (&*self.layout.shape, self.strides()) else {
            return Err(Error::RankMismatch {
                expected: 2,
                found: self.layout.rank(),
            });
        };
        // SAFETY: the matrix names the same elements, and takes over the borrow.
        Ok(unsafe {
            MatrixViewBase::from_raw_parts(self.origin(), [rows, columns], [down, across])
        })
    }

    /// The matrices along the last two axes, in the row-major order of the others. A vector is one
    /// row, and a scalar is one element.
    pub fn into_matrices(self) -> impl ExactSizeIterator<Item = MatrixViewBase<B>> {
        let from_last = |nth| self.layout.axes().nth_back(nth).unwrap_or((1, 0));
        let ((rows, down), (columns, across)) = (from_last(1), from_last(0));
        let mut batch = self.layout.leading(self.layout.rank().saturating_sub(2));
        if self.layout.is_empty() {
            // The strides of an empty layout are unchecked, so they must not move the pointer.
            batch.strides.fill(0);
        }
        batch.offsets().map(move |offset| {
            let view = &self;
            // SAFETY: each matrix names its own share of the view's elements, whose borrow it takes.
            unsafe {
                MatrixViewBase::from_raw_parts(
                    view.base.add(offset),
                    [rows, columns],
                    [down, across],
                )
            }
        })
    }
}

impl<'a, T: Element> TensorView<'a, T> {
    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    ///
    /// # Errors
    ///
    /// If another axis would have to change its size.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.derived(self.layout.broadcast(shape)?))
    }

    /// The elements as a slice, if they are contiguous in row-major order.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        // SAFETY: a contiguous layout names every element of this range.
        let elements = || unsafe { slice::from_raw_parts(self.as_ptr(), self.layout.len()) };
        self.layout.is_contiguous().then(elements)
    }
}

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// Borrows the view for writing, so that it can be used again afterwards.
    #[inline]
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        self.derived(self.layout)
    }

    /// The address of the element whose coordinates are all zero, for writing.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.origin().as_ptr()
    }

    /// The element at `coordinates`, or `None` outside the view.
    #[inline]
    pub fn get_mut(&mut self, coordinates: impl AsRef<[usize]>) -> Option<&mut T> {
        let offset = self.layout.offset_of(coordinates)?;
        // SAFETY: the offset is one of the layout's, and `self` stays borrowed.
        Some(unsafe { self.base.add(offset).as_mut() })
    }

    /// The elements in row-major order, for writing.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        let base = self.base;
        // SAFETY: a mutable view's offsets are distinct, and `self` stays borrowed.
        self.layout
            .offsets()
            .map(move |offset| unsafe { base.add(offset).as_mut() })
    }

    /// The elements as a slice, if they are contiguous in row-major order.
    #[inline]
    pub fn into_slice(self) -> Option<&'a mut [T]> {
        let (first, len) = (self.origin().as_ptr(), self.layout.len());
        // SAFETY: a contiguous layout names every element of this range, and `self` is consumed.
        self.layout
            .is_contiguous()
            .then(|| unsafe { slice::from_raw_parts_mut(first, len) })
    }
}

impl<B: Buffer> From<MatrixViewBase<B>> for TensorViewBase<B> {
    #[inline]
    fn from(matrix: MatrixViewBase<B>) -> Self {
        let ([rows, columns], [down, across]) = (matrix.size(), matrix.strides());
        // A layout's offsets count from the lowest address, which negative strides move back.
        let back = |size: usize, stride: isize| (size - 1) * stride.min(0).unsigned_abs();
        let offset = if matrix.is_empty() {
            0
        } else {
            back(rows, down) + back(columns, across)
        };
        let mut strides = [0; Shape::MAX_RANK];
        (strides[0], strides[1]) = (down, across);
        let layout = Layout {
            shape: Shape::matrix(rows, columns),
            strides,
            offset,
        };
        // SAFETY: the lowest address is that of an element, and the view takes over the borrow.
        unsafe { Self::from_raw_parts(matrix.origin().sub(offset), layout) }
    }
}
