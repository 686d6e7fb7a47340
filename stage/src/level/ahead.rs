//! Fetching a block of an operand before it is needed.
//!
//! A block's lines are too short and too far apart for the CPU to foresee. They are asked for in
//! the order in which they lie, which memory serves fastest.

use tilewise_core::simd::prefetch_far;
use tilewise_core::{Element, MatrixView};

use crate::kernel::{CACHE_LINE, Run};

/// The contiguous rows or columns of a matrix that have not been asked for yet.
pub(super) struct Runs {
    next: Run,
    stride: isize,
    count: usize,
    /// The bytes of the next run that have been asked for.
    done: usize,
}

impl Runs {
    pub(super) const NONE: Self = Self {
        next: Run::NONE,
        stride: 0,
        count: 0,
        done: 0,
    };

    #[inline]
    pub(super) fn of<T: Element>(matrix: MatrixView<'_, T>) -> Self {
        let lines = if matrix.strides()[1] == 1 {
            matrix
        } else {
            matrix.transposed()
        };
        if cfg!(target_os = "none") || lines.strides()[1] != 1 {
            return Self::NONE;
        }
        Self {
            next: Run {
                start: lines.as_ptr().cast(),
                bytes: lines.columns() * size_of::<T>(),
            },
            stride: lines.strides()[0].wrapping_mul(size_of::<T>() as isize),
            count: lines.rows(),
            done: 0,
        }
    }

    /// How many are left.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The bytes in them all.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.count * self.next.bytes
    }

    /// Takes the next, for a micro-kernel to fetch while it computes.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Run> {
        self.count = self.count.checked_sub(1)?;
        let run = self.next;
        self.next.start = run.start.wrapping_offset(self.stride);
        self.done = 0;
        Some(run)
    }

    /// Asks for about this many more bytes at once.
    #[inline]
    pub(super) fn fetch(&mut self, mut bytes: usize) {
        while bytes > 0 && self.count > 0 {
            let end = self.next.bytes.min(self.done + bytes);
            bytes -= end - self.done;
            while self.done < end {
                prefetch_far(self.next.start.wrapping_add(self.done));
                self.done += CACHE_LINE;
            }
            if self.done >= self.next.bytes {
                self.take();
            }
        }
    }
}
