//! One product, or many of the same size and layouts.
#![allow(unsafe_code)]

use core::ops::Range;

use tilewise_core::{Element, Mnk, Shape};

use super::Product;

/// The most axes that a batch has before those of its matrices.
pub(crate) const BATCH_AXES: usize = Shape::MAX_RANK - 2;

/// One of the axes that count a batch's matrices.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchAxis {
    pub(crate) size: usize,
    /// The bytes from one matrix to the next, in C, A and B.
    pub(crate) strides: [isize; 3],
}

/// One product, or many of the same size and layouts.
pub(crate) struct Batch<'a, T: Element> {
    first: Product<'a, T>,
    /// The batch axes, outermost first. Invariant: stepping along them from the first product leads
    /// to products that are borrowed in the same way, and whose outputs share no element.
    axes: &'a [BatchAxis],
}

impl<'a, T: Element> Batch<'a, T> {
    #[inline]
    pub(crate) fn single(first: Product<'a, T>) -> Self {
        Self { first, axes: &[] }
    }

    /// # Safety
    ///
    /// The axes must keep their invariant.
    #[inline]
    pub(crate) unsafe fn new(first: Product<'a, T>, axes: &'a [BatchAxis]) -> Self {
        Self { first, axes }
    }

    #[inline]
    pub(crate) fn first(&self) -> &Product<'a, T> {
        &self.first
    }

    /// The size of each product.
    #[inline]
    pub(crate) fn size(&self) -> Mnk {
        let [m, n] = self.first.c.size();
        Mnk::new(m, n, self.first.a.depth())
    }

    /// The number of products.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The transposed products. `room` holds their axes.
    pub(super) fn transposed(self, room: &'a mut [BatchAxis; BATCH_AXES]) -> Self {
        for (new, old) in room.iter_mut().zip(self.axes) {
            *new = *old;
            new.strides.swap(1, 2);
        }
        Self {
            first: self.first.transposed(),
            axes: &room[..self.axes.len()],
        }
    }

    /// Cuts the given products into runs along the innermost axis, and gives each run's first
    /// product and that axis, shortened to the run.
    pub(super) fn runs(
        &self,
        mut products: Range<usize>,
    ) -> impl Iterator<Item = (usize, BatchAxis)> {
        let innermost = self.axes.iter().rev().find(|axis| axis.size > 1);
        let BatchAxis { size, strides } = innermost.copied().unwrap_or_default();
        core::iter::from_fn(move || {
            let (first, period) = (products.start, size.max(1));
            let size = products.len().min(period - first % period);
            products.start += size;
            (size > 0).then_some((first, BatchAxis { size, strides }))
        })
    }

    /// # Safety
    ///
    /// `nth` must be below the count, and no element may be written through two of the products.
    #[inline]
    pub(super) unsafe fn product(&self, nth: usize) -> Product<'a, T> {
        // SAFETY: the invariant, and the caller's promise.
        unsafe { self.first.shifted(offsets(self.axes, nth)) }
    }
}

impl<T: Element> Product<'_, T> {
    /// The product whose C, A and B lie this many bytes further on.
    ///
    /// # Safety
    ///
    /// It must exist and be borrowed in the same way as this one, and no element may be written
    /// through two products.
    #[inline(always)]
    pub(super) unsafe fn shifted(&self, [c, a, b]: [isize; 3]) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(self.c.shifted(c), [self.a.shifted(a), self.b.shifted(b)]) }
    }
}

/// The bytes from the first matrices of a batch to the `nth`.
#[inline]
fn offsets(axes: &[BatchAxis], mut nth: usize) -> [isize; 3] {
    let mut offsets = [0; 3];
    for axis in axes.iter().rev() {
        // With this test, a batch that has only one axis needs no division.
        let (outer, index) = if nth < axis.size {
            (0, nth)
        } else {
            (nth / axis.size, nth % axis.size)
        };
        for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
            *offset += index as isize * stride;
        }
        nth = outer;
    }
    offsets
}
