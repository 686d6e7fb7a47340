//! Walking several tensors of one shape together. Kernels take up to three axes; axes are merged
//! where they can be, and the host loops over any that are left.

use std::array;
use std::cmp::Reverse;

use super::RawView;
use super::operand::fits_shader;

/// Kernels count the elements of one matrix in 32 bits.
const MAX_MERGED: usize = 1 << 30;

/// An axis, with each tensor's stride along it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis<const N: usize> {
    pub(crate) size: usize,
    pub(crate) strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    const UNIT: Self = Self {
        size: 1,
        strides: [0; N],
    };

    /// Axis number `axis` of the views.
    pub(crate) fn of(views: &[RawView<'_>; N], axis: usize) -> Self {
        match views[0].shape()[axis] {
            1 => Self::UNIT,
            size => Self {
                size,
                // Nothing has checked the strides of an empty view.
                strides: views.each_ref().map(|view| {
                    if view.layout.is_empty() {
                        0
                    } else {
                        view.layout.strides()[axis]
                    }
                }),
            },
        }
    }

    /// One axis that walks `inner` for each step of this one, if there is such an axis.
    pub(crate) fn merged(self, inner: Self) -> Option<Self> {
        let size = self
            .size
            .checked_mul(inner.size)
            .filter(|&size| size <= MAX_MERGED)?;
        let follows = |view: usize| self.strides[view] == inner.strides[view] * inner.size as isize;
        match inner.size {
            1 => Some(self),
            _ => (self.size == 1 || (0..N).all(follows)).then_some(Self { size, ..inner }),
        }
    }
}

/// The axes that are yet to be given to a kernel or to the host's loop.
#[derive(Debug)]
pub(crate) struct Walk<const N: usize> {
    /// Ordered so that the first tensor's smallest stride is on the last axis.
    axes: Vec<Axis<N>>,
    element_sizes: [usize; N],
}

impl<const N: usize> Walk<N> {
    /// The first `rank` axes of views that are not empty and agree on those axes' sizes.
    pub(crate) fn new(views: &[RawView<'_>; N], rank: usize) -> Self {
        let mut axes: Vec<_> = (0..rank)
            .map(|axis| Axis::of(views, axis))
            .filter(|axis| axis.size > 1)
            .collect();
        axes.sort_by_key(|axis| Reverse(axis.strides[0].unsigned_abs()));
        axes.dedup_by(|inner, outer| outer.merged(*inner).map(|merged| *outer = merged).is_some());
        Self {
            axes,
            element_sizes: views.each_ref().map(|view| view.dtype.size()),
        }
    }

    /// Takes the two axes of a matrix: the axis with the first tensor's smallest stride, and the
    /// longest other axis that keeps the matrix within `MAX_MERGED` elements.
    pub(crate) fn take_matrix(&mut self) -> [Axis<N>; 2] {
        let depth = self.axes.pop().unwrap_or(Axis::UNIT);
        [self.take_longest(MAX_MERGED / depth.size), depth]
    }

    /// Takes the longest axis of at most `limit` steps whose strides a shader can follow.
    pub(crate) fn take_longest(&mut self, limit: usize) -> Axis<N> {
        let fits = |axis: &Axis<N>| {
            let mut strides = axis.strides.iter().zip(self.element_sizes);
            axis.size <= limit && strides.all(|(&stride, size)| fits_shader(stride, size))
        };
        let candidates = self.axes.iter().enumerate().filter(|(_, axis)| fits(axis));
        let longest = candidates
            .max_by_key(|(_, axis)| axis.size)
            .map(|(index, _)| index);
        longest.map_or(Axis::UNIT, |index| self.axes.remove(index))
    }

    /// Each tensor's offset, for every step of the axes that are left.
    pub(crate) fn offsets(&self) -> impl ExactSizeIterator<Item = [isize; N]> {
        (0..self.axes.iter().map(|axis| axis.size).product()).map(|mut index: usize| {
            self.axes.iter().fold([0; N], |offsets, axis| {
                let step = (index % axis.size) as isize;
                index /= axis.size;
                array::from_fn(|view| offsets[view] + step * axis.strides[view])
            })
        })
    }
}
