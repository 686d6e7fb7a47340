//! New layouts from old ones. A new layout never has an offset that its source lacks, and only
//! `broadcast` makes two coordinates share an offset. The safety of views relies on both facts.

use core::ops::Range;

use super::{Layout, Shape};
use crate::{Error, Result};

impl Layout {
    /// The block of the given shape whose first element is at `offsets`.
    ///
    /// # Errors
    ///
    /// If the ranks differ or the block does not fit.
    pub fn slice(&self, offsets: impl AsRef<[usize]>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (offsets, shape) = (offsets.as_ref(), shape.as_ref());
        self.expect_rank(offsets.len())?;
        self.expect_rank(shape.len())?;
        let mut ranges = offsets.iter().zip(shape).enumerate();
        ranges.try_fold(*self, |layout, (axis, (&start, &len))| {
            layout.narrowed(axis, start, len)
        })
    }

    /// The elements whose index along an axis is in `range`.
    ///
    /// # Errors
    ///
    /// If there is no such axis, or the range is reversed or passes its end.
    pub fn sliced(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let Range { start, end } = range;
        let len = end.checked_sub(start);
        self.narrowed(axis, start, len.ok_or(Error::ReversedRange { start, end })?)
    }

    /// The elements before `index` along an axis, and the rest.
    ///
    /// # Errors
    ///
    /// If there is no such axis, or it is shorter than `index`.
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let head = self.narrowed(axis, 0, index)?;
        Ok((head, self.narrowed(axis, index, self.shape[axis] - index)?))
    }

    /// The elements at `index` along an axis, without that axis.
    ///
    /// # Errors
    ///
    /// If there is no such axis or index.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        let thin = self.narrowed(axis, index, 1)?;
        Ok(thin.rearranged(
            self.rank() - 1,
            |new| if new < axis { new } else { new + 1 },
        ))
    }

    /// The layout whose axis `d` walks this one's axis `permutation[d]`.
    ///
    /// # Errors
    ///
    /// Unless `permutation` names each axis once.
    pub fn permuted(&self, permutation: impl AsRef<[usize]>) -> Result<Self> {
        let permutation = permutation.as_ref();
        self.expect_rank(permutation.len())?;
        for (position, &axis) in permutation.iter().enumerate() {
            self.size(axis)?;
            if permutation[..position].contains(&axis) {
                return Err(Error::RepeatedAxis { axis });
            }
        }
        Ok(self.rearranged(self.rank(), |axis| permutation[axis]))
    }

    /// Swaps the last two axes, and so transposes each matrix of a batch. Below rank 2 it changes
    /// nothing.
    #[must_use]
    #[inline]
    pub fn transposed(&self) -> Self {
        let mut layout = *self;
        if let Some(axis) = self.rank().checked_sub(2) {
            layout.shape.sizes_mut().swap(axis, axis + 1);
            layout.strides.swap(axis, axis + 1);
        }
        layout
    }

    /// Every `step`-th element along an axis: from the first if `step` is positive, and backwards
    /// from the last if it is negative.
    ///
    /// # Errors
    ///
    /// If there is no such axis, or the step is zero.
    pub fn stepped(&self, axis: usize, step: isize) -> Result<Self> {
        let size = self.size(axis)?;
        if step == 0 {
            return Err(Error::ZeroStep { axis });
        }
        let first = if step < 0 { size.saturating_sub(1) } else { 0 };
        let mut layout = self.narrowed(axis, first, size.min(1))?;
        layout.shape.sizes_mut()[axis] = size.div_ceil(step.unsigned_abs());
        // If the stride overflows, at most one element is left along the axis, so it is never used.
        layout.strides[axis] = self.strides[axis].checked_mul(step).unwrap_or(0);
        Ok(layout)
    }

    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    ///
    /// # Errors
    ///
    /// If another axis would have to change its size.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.broadcast_to(shape.as_ref())
    }

    fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let to = Self::packed(shape)?.shape;
        let refused = Error::Broadcast {
            from: self.shape,
            to,
        };
        let added = to.rank().checked_sub(self.rank()).ok_or(refused)?;
        let mut strides = [0; Shape::MAX_RANK];
        for (axis, (size, stride)) in (added..).zip(self.axes()) {
            if size == to[axis] {
                strides[axis] = stride;
            } else if size != 1 {
                return Err(refused);
            }
        }
        let offset = if to.contains(&0) { 0 } else { self.offset };
        Ok(Self {
            shape: to,
            strides,
            offset,
        })
    }

    /// The same elements, in the same row-major order, in another shape.
    ///
    /// # Errors
    ///
    /// If the element counts differ, or no strides can describe the result.
    pub fn reshaped(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.reshaped_to(shape.as_ref())
    }

    fn reshaped_to(&self, shape: &[usize]) -> Result<Self> {
        let mut layout = Self::packed(shape)?;
        let (from, to) = (self.shape, layout.shape);
        if layout.len() != self.len() {
            return Err(Error::LengthMismatch {
                shape: to,
                found: self.len(),
            });
        }
        if self.is_empty() {
            return Ok(layout);
        }
        // `run` counts evenly spaced elements, `stride` apart, that no new axis covers yet. From
        // the innermost outwards, each new axis divides `run` by its size. If the size does not
        // divide it, the next old axis is merged into the run, which requires that it keeps the
        // same spacing.
        let mut old_axes = self.axes().rev().filter(|&(size, _)| size > 1);
        let (mut run, mut stride) = (1, 1isize);
        for (axis, &size) in to.iter().enumerate().rev() {
            while !usize::is_multiple_of(run, size) {
                match old_axes.next() {
                    Some(fresh) if run == 1 => (run, stride) = fresh,
                    Some((more, outer)) if stride.checked_mul(run as isize) == Some(outer) => {
                        run *= more;
                    }
                    _ => return Err(Error::Reshape { from, to }),
                }
            }
            layout.strides[axis] = stride;
            run /= size;
            stride = stride.checked_mul(size as isize).unwrap_or(0);
        }
        layout.offset = self.offset;
        Ok(layout)
    }

    fn size(&self, axis: usize) -> Result<usize> {
        let rank = self.rank();
        self.shape
            .get(axis)
            .copied()
            .ok_or(Error::NoSuchAxis { axis, rank })
    }

    fn narrowed(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let size = self.size(axis)?;
        if start > size || len > size - start {
            return Err(Error::OutOfRange {
                axis,
                start,
                len,
                size,
            });
        }
        let mut layout = *self;
        layout.shape.sizes_mut()[axis] = len;
        layout.offset = if layout.is_empty() {
            0
        } else {
            self.offset
                .wrapping_add_signed(start as isize * self.strides[axis])
        };
        Ok(layout)
    }

    /// The first `rank` axes.
    pub(super) fn leading(&self, rank: usize) -> Self {
        self.rearranged(rank, |axis| axis)
    }

    /// The layout of `rank` axes whose axis `d` is this one's axis `source(d)`.
    fn rearranged(&self, rank: usize, source: impl Fn(usize) -> usize) -> Self {
        let (mut sizes, mut strides) = ([0; Shape::MAX_RANK], [0; Shape::MAX_RANK]);
        for axis in 0..rank {
            (sizes[axis], strides[axis]) = (self.shape[source(axis)], self.strides[source(axis)]);
        }
        Self {
            shape: Shape { sizes, rank },
            strides,
            offset: self.offset,
        }
    }
}
