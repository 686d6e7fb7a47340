//! Fetching a block of an operand before it is needed.
//!
//! A block's rows or columns are too short and too far apart for the hardware prefetcher to
//! predict. They are prefetched in the order of their addresses, which memory serves fastest.

use core::ops::Range;

use tilewise_core::simd::prefetch_far;
use tilewise_core::{Element, MatrixView};

use crate::kernel::{Ahead, CACHE_LINE, Panels, Run};

/// The contiguous rows or columns (runs) of a matrix that have not been prefetched yet.
pub(super) struct Runs {
    next: Run,
    stride: isize,
    count: usize,
    /// How many bytes of the next run have been prefetched.
    done: usize,
    /// The most bytes that one micro-kernel prefetches; a longer run is shared among several.
    part: usize,
    /// The parts that are left to take.
    parts: usize,
}

impl Runs {
    pub(super) const NONE: Self = Self {
        next: Run::NONE,
        stride: 0,
        count: 0,
        done: 0,
        part: usize::MAX,
        parts: 0,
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
            parts: lines.rows(),
            ..Self::NONE
        }
    }

    /// A block of panels, for kernels that take this many steps. Both ranges may overhang.
    #[inline]
    pub(super) fn of_panels<T: Element>(
        panels: &Panels<'_, T>,
        rows: Range<usize>,
        columns: Range<usize>,
        steps: usize,
    ) -> Self {
        let rows = rows.start..rows.end.min(panels.depth);
        let columns = columns.start..columns.end.min(panels.columns);
        if cfg!(target_os = "none") || rows.is_empty() || columns.is_empty() {
            return Self::NONE;
        }
        let (panel, left) = panels.panel_of(columns.start);
        let first = &panel[rows.start * panels.width..rows.end * panels.width];
        let (count, part) = (
            (left + columns.len()).div_ceil(panels.width),
            Ahead::reach(steps),
        );
        Self {
            next: Run {
                start: first.as_ptr().cast(),
                bytes: size_of_val(first),
            },
            stride: (panels.stride * size_of::<T>()) as isize,
            count,
            done: 0,
            part,
            parts: count * size_of_val(first).div_ceil(part),
        }
    }

    /// How many parts are left to take.
    #[inline]
    pub(super) fn parts(&self) -> usize {
        self.parts
    }

    /// The total bytes in the runs that are left.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.count * self.next.bytes
    }

    /// Takes the next part, for a micro-kernel to fetch while it computes.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Run> {
        self.parts = self.parts.checked_sub(1)?;
        let part = Run {
            start: self.next.start.wrapping_add(self.done),
            bytes: self.part.min(self.next.bytes - self.done),
        };
        self.done += part.bytes;
        self.pass_finished_run();
        Some(part)
    }

    /// Prefetches about this many more bytes right away.
    #[inline]
    pub(super) fn fetch(&mut self, mut bytes: usize) {
        while bytes > 0 && self.count > 0 {
            let end = self.next.bytes.min(self.done + bytes);
            bytes -= end - self.done;
            while self.done < end {
                prefetch_far(self.next.start.wrapping_add(self.done));
                self.done += CACHE_LINE;
            }
            self.pass_finished_run();
        }
    }

    #[inline]
    fn pass_finished_run(&mut self) {
        if self.done >= self.next.bytes {
            self.next.start = self.next.start.wrapping_offset(self.stride);
            (self.count, self.done) = (self.count - 1, 0);
        }
    }
}
