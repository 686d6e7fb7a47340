//! The map from a tensor's coordinates to offsets in a buffer.

use core::fmt;

use super::{Offsets, Shape, overlap};
use crate::{Error, Result};

/// The function `coordinates ↦ offset + Σ coordinate · stride`, counted in elements.
///
/// Every coordinate of a layout has an offset in `0..=isize::MAX`, and its element count is in
/// that range too. Only construction checks this: each transformation yields a subset of the
/// offsets that it started from. Views of host memory and of device memory share this type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(super) shape: Shape,
    /// Zero beyond the rank.
    pub(super) strides: [isize; Shape::MAX_RANK],
    pub(super) offset: usize,
}

impl Layout {
    /// The row-major layout with no gaps.
    ///
    /// # Errors
    ///
    /// If the rank is too high or the element count overflows.
    #[inline]
    pub fn packed(shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = Shape::new(shape)?;
        let mut strides = [0; Shape::MAX_RANK];
        let mut stride = 1isize;
        for (axis, &size) in shape.iter().enumerate().rev() {
            strides[axis] = stride;
            stride = isize::try_from(size.max(1))
                .ok()
                .and_then(|size| stride.checked_mul(size))
                .ok_or(Error::Overflow { shape })?;
        }
        Ok(Self {
            shape,
            strides,
            offset: 0,
        })
    }

    /// A layout with any strides, negative and zero included.
    ///
    /// # Errors
    ///
    /// If there is not one stride for each axis, or some offset would be negative or overflow.
    pub fn strided(
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        let mut layout = Self::packed(shape)?;
        let (shape, strides) = (layout.shape, strides.as_ref());
        layout.expect_rank(strides.len())?;
        layout.strides[..strides.len()].copy_from_slice(strides);
        if layout.is_empty() {
            return Ok(layout);
        }
        layout.offset = offset;
        match layout.extremes() {
            None => Err(Error::Overflow { shape }),
            Some((index @ ..0, _)) => Err(Error::BeforeBuffer { index }),
            Some(_) => Ok(layout),
        }
    }

    /// The lowest and highest offset of a layout that is not empty, or `None` on overflow.
    fn extremes(&self) -> Option<(isize, isize)> {
        let offset = isize::try_from(self.offset).ok()?;
        self.axes()
            .try_fold((offset, offset), |(low, high), (size, stride)| {
                let reach = stride.checked_mul(size as isize - 1)?;
                Some((
                    low.checked_add(reach.min(0))?,
                    high.checked_add(reach.max(0))?,
                ))
            })
    }

    /// The size of each axis.
    #[inline]
    pub const fn shape(&self) -> Shape {
        self.shape
    }

    /// The size of each axis, borrowed.
    #[inline]
    pub fn sizes(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    #[inline]
    pub const fn rank(&self) -> usize {
        self.shape.rank()
    }

    /// The distance between neighbours along each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank()]
    }

    /// The offset of the element whose coordinates are all zero; 0 if there is no element.
    #[inline]
    pub const fn offset(&self) -> usize {
        self.offset
    }

    /// The number of coordinates.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has size zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The length of the shortest buffer that holds every element.
    pub fn span(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let reaches = self
            .axes()
            .map(|(size, stride)| (size - 1) * stride.max(0) as usize);
        self.offset + reaches.sum::<usize>() + 1
    }

    /// Whether the elements follow one another in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut packed = 1;
        let follows = |(size, stride)| {
            let follows = size == 1 || stride == packed;
            packed *= size as isize;
            follows
        };
        self.is_empty() || self.axes().rev().all(follows)
    }

    /// Whether two coordinates share an offset. The answer is exact.
    pub fn has_overlap(&self) -> bool {
        !self.is_contiguous() && (self.len() > self.span() || overlap::exists(self))
    }

    /// The offset of an element, or `None` if the coordinates are outside the shape.
    #[inline]
    pub fn offset_of(&self, coordinates: impl AsRef<[usize]>) -> Option<usize> {
        let coordinates = coordinates.as_ref();
        let inside = coordinates.len() == self.rank()
            && coordinates
                .iter()
                .zip(self.shape.iter())
                .all(|(index, size)| index < size);
        inside.then(|| {
            let steps = coordinates.iter().zip(self.strides);
            steps.fold(self.offset, |offset, (&index, stride)| {
                offset.wrapping_add_signed(index as isize * stride)
            })
        })
    }

    /// Every element's offset, in the row-major order of the coordinates.
    pub fn offsets(&self) -> Offsets {
        Offsets::new(*self)
    }

    /// The size and stride of each axis.
    #[inline]
    pub(super) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape
            .iter()
            .copied()
            .zip(self.strides().iter().copied())
    }

    #[inline]
    pub(super) fn expect_rank(&self, found: usize) -> Result<()> {
        let expected = self.rank();
        if found == expected {
            Ok(())
        } else {
            Err(Error::RankMismatch { expected, found })
        }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} by {:?} from {}",
            self.shape,
            self.strides(),
            self.offset
        )
    }
}
