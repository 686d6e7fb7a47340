//! Bands of rows whose entries are sorted by column, for a matrix with no locality of its own.
//!
//! Taken row by row, scattered entries each wait for their element of `x`. Here a band sweeps over
//! `x` once, in order, and the random accesses go to its sums, which stay in the nearest cache.
//! The order need only hold from one cache line of `x` to the next, so one counting sort makes it.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::simd::prefetch;
use tilewise_core::{AlignedVec, Element, Scalar};

use super::layout::{Entry, Visit};
use crate::lanes::{CACHE_LINE, centred};
use crate::long_sum::{carry, first_long_row, longest_chain, needs_blocks};
use crate::memory::{check_bytes, collect, push, reserve, zeroed_on};
use crate::split::{Bands, take, try_share, with_parts};
use crate::spmv::call::TALL_WINDOW as HEIGHT;
use crate::spmv::{Input, RowSums};
use crate::structure::sample_rows;
use crate::{CsrView, PatternView, Result, SparseIndex, SparseOptions};

/// A panel has the columns that differ only in this many low bits.
const PANEL_BITS: u32 = u16::BITS;
/// The sort leaves about this many entries in each bucket of columns, in the order of their rows.
const ENTRIES_PER_BUCKET: usize = 8;
/// The kernel asks for what lies so far ahead in each array, once for a group of entries.
const PREFETCH_BYTES: usize = 2048;
const GROUP: usize = 8;

fn pack(row: usize, col: usize) -> u32 {
    (row as u32) << PANEL_BITS | u32::from(col as u16)
}

#[inline(always)]
fn unpack(place: u32) -> (usize, usize) {
    ((place >> PANEL_BITS) as usize, usize::from(place as u16))
}

#[derive(Clone, Debug)]
pub(super) struct Sweep<T: Element> {
    width: usize,
    /// A last, empty band marks the end.
    bands: Vec<Band>,
    /// Each entry's row within its band, and column within its panel. Invariant: the band has that
    /// row, and the panel's `base` plus that column is below `width`.
    places: Vec<u32>,
    values: AlignedVec<T>,
}

#[derive(Clone, Debug)]
struct Band {
    row: usize,
    /// The position of its first entry.
    entry: usize,
    panels: Vec<Panel>,
}

/// A run of a band's entries whose columns are counted from one `base`.
#[derive(Clone, Copy, Debug)]
struct Panel {
    base: usize,
    len: usize,
    /// The row, if any, that has reached the most terms of one chain at the end of the run.
    full_row: Option<u16>,
}

/// Whether `x` outgrows the second-level cache, the rows read it at random, and a band would use
/// each of its cache lines more than once.
pub(super) fn suits<I: SparseIndex>(a: PatternView<'_, I>, value_bytes: usize) -> bool {
    const CACHED_BYTES: usize = 1 << 19;

    let ((rows, cols), per_line) = (a.shape(), CACHE_LINE / value_bytes);
    let per_band = a.nnz() / rows.div_ceil(HEIGHT).max(1);
    if cols <= CACHED_BYTES / value_bytes || per_band < cols / per_line * 3 / 2 {
        return false;
    }
    let (mut entries, mut scattered) = (0, 0);
    for row in sample_rows(a).filter(|&row| row > 0) {
        let line = |col: &I| col.index() / per_line;
        let (above, own) = (a.lane(row - 1), a.lane(row));
        entries += own.len();
        scattered += own
            .chunk_by(|left, right| line(left) == line(right))
            .filter(|run| above.binary_search_by_key(&line(&run[0]), line).is_err())
            .count();
    }
    4 * scattered > 3 * entries
}

/// The bands, as yet without their panels.
fn cut<I: SparseIndex>(a: PatternView<'_, I>) -> Result<Vec<Band>> {
    let ((rows, cols), mut bands, mut row) = (a.shape(), Vec::new(), 0);
    loop {
        let (entry, panels) = (a.offsets()[row].index(), Vec::new());
        push(&mut bands, Band { row, entry, panels })?;
        if row == rows {
            return Ok(bands);
        }
        // A band stops growing once it has more entries than there are columns. A larger one
        // would gain nothing, and threads could share the bands less evenly.
        let starts = &a.offsets()[row..rows.min(row + HEIGHT)];
        row += starts.partition_point(|start| start.index() - entry <= cols);
    }
}

/// One thread's room for a counting sort by column.
#[derive(Default)]
struct Buckets {
    /// A bucket has the columns that differ only in this many low bits.
    bits: u32,
    /// Where each bucket's next entry goes, and so in the end where the bucket ends.
    next: Vec<usize>,
}

impl Buckets {
    /// Starts a sort of `cols`, which are below `width`.
    fn count<I: SparseIndex>(&mut self, cols: &[I], width: usize) -> Result<()> {
        let bucket_width = width / (cols.len() / ENTRIES_PER_BUCKET).max(1);
        self.bits = bucket_width.max(1).ilog2().min(PANEL_BITS);
        self.next.clear();
        reserve(&mut self.next, (width >> self.bits) + 1)?;
        self.next.resize((width >> self.bits) + 1, 0);
        let (next, bits) = (&mut self.next[..], self.bits);
        cols.iter().for_each(|col| next[col.index() >> bits] += 1);
        next.iter_mut()
            .fold(0, |start, slot| start + core::mem::replace(slot, start));
        Ok(())
    }

    fn sort<T: Element, I: SparseIndex>(
        &mut self,
        a: CsrView<'_, T, I>,
        rows: Range<usize>,
        (places, values): (&mut [u32], &mut [T]),
    ) -> Result<()> {
        self.count(&a.indices()[a.span(rows.clone())], a.shape().1)?;
        let (next, bits) = (&mut self.next[..], self.bits);
        for (row, (cols, own)) in a.lanes(rows).enumerate() {
            for (col, &value) in cols.iter().zip(own) {
                let slot = &mut next[col.index() >> bits];
                (places[*slot], values[*slot]) = (pack(row, col.index()), value);
                *slot += 1;
            }
        }
        Ok(())
    }

    /// The panels of the sorted `places`. If there is a `chain`, a panel also ends wherever a row
    /// has had that many entries since its last such end.
    fn panels(&self, places: &[u32], chain: Option<usize>) -> Result<Vec<Panel>> {
        let (mut panels, mut terms, mut start) = (Vec::new(), [0u16; HEIGHT], 0);
        for (number, ends) in self.next.chunks(1 << (PANEL_BITS - self.bits)).enumerate() {
            let (base, end) = (number << PANEL_BITS, ends[ends.len() - 1]);
            while start < end {
                let mut is_full = |&place: &u32, chain: usize| {
                    let terms = &mut terms[unpack(place).0];
                    *terms = ((usize::from(*terms) + 1) % chain) as u16;
                    *terms == 0
                };
                let rest = &places[start..end];
                let last = chain.and_then(|chain| rest.iter().position(|it| is_full(it, chain)));
                let len = last.map_or(rest.len(), |last| last + 1);
                let full_row = last.map(|last| unpack(rest[last]).0 as u16);
                push(
                    &mut panels,
                    Panel {
                        base,
                        len,
                        full_row,
                    },
                )?;
                start += len;
            }
        }
        Ok(panels)
    }
}

impl<T: Element> Sweep<T> {
    pub(super) fn new<I: SparseIndex>(
        a: CsrView<'_, T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let (executor, nnz, mut bands) = (options.executor, a.values().len(), cut(*a.pattern())?);
        let entry_bytes = size_of::<T>() + size_of::<u32>();
        check_bytes(nnz as u64, entry_bytes, options.memory_limit)?;
        let buckets = (a.shape().1 as u64 >> PANEL_BITS).saturating_mul(bands.len() as u64);
        options.check_storage("sweep", (buckets, size_of::<usize>()), nnz as u64)?;
        let mut places = zeroed_on(nnz, executor)?;
        let mut values = AlignedVec::zeroed_on(nnz, executor)?;

        let starts = collect(bands.iter().map(|band| band.row))?;
        let work_before = |band: usize| a.pattern().work_before(starts[band]);
        let shares = Bands::new(starts.len() - 1, executor, &work_before);
        let mut rest = (&mut places[..], &mut values[..]);
        let mut parts = with_parts(shares, &mut bands).map(|(numbers, bands)| {
            let len = a.span(starts[numbers.start]..starts[numbers.end]).len();
            (
                numbers,
                bands,
                take(&mut rest.0, len),
                take(&mut rest.1, len),
            )
        });
        try_share(executor, &mut parts, &|(
            numbers,
            bands,
            mut places,
            mut values,
        )| {
            let (mut buckets, chain) = (Buckets::default(), longest_chain::<T::Acc>());
            for (number, band) in numbers.zip(bands) {
                let rows = starts[number]..starts[number + 1];
                let len = a.span(rows.clone()).len();
                let (places, values) = (take(&mut places, len), take(&mut values, len));
                buckets.sort(a, rows.clone(), (&mut *places, values))?;
                let long_row = first_long_row(a.offsets(), rows, chain);
                band.panels = buckets.panels(places, long_row.map(|_| chain))?;
            }
            Ok(())
        })?;
        drop(parts);
        Ok(Self {
            width: a.shape().1,
            bands,
            places,
            values,
        })
    }

    /// The last band that starts at or before `row`.
    fn band_at(&self, row: usize) -> usize {
        self.bands.partition_point(|band| band.row <= row) - 1
    }

    /// Each panel of `rows`, with the first row of its band and the positions of its entries.
    fn panels_of(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, &Panel, Range<usize>)> {
        let bands = &self.bands[self.band_at(rows.start)..self.band_at(rows.end)];
        bands.iter().flat_map(|band| {
            band.panels.iter().scan(band.entry, |end, panel| {
                *end += panel.len;
                Some((band.row, panel, *end - panel.len..*end))
            })
        })
    }

    pub(super) fn read_back<I: SparseIndex>(
        &self,
        offsets: &[I],
        rows: Range<usize>,
        visit: &mut Visit<'_, T>,
    ) {
        let (mut band, mut seen) = (None, [I::default(); HEIGHT]);
        for (top, panel, span) in self.panels_of(rows) {
            if band.replace(top) != Some(top) {
                seen.fill(I::default());
            }
            for (&place, &value) in self.places[span.clone()].iter().zip(&self.values[span]) {
                let (row, col) = unpack(place);
                let (seen, row) = (&mut seen[row], top + row);
                visit(Entry {
                    row,
                    position: offsets[row].index() + seen.index(),
                    col: panel.base + col,
                    value,
                });
                *seen = I::truncate(seen.index() + 1);
            }
        }
    }

    /// Adds the products of the entries at `span` with the panel's part of `x`.
    ///
    /// # Safety
    /// `x` and `sums` must have the entries' columns and rows.
    #[inline(never)]
    unsafe fn add_panel(
        &self,
        span: Range<usize>,
        (x, x_zero): (&[T], T::Acc),
        sums: &mut [T::Acc],
    ) {
        let (places, last_places) = self.places[span.clone()].as_chunks::<GROUP>();
        let (values, last_values) = self.values[span].as_chunks::<GROUP>();
        let mut add = |place: u32, value: T| {
            let (row, col) = unpack(place);
            // SAFETY: the caller's promise.
            let (sum, x) = unsafe { (sums.get_unchecked_mut(row), x.get_unchecked(col)) };
            *sum = sum.plus(value.widen().times(centred(*x, x_zero)));
        };
        for (places, values) in places.iter().zip(values) {
            prefetch(places.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
            prefetch(values.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
            let next = x
                .as_ptr()
                .wrapping_add(unpack(places[0]).1)
                .wrapping_byte_add(PREFETCH_BYTES);
            for line in 0..GROUP / 2 {
                prefetch(next.wrapping_byte_add(line * CACHE_LINE));
            }
            for (&place, &value) in places.iter().zip(values) {
                add(place, value);
            }
        }
        for (&place, &value) in last_places.iter().zip(last_values) {
            add(place, value);
        }
    }
}

impl<T: Element> RowSums<T> for Sweep<T> {
    fn work_before(&self, row: usize) -> u64 {
        let band = &self.bands[self.band_at(row)];
        (band.entry + band.row / 2) as u64
    }

    fn cut_at(&self, row: usize) -> usize {
        self.bands[self.band_at(row)].row
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        assert!(input.x.len() == self.width && self.cut_at(first) == first);
        // The totals are cleared only if a row needs them.
        let (zeros, mut totals) = (|| [T::Acc::ZERO; HEIGHT], None);
        sums.fill(T::Acc::ZERO);
        for (top, panel, span) in self.panels_of(first..first + sums.len()) {
            let x = (&input.x[panel.base..], input.zero_points[1]);
            // SAFETY: the invariant on the places, as the bands lie within the rows of `sums`.
            unsafe { self.add_panel(span, x, &mut sums[top - first..]) };
            if const { needs_blocks::<T::Acc>() }
                && let Some(row) = panel.full_row
            {
                let row = top - first + usize::from(row);
                carry(&mut totals.get_or_insert_with(zeros)[row], &mut sums[row]);
            }
        }
        if let Some(totals) = &totals {
            for (sum, total) in sums.iter_mut().zip(totals) {
                *sum = sum.plus(*total);
            }
        }
    }
}
