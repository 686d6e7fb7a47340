//! Bands of rows whose entries are sorted by column, for a matrix with no locality of its own.
//!
//! Taken row by row, scattered entries each wait for their element of `x`. Here a band sweeps over
//! `x` once, in order, and the random accesses go to its sums, which stay in the nearest cache.

use alloc::vec::Vec;

use tilewise_core::{AlignedVec, Element, Scalar};

use super::call::TALL_WINDOW as HEIGHT;
use super::{Input, RowSums};
use crate::long_sum::{carry, longest_chain, needs_blocks};
use crate::memory::{check_bytes, push, reserve, zeroed};
use crate::sorter::Sorter;
use crate::structure::sample_rows;
use crate::{CsrView, PatternView, Result, SparseIndex};

const CACHE_LINE: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Sweep<T: Element> {
    order: Order,
    values: AlignedVec<T>,
}

/// A position in each array.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    row: usize,
    panel: usize,
    entry: usize,
}

/// A run of a band's entries whose columns are within 16 bits of the first one's.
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

/// The part of a [`Sweep`] that the pattern decides.
#[derive(Clone, Debug)]
struct Order {
    /// Where each band starts, and last where they all end.
    bands: Vec<Cursor>,
    panels: Vec<Panel>,
    /// Each entry's row within its band, and column within its panel.
    places: Vec<[u16; 2]>,
}

/// A callback that is given where a band's entries start, and their order from [`Sorter::sort`].
type Reorder<'a, I> = dyn FnMut(usize, &[(I, I)]) + 'a;

impl Order {
    /// A panel ends wherever a row has had `chain` entries since its last such end.
    fn new<I: SparseIndex>(
        a: PatternView<'_, I>,
        chain: usize,
        reorder: &mut Reorder<'_, I>,
    ) -> Result<Self> {
        let (rows, cols) = a.shape();
        let (mut bands, mut panels, mut places) =
            (Vec::new(), Vec::<Panel>::new(), zeroed(a.nnz())?);
        let (mut sorter, mut row_of, mut end) = (Sorter::default(), Vec::new(), Cursor::default());
        while end.row < rows {
            push(&mut bands, end)?;
            let first = end.row;
            row_of.clear();
            // A band stops growing once it has more entries than there are columns. A larger one
            // would gain nothing, and threads could share the bands less evenly.
            while end.row < rows.min(first + HEIGHT) && row_of.len() <= cols {
                let len = a.lane(end.row).len();
                reserve(&mut row_of, len)?;
                row_of.resize(row_of.len() + len, (end.row - first) as u16);
                end.row += 1;
            }
            let sorted = sorter.sort(&a.indices()[a.span(first..end.row)], cols)?;
            reorder(end.entry, sorted);
            let mut chains: Vec<usize> = zeroed(end.row - first)?;
            for &(col, position) in sorted {
                let (col, row) = (col.index(), row_of[position.index()]);
                let has_room =
                    |panel: &Panel| panel.full_row.is_none() && col - panel.base <= u16::MAX.into();
                if !panels[end.panel..].last().is_some_and(has_room) {
                    push(
                        &mut panels,
                        Panel {
                            base: col,
                            len: 0,
                            full_row: None,
                        },
                    )?;
                }
                let (last, terms) = (panels.len() - 1, &mut chains[usize::from(row)]);
                let panel = &mut panels[last];
                places[end.entry] = [row, (col - panel.base) as u16];
                (end.entry, panel.len, *terms) = (end.entry + 1, panel.len + 1, *terms + 1);
                if *terms == chain {
                    (panel.full_row, *terms) = (Some(row), 0);
                }
            }
            end.panel = panels.len();
        }
        push(&mut bands, end)?;
        Ok(Self {
            bands,
            panels,
            places,
        })
    }

    /// The last band that starts at or before `row`.
    fn band_at(&self, row: usize) -> usize {
        self.bands.partition_point(|band| band.row <= row) - 1
    }
}

impl<T: Element> Sweep<T> {
    pub(super) fn new<I: SparseIndex>(a: CsrView<'_, T, I>, limit: u64) -> Result<Self> {
        check_bytes(
            a.values().len() as u64,
            size_of::<T>() + size_of::<[u16; 2]>(),
            limit,
        )?;
        let mut values = AlignedVec::zeroed(a.values().len())?;
        let order = Order::new(
            *a.pattern(),
            longest_chain::<T::Acc>(),
            &mut |start, sorted| {
                for (value, (_, position)) in values[start..].iter_mut().zip(sorted) {
                    *value = a.values()[start + position.index()];
                }
            },
        )?;
        Ok(Self { order, values })
    }

    /// Adds the products of a panel, whose first entry is at `start`.
    #[inline(never)]
    fn add_panel(&self, panel: &Panel, start: usize, x: &[T], sums: &mut [T::Acc]) {
        let (x, span) = (&x[panel.base..], start..start + panel.len);
        for (&[row, col], value) in self.order.places[span.clone()]
            .iter()
            .zip(&self.values[span])
        {
            let sum = &mut sums[usize::from(row)];
            *sum = sum.plus(value.widen().times(x[usize::from(col)].widen()));
        }
    }
}

impl<T: Element> RowSums<T> for Sweep<T> {
    fn work_before(&self, row: usize) -> u64 {
        let band = self.order.bands[self.order.band_at(row)];
        (band.entry + band.row / 2) as u64
    }

    fn has_tall_windows(&self) -> bool {
        true
    }

    fn cut_at(&self, row: usize) -> usize {
        self.order.bands[self.order.band_at(row)].row
    }

    fn sum_rows(&self, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        // The totals are cleared only if a row needs them.
        let zeros = || [T::Acc::ZERO; HEIGHT];
        let (order, mut totals) = (&self.order, None);
        sums.fill(T::Acc::ZERO);
        for ends in order.bands[order.band_at(first)..=order.band_at(first + sums.len())].windows(2)
        {
            let (top, mut start) = (ends[0].row - first, ends[0].entry);
            for panel in &order.panels[ends[0].panel..ends[1].panel] {
                self.add_panel(panel, start, input.x, &mut sums[top..]);
                start += panel.len;
                if const { needs_blocks::<T::Acc>() }
                    && let Some(row) = panel.full_row
                {
                    let (totals, row) = (totals.get_or_insert_with(zeros), top + usize::from(row));
                    carry(&mut totals[row], &mut sums[row]);
                }
            }
        }
        if let Some(totals) = &totals {
            for (sum, total) in sums.iter_mut().zip(totals) {
                *sum = sum.plus(*total);
            }
        }
    }
}
