//! Walking a layout in row-major order.

use core::iter::FusedIterator;

use super::{Layout, Shape};

/// The iterator that [`Layout::offsets`] returns.
#[derive(Clone, Debug)]
pub struct Offsets {
    layout: Layout,
    coordinates: [usize; Shape::MAX_RANK],
    next: usize,
    remaining: usize,
}

impl Offsets {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            coordinates: [0; Shape::MAX_RANK],
            next: layout.offset(),
            remaining: layout.len(),
        }
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.next;
        for axis in (0..self.layout.rank()).rev() {
            let (coordinate, stride) = (&mut self.coordinates[axis], self.layout.strides[axis]);
            if *coordinate + 1 < self.layout.shape[axis] {
                *coordinate += 1;
                self.next = self.next.wrapping_add_signed(stride);
                break;
            }
            self.next = self
                .next
                .wrapping_add_signed(-(*coordinate as isize * stride));
            *coordinate = 0;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets {}

impl FusedIterator for Offsets {}
