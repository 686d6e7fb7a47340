//! The sizes of a tensor's axes.

use core::fmt;
use core::ops::Deref;

use crate::{Error, Result};

/// The size of each axis, held inline. It dereferences to a slice and prints as `2×3`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Zero beyond the rank, so that the derived comparisons hold.
    pub(super) sizes: [usize; Self::MAX_RANK],
    pub(super) rank: usize,
}

impl Shape {
    /// The most axes that a tensor can have. A later version may raise it.
    pub const MAX_RANK: usize = 6;

    /// The shape with these sizes.
    ///
    /// # Errors
    ///
    /// If there are more than [`MAX_RANK`](Self::MAX_RANK).
    #[inline]
    pub fn new(sizes: impl AsRef<[usize]>) -> Result<Self> {
        let sizes = sizes.as_ref();
        if sizes.len() > Self::MAX_RANK {
            return Err(Error::RankTooHigh { rank: sizes.len() });
        }
        Ok(Self {
            sizes: core::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0)),
            rank: sizes.len(),
        })
    }

    /// The shape of a vector.
    #[inline]
    pub const fn vector(len: usize) -> Self {
        let mut sizes = [0; Self::MAX_RANK];
        sizes[0] = len;
        Self { sizes, rank: 1 }
    }

    /// The shape of a matrix.
    #[inline]
    pub const fn matrix(rows: usize, columns: usize) -> Self {
        let mut sizes = [0; Self::MAX_RANK];
        (sizes[0], sizes[1]) = (rows, columns);
        Self { sizes, rank: 2 }
    }

    /// The number of axes.
    #[inline]
    pub const fn rank(&self) -> usize {
        self.rank
    }

    /// The product of the sizes, or `None` if it overflows.
    pub fn element_count(&self) -> Option<usize> {
        if self.contains(&0) {
            return Some(0);
        }
        self.iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size))
    }

    /// The shape that both shapes broadcast to: axes are matched from the last, and a missing
    /// axis or one of size 1 stretches.
    ///
    /// # Errors
    ///
    /// If two matched axes differ and neither has size 1.
    pub fn broadcast_with(self, other: Self) -> Result<Self> {
        let (mut long, short) = if self.rank < other.rank {
            (other, self)
        } else {
            (self, other)
        };
        for (size, &matched) in long.sizes_mut().iter_mut().rev().zip(short.iter().rev()) {
            if *size == 1 {
                *size = matched;
            } else if matched != 1 && matched != *size {
                return Err(Error::Broadcast {
                    from: self,
                    to: other,
                });
            }
        }
        Ok(long)
    }

    /// Appends an axis. Panics if there is no room for it.
    #[inline]
    pub(crate) fn push(&mut self, size: usize) {
        self.sizes[self.rank()] = size;
        self.rank += 1;
    }

    #[inline]
    pub(super) fn sizes_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..self.rank]
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.sizes[..self.rank()]
    }
}

impl AsRef<[usize]> for Shape {
    #[inline]
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl<const RANK: usize> PartialEq<[usize; RANK]> for Shape {
    fn eq(&self, other: &[usize; RANK]) -> bool {
        **self == *other
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.split_first() else {
            return f.write_str("scalar");
        };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|size| write!(f, "×{size}"))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}
