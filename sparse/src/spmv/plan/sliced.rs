//! A plan's own sliced ELL: rows sorted by length, and 16-bit columns wherever they fit.
//!
//! Short, uneven CSR rows cost a mispredicted branch each. Here the rows of a window are sorted by
//! length and grouped into slices of eight, with a lane for each row, so one loop serves eight rows
//! and its length seldom changes. A row gets all eight lanes of a slice if it is much longer than
//! the next rows, or too long to sum accurately in one lane. A row that is too long even for eight
//! lanes is left out of the layout.
#![allow(unsafe_code)]

use alloc::vec::Vec;

use tilewise_core::simd::{Simd, Vector, prefetch};
use tilewise_core::{AlignedVec, Element, Scalar};

use super::{Input, RowSums, VectorLoops};
use crate::lanes::{Sums, WINDOW, gather};
use crate::long_sum::longest_chain;
use crate::memory::{check_bytes, push, zeroed};
use crate::sorter::Sorter;
use crate::{CsrView, PatternView, Result, SparseIndex};

const HEIGHT: usize = 8;
/// Asking for entries this far ahead made a product from memory a sixth faster on Zen 3.
const PREFETCH_BYTES: usize = 1024;
/// A window closes once it has this many entries, so that threads can share few, long rows.
const WINDOW_ENTRIES: usize = 8192;

#[derive(Clone, Debug)]
pub(super) struct Sliced<T: Element, I> {
    width: usize,
    /// Where each window starts, and last where they all end.
    windows: Vec<Cursor>,
    slices: Vec<Slice<I>>,
    values: AlignedVec<T>,
    /// Invariant, for both: a slice's `base` plus any of its columns is below `width`.
    narrow: Vec<Narrow>,
    wide: Vec<[I; HEIGHT]>,
}

/// The 16-bit columns of one step of a slice. The product is limited by its number of loads, and in
/// this form eight columns take only two.
type Narrow = [u64; HEIGHT / 4];

/// A position in each array. Slots are counted in steps of [`HEIGHT`].
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    row: usize,
    slice: usize,
    narrow: usize,
    wide: usize,
}

#[derive(Clone, Copy, Debug)]
struct Slice<I> {
    /// Each lane's row within the window. Spare lanes repeat the first.
    rows: [u16; HEIGHT],
    steps: I,
    /// The column from which the slice's own are counted.
    base: I,
    is_narrow: bool,
    is_one_row: bool,
}

/// Deals the rows into windows and slices, so that no lane has more than `chain` entries.
fn deal<I: SparseIndex>(
    pattern: PatternView<'_, I>,
    chain: usize,
) -> Result<(Vec<Cursor>, Vec<Slice<I>>)> {
    let (mut windows, mut slices, mut end) = (Vec::new(), Vec::new(), Cursor::default());
    let (mut sorter, mut keys, mut order) = (Sorter::default(), Vec::new(), Vec::new());
    let height = pattern.shape().0;
    while end.row < height {
        push(&mut windows, end)?;
        let first = end.row;
        while end.row < height.min(first + WINDOW)
            && pattern.span(first..end.row).len() < WINDOW_ENTRIES
        {
            end.row = height.min(end.row + HEIGHT);
        }
        let cols = |row: u16| pattern.lane(first + usize::from(row));
        let lengths = (first..end.row).map(|row| pattern.lane(row).len());
        let longest = lengths.clone().max().unwrap_or_default();
        keys.clear();
        keys.extend(lengths.map(|len| I::truncate(longest - len)));
        order.clear();
        for &(shortfall, row) in sorter.sort(&keys, longest)? {
            if (1..=chain.saturating_mul(HEIGHT)).contains(&(longest - shortfall.index())) {
                order.push(row.index() as u16);
            }
        }
        let mut rest = &order[..];
        while !rest.is_empty() {
            let slice = Slice::take(&mut rest, cols, chain);
            *(if slice.is_narrow {
                &mut end.narrow
            } else {
                &mut end.wide
            }) += slice.steps.index();
            push(&mut slices, slice)?;
        }
        end.slice = slices.len();
    }
    push(&mut windows, end)?;
    Ok((windows, slices))
}

impl<T: Element, I: SparseIndex> Sliced<T, I> {
    /// The layout leaves out rows with more entries than this, and gives them a sum of zero.
    pub(super) const LONGEST_ROW: usize = longest_chain::<T::Acc>().saturating_mul(HEIGHT);

    pub(super) fn new(a: CsrView<'_, T, I>, limit: u64) -> Result<Self> {
        let (windows, slices) = deal(*a.pattern(), longest_chain::<T::Acc>())?;
        let end = windows[windows.len() - 1];
        let slots = (end.narrow + end.wide) as u64 * HEIGHT as u64;
        check_bytes(slots, size_of::<T>() + size_of::<I>(), limit)?;
        let mut layout = Self {
            width: a.shape().1,
            windows,
            slices,
            values: AlignedVec::zeroed((end.narrow + end.wide) * HEIGHT)?,
            narrow: zeroed(end.narrow)?,
            wide: zeroed(end.wide)?,
        };
        layout.fill(a);
        Ok(layout)
    }

    /// Writes the entries into their slots. The others keep a zero, in the slice's `base` column.
    fn fill(&mut self, a: CsrView<'_, T, I>) {
        let (mut narrow, mut wide) = (0, 0);
        for ends in self.windows.windows(2) {
            for slice in &self.slices[ends[0].slice..ends[1].slice] {
                let values = &mut self.values[(narrow + wide) * HEIGHT..];
                let stride = if slice.is_one_row { 1 } else { HEIGHT };
                for (lane, &row) in slice.rows.iter().enumerate() {
                    if lane > 0 && row == slice.rows[0] {
                        break;
                    }
                    for (step, (col, value)) in a.pairs(ends[0].row + usize::from(row)).enumerate()
                    {
                        let (slot, col) = (lane + step * stride, col.index() - slice.base.index());
                        values[slot] = value;
                        if slice.is_narrow {
                            self.narrow[narrow + slot / HEIGHT][slot % HEIGHT / 4] |=
                                (col as u64) << (slot % 4 * 16);
                        } else {
                            self.wide[wide + slot / HEIGHT][slot % HEIGHT] = I::truncate(col);
                        }
                    }
                }
                *(if slice.is_narrow {
                    &mut narrow
                } else {
                    &mut wide
                }) += slice.steps.index();
            }
        }
    }

    /// The last window that starts at or before `row`.
    fn window_at(&self, row: usize) -> usize {
        self.windows.partition_point(|window| window.row <= row) - 1
    }
}

impl<I: SparseIndex> Slice<I> {
    /// Makes a slice of the first of `rest`, which are rows with entries, longest first.
    fn take<'a>(rest: &mut &[u16], cols: impl Fn(u16) -> &'a [I], chain: usize) -> Self {
        /// What a slice costs beyond its slots, in slots.
        const OVERHEAD: usize = 2 * HEIGHT;

        let candidates = &rest[..rest.len().min(HEIGHT)];
        let longest = cols(rest[0]).len();
        let apart: usize = candidates
            .iter()
            .map(|&row| cols(row).len() + OVERHEAD)
            .sum();
        let is_one_row = apart < longest * HEIGHT || longest > chain;
        let (rows, others) = rest.split_at(if is_one_row { 1 } else { candidates.len() });
        *rest = others;

        let (base, last) =
            rows.iter()
                .map(|&row| cols(row))
                .fold((usize::MAX, 0), |(base, last), cols| {
                    (
                        base.min(cols[0].index()),
                        last.max(cols[cols.len() - 1].index()),
                    )
                });
        Self {
            rows: core::array::from_fn(|lane| *rows.get(lane).unwrap_or(&rows[0])),
            steps: I::truncate(if is_one_row {
                longest.div_ceil(HEIGHT)
            } else {
                longest
            }),
            base: I::truncate(base),
            is_narrow: last - base <= usize::from(u16::MAX),
            is_one_row,
        }
    }
}

#[inline(always)]
fn unpack(words: Narrow) -> [u64; HEIGHT] {
    core::array::from_fn(|lane| (words[lane / 4] >> (lane % 4 * 16)) & 0xffff)
}

/// The sum of each lane of a slice. It takes the slice's columns off the front of `cols`.
///
/// # Safety
/// Each of those columns must be below `x.len()`.
#[inline(always)]
unsafe fn sum_lanes<T: Element, C: Copy, J: SparseIndex, S: Simd>(
    simd: S,
    values: &[[T; HEIGHT]],
    cols: &mut &[C],
    unpack: impl Fn(C) -> [J; HEIGHT],
    x: &[T],
) -> [T::Acc; HEIGHT] {
    let lanes = Sums::<T, S>::LANES;
    let vectors = HEIGHT / lanes;
    assert!(
        lanes <= HEIGHT,
        "the kernel runs with vectors of at most 256 bits"
    );
    let (own, rest) = cols.split_at(values.len());
    *cols = rest;
    let mut totals = [Sums::<T, S>::zero(simd); HEIGHT];
    for (values, cols) in values.iter().zip(own) {
        prefetch(values.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
        if size_of::<C>() > size_of::<Narrow>() {
            prefetch(core::ptr::from_ref(cols).wrapping_byte_add(PREFETCH_BYTES));
        }
        let cols = unpack(*cols);
        for (vector, total) in totals[..vectors].iter_mut().enumerate() {
            let a = T::load_wide(simd, &values[vector * lanes..]);
            // SAFETY: the caller's promise.
            *total = a.mul_add(unsafe { gather(simd, x, &cols[vector * lanes..]) }, *total);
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
        // The midpoint of the work at a window's two ends, so that a cut falls on the nearer end.
        let work = |at: &Cursor| ((at.narrow + at.wide + at.slice) * HEIGHT + at.row / 2) as u64;
        match &self.windows[self.window_at(row)..] {
            [start, end, ..] => work(start).midpoint(work(end)),
            end => work(&end[0]),
        }
    }

    fn cut_at(&self, row: usize) -> usize {
        self.windows[self.window_at(row)].row
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        self.sum_vectorized(first, input, sums);
    }
}

impl<T: Element, I: SparseIndex> VectorLoops<T> for Sliced<T, I> {
    #[inline(always)]
    fn sum_with<S: Simd>(&self, simd: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        assert_eq!(input.x.len(), self.width);
        sums.fill(T::Acc::ZERO);
        let windows = &self.windows[self.window_at(first)..=self.window_at(first + sums.len())];
        let start = windows[0];
        let mut values = &self.values.as_chunks().0[start.narrow + start.wide..];
        let mut narrow = &self.narrow[start.narrow..];
        let mut wide = &self.wide[start.wide..];
        for ends in windows.windows(2) {
            let sums = &mut sums[ends[0].row - first..];
            for slice in &self.slices[ends[0].slice..ends[1].slice] {
                let (own, rest) = values.split_at(slice.steps.index());
                values = rest;
                let x = &input.x[slice.base.index()..];
                // SAFETY: the invariant on the columns, as `input.x` has `width` elements.
                let totals = unsafe {
                    if slice.is_narrow {
                        sum_lanes(simd, own, &mut narrow, unpack, x)
                    } else {
                        sum_lanes(simd, own, &mut wide, core::convert::identity, x)
                    }
                };
                if slice.is_one_row {
                    sums[usize::from(slice.rows[0])] =
                        totals.into_iter().fold(T::Acc::ZERO, Scalar::plus);
                } else {
                    // Backwards, so that the first lane overwrites the spare ones.
                    for lane in (0..HEIGHT).rev() {
                        sums[usize::from(slice.rows[lane])] = totals[lane];
                    }
                }
            }
        }
    }
}
