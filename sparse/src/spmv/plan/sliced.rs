//! A plan's own sliced ELL: rows sorted by length, and 16-bit columns wherever they fit.
//!
//! Short, uneven CSR rows cost a mispredicted branch each. Here the rows of a window are sorted by
//! length and grouped into slices of eight, with a lane for each row, so one loop serves eight rows
//! and its length seldom changes. A row gets all eight lanes of a slice if it is much longer than
//! the next rows, or too long to sum accurately in one lane. A row that is too long even for eight
//! lanes gets several slices.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use tilewise_core::simd::{Simd, Vector, prefetch};
use tilewise_core::{AlignedVec, DType, Element, Scalar};

use super::layout::{Entry, Visit};
use super::slices::{HEIGHT, Kind, Slice, Window, deal};
use crate::lanes::{Sums, centred_lanes, gather};
use crate::long_sum::{self, longest_chain, needs_blocks};
use crate::memory::{check_bytes, zeroed_on};
use crate::split::{Bands, share, take};
use crate::spmv::{Input, RowSums, SumRows, VectorLoops};
use crate::{CsrView, Result, SparseIndex, SparseOptions};

/// Asking for entries this far ahead made a product from memory a sixth faster on Zen 3.
const PREFETCH_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Sliced<T: Element, I> {
    width: usize,
    windows: Vec<Window<I>>,
    values: AlignedVec<T>,
    /// Invariant, for both: a slice's `base` plus any of its columns is below `width`.
    narrow: Vec<Narrow>,
    wide: Vec<[I; HEIGHT]>,
}

/// The 16-bit columns of one step of a slice. The product is limited by its number of loads, and in
/// this form eight columns take only two.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
struct Narrow([u64; HEIGHT / 4]);

// SAFETY: it is nothing but an array of integers.
unsafe impl Zeroable for Narrow {}
// SAFETY: as above.
unsafe impl Pod for Narrow {}

/// The slots of some consecutive slices.
struct Slots<'a, T, I> {
    values: &'a mut [T],
    narrow: &'a mut [u16],
    wide: &'a mut [I],
}

impl<'a, T: Element, I: SparseIndex> Slots<'a, T, I> {
    /// Splits off the slots of so many narrow and wide steps.
    #[inline(always)]
    fn take(&mut self, narrow: usize, wide: usize) -> Self {
        Self {
            values: take(&mut self.values, (narrow + wide) * HEIGHT),
            narrow: take(&mut self.narrow, narrow * HEIGHT),
            wide: take(&mut self.wide, wide * HEIGHT),
        }
    }

    /// Writes the entries of a window. The other slots keep a zero, in their slice's `base` column.
    fn fill(&mut self, a: CsrView<'_, T, I>, window: &Window<I>) {
        let (rows, resume) = ((a.offsets(), window.row), &mut 0);
        for slice in &window.slices {
            let (steps, base) = (slice.steps.index(), slice.base.index());
            if slice.is_narrow {
                let own = self.take(steps, 0);
                let column = |col: I| (col.index() - base) as u16;
                fill_slice(a, (slice, rows, resume), (own.narrow, own.values), column);
            } else {
                let own = self.take(0, steps);
                fill_slice(a, (slice, rows, resume), (own.wide, own.values), |col| col);
            }
        }
    }
}

#[inline(always)]
fn fill_slice<T: Element, I: SparseIndex, C>(
    a: CsrView<'_, T, I>,
    (slice, rows, resume): (&Slice<I>, (&[I], usize), &mut usize),
    (cols, values): (&mut [C], &mut [T]),
    column: impl Fn(I) -> C,
) {
    slice.for_each_row(rows, resume, |lane, _, span| {
        let entries = a.indices()[span.clone()].iter().zip(&a.values()[span]);
        if slice.kind == Kind::Lanes {
            let steps = (cols.as_chunks_mut::<HEIGHT>().0.iter_mut())
                .zip(values.as_chunks_mut::<HEIGHT>().0);
            for ((cols, values), (&col, &value)) in steps.zip(entries) {
                (cols[lane], values[lane]) = (column(col), value);
            }
        } else {
            for (slot, (&col, &value)) in cols.iter_mut().zip(&mut *values).zip(entries) {
                (*slot.0, *slot.1) = (column(col), value);
            }
        }
    });
}

impl<T: Element, I: SparseIndex> Sliced<T, I> {
    pub(super) fn new(a: CsrView<'_, T, I>, options: &SparseOptions<'_>) -> Result<Self> {
        let executor = options.executor;
        let windows = deal(*a.pattern(), longest_chain::<T::Acc>(), executor)?;
        let end = &windows[windows.len() - 1];
        let slots = (end.narrow + end.wide) as u64 * HEIGHT as u64;
        check_bytes(slots, size_of::<T>() + size_of::<I>(), options.memory_limit)?;
        let mut values = AlignedVec::zeroed_on(slots as usize, executor)?;
        let mut narrow: Vec<Narrow> = zeroed_on(end.narrow, executor)?;
        let mut wide: Vec<[I; HEIGHT]> = zeroed_on(end.wide, executor)?;

        let mut rest = Slots {
            values: &mut values,
            narrow: cast_slice_mut(&mut narrow),
            wide: wide.as_flattened_mut(),
        };
        let work_before = |window: usize| a.pattern().work_before(windows[window].row);
        let mut parts = Bands::new(windows.len() - 1, executor, &work_before).map(|numbers| {
            let (start, end) = (&windows[numbers.start], &windows[numbers.end]);
            let slots = rest.take(end.narrow - start.narrow, end.wide - start.wide);
            (&windows[numbers], slots)
        });
        share(executor, &mut parts, &|(windows, mut slots)| {
            windows.iter().for_each(|window| slots.fill(a, window));
        });
        Ok(Self {
            width: a.shape().1,
            windows,
            values,
            narrow,
            wide,
        })
    }

    /// The last window that starts at or before `row`.
    fn window_at(&self, row: usize) -> usize {
        self.windows.partition_point(|window| window.row <= row) - 1
    }

    /// The windows of `rows`, which start and end where windows do.
    fn windows_of(&self, rows: Range<usize>) -> &[Window<I>] {
        &self.windows[self.window_at(rows.start)..self.window_at(rows.end)]
    }

    pub(super) fn read_back(&self, offsets: &[I], rows: Range<usize>, visit: &mut Visit<'_, T>) {
        let (narrow_cols, wide_cols) =
            (cast_slice::<_, u16>(&self.narrow), self.wide.as_flattened());
        for window in self.windows_of(rows) {
            let (mut narrow, mut wide) = (window.narrow * HEIGHT, window.wide * HEIGHT);
            let resume = &mut 0;
            for slice in &window.slices {
                slice.for_each_row((offsets, window.row), resume, |lane, row, span| {
                    for (slot, position) in (lane..).step_by(slice.stride()).zip(span) {
                        let own = match slice.is_narrow {
                            true => narrow_cols[narrow + slot].into(),
                            false => wide_cols[wide + slot].index(),
                        };
                        visit(Entry {
                            row,
                            position,
                            col: slice.base.index() + own,
                            value: self.values[narrow + wide + slot],
                        });
                    }
                });
                let taken = if slice.is_narrow {
                    &mut narrow
                } else {
                    &mut wide
                };
                *taken += slice.steps.index() * HEIGHT;
            }
        }
    }
}

#[inline(always)]
fn unpack(words: [u64; HEIGHT / 4]) -> [u64; HEIGHT] {
    let place = |lane: usize| {
        if cfg!(target_endian = "big") {
            !lane % 4
        } else {
            lane % 4
        }
    };
    core::array::from_fn(|lane| (words[lane / 4] >> (place(lane) * 16)) & 0xffff)
}

/// One step's columns in a slice.
trait Columns: Copy {
    /// The elements of `x` at as many of the columns as fill a vector, from the lane `first` on.
    ///
    /// # Safety
    /// Each column must be below `x.len()`.
    unsafe fn gather<T: Element, S: Simd>(&self, simd: S, first: usize, x: &[T]) -> Sums<T, S>;
}

impl Columns for Narrow {
    #[inline(always)]
    unsafe fn gather<T: Element, S: Simd>(&self, simd: S, first: usize, x: &[T]) -> Sums<T, S> {
        if const { matches!(T::DTYPE, DType::F64) && Sums::<T, S>::LANES == HEIGHT } {
            // SAFETY: the caller's promise.
            let doubles = unsafe { simd.gather_f64(cast_slice(x), cast_slice(&self.0)) };
            return Vector::load(simd, cast_slice(&doubles.lanes()));
        }
        // SAFETY: the caller's promise.
        unsafe { gather(simd, x, &unpack(self.0)[first..]) }
    }
}

impl<I: SparseIndex> Columns for [I; HEIGHT] {
    #[inline(always)]
    unsafe fn gather<T: Element, S: Simd>(&self, simd: S, first: usize, x: &[T]) -> Sums<T, S> {
        // SAFETY: the caller's promise.
        unsafe { gather(simd, x, &self[first..]) }
    }
}

/// The sum of each lane of a slice. It takes the slice's columns off the front of `cols`.
///
/// # Safety
/// Each of those columns must be below `x.len()`.
#[inline(always)]
unsafe fn sum_lanes<T: Element, C: Columns, S: Simd>(
    simd: S,
    values: &[[T; HEIGHT]],
    cols: &mut &[C],
    (x, x_zero): (&[T], T::Acc),
) -> [T::Acc; HEIGHT] {
    let lanes = Sums::<T, S>::LANES;
    let vectors = HEIGHT / lanes;
    assert!(
        lanes <= HEIGHT,
        "only `f64` runs with vectors of over 256 bits"
    );
    let (own, rest) = cols.split_at(values.len());
    *cols = rest;
    let mut totals = [Sums::<T, S>::zero(simd); HEIGHT];
    for (values, cols) in values.iter().zip(own) {
        prefetch(values.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
        if size_of::<C>() > size_of::<Narrow>() {
            prefetch(core::ptr::from_ref(cols).wrapping_byte_add(PREFETCH_BYTES));
        }
        for (vector, total) in totals[..vectors].iter_mut().enumerate() {
            let a = T::load_wide(simd, &values[vector * lanes..]);
            // SAFETY: the caller's promise.
            let x = unsafe { cols.gather(simd, vector * lanes, x) };
            *total = a.mul_add(centred_lanes(x, x_zero), *total);
        }
    }
    let mut sums = [T::Acc::ZERO; HEIGHT];
    for (vector, total) in totals[..vectors].iter().enumerate() {
        total.store(&mut sums[vector * lanes..]);
    }
    sums
}

impl<T: Element, I: SparseIndex> RowSums<T> for Sliced<T, I> {
    fn work_before(&self, row: usize) -> u64 {
        let window = &self.windows[self.window_at(row)];
        ((window.narrow + window.wide) * HEIGHT + window.row) as u64
    }

    fn cut_at(&self, row: usize) -> usize {
        self.windows[self.window_at(row)].row
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        self.sum_vectorized(first, input, sums);
    }
}

impl<T: Element, I: SparseIndex> VectorLoops<T> for Sliced<T, I> {
    /// Where one instruction gathers a step's eight `f64`, that is a fifth faster on Sapphire Rapids.
    /// Each row keeps its lane, so the bits are the same.
    #[inline(never)]
    fn sum_vectorized(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        let kernel = SumRows(self, first, input, sums);
        if const { matches!(T::DTYPE, DType::F64) } && input.isa.has_fast_gathers() {
            return input.isa.run(kernel);
        }
        input.isa.run_narrow(kernel);
    }

    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        assert_eq!(input.x.len(), self.width);
        sums.fill(T::Acc::ZERO);
        let mut lost = T::Acc::ZERO;
        for window in self.windows_of(first..first + sums.len()) {
            let mut values = &self.values.as_chunks().0[window.narrow + window.wide..];
            let (mut narrow, mut wide) = (&self.narrow[window.narrow..], &self.wide[window.wide..]);
            let sums = &mut sums[window.row - first..];
            for slice in &window.slices {
                let (own, rest) = values.split_at(slice.steps.index());
                values = rest;
                let x = (&input.x[slice.base.index()..], input.zero_points[1]);
                // SAFETY: the invariant on the columns, as `input.x` has `width` elements.
                let totals = unsafe {
                    if slice.is_narrow {
                        sum_lanes(simd, own, &mut narrow, x)
                    } else {
                        sum_lanes(simd, own, &mut wide, x)
                    }
                };
                if slice.kind == Kind::Lanes {
                    // Backwards, so that the first lane overwrites the spare ones.
                    for lane in (0..HEIGHT).rev() {
                        sums[usize::from(slice.rows[lane])] = totals[lane];
                    }
                    continue;
                }
                let sum = &mut sums[usize::from(slice.rows[0])];
                let total = totals.into_iter().fold(T::Acc::ZERO, Scalar::plus);
                if const { needs_blocks::<T::Acc>() } && slice.kind == Kind::Continued {
                    long_sum::add(sum, &mut lost, total);
                } else {
                    (*sum, lost) = (total, T::Acc::ZERO);
                }
            }
        }
    }
}
