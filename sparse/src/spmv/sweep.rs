//! Bands of rows whose entries are sorted by column, for a matrix with no locality of its own.
//!
//! Taken row by row, scattered entries each wait for their element of `x`. Here a band sweeps over
//! `x` once, in order, and the random accesses go to its sums, which stay in the nearest cache.

use alloc::vec::Vec;

use tilewise_core::simd::Simd;
use tilewise_core::{AlignedVec, Element, Scalar};

use super::{Input, RowSums};
use crate::lanes::WINDOW;
use crate::memory::{push, reserve, zeroed};
use crate::structure::sample_rows;
use crate::{CsrView, Result, SparseIndex};

/// The most rows in a band.
pub(super) const HEIGHT: usize = 4 * WINDOW;
const CACHE_LINE: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Sweep<T: Element> {
    /// Where each band starts, and last where they all end.
    bands: Vec<Cursor>,
    panels: Vec<Panel>,
    /// Each entry's row within its band, and column within its panel.
    places: Vec<[u16; 2]>,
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
}

/// Whether `x` outgrows the second-level cache, the rows read it at random, and a band would use
/// each of its cache lines more than once.
pub(super) fn suits<T: Element, I: SparseIndex>(a: CsrView<'_, T, I>) -> bool {
    const CACHED_BYTES: usize = 1 << 19;

    let ((rows, cols), per_line) = (a.shape(), CACHE_LINE / size_of::<T>());
    let per_band = a.values().len() / rows.div_ceil(HEIGHT).max(1);
    if cols <= CACHED_BYTES / size_of::<T>() || per_band < cols / per_line * 3 / 2 {
        return false;
    }
    let (mut entries, mut scattered) = (0, 0);
    for row in sample_rows(a).filter(|&row| row > 0) {
        let line = |col: &I| col.index() / per_line;
        let (above, own) = (a.lane(row - 1).0, a.lane(row).0);
        entries += own.len();
        scattered += own
            .chunk_by(|left, right| line(left) == line(right))
            .filter(|run| above.binary_search_by_key(&line(&run[0]), line).is_err())
            .count();
    }
    4 * scattered > 3 * entries
}

impl<T: Element> Sweep<T> {
    pub(super) fn new<I: SparseIndex>(a: CsrView<'_, T, I>) -> Result<Self> {
        let ((rows, cols), nnz) = (a.shape(), a.values().len());
        let (mut places, mut values) = (zeroed(nnz)?, AlignedVec::zeroed(nnz)?);
        let (mut bands, mut panels, mut end) = (Vec::new(), Vec::new(), Cursor::default());
        let mut entries = Vec::new();
        while end.row < rows {
            push(&mut bands, end)?;
            let first = end.row;
            // More entries than columns gain nothing, and threads could share them less evenly.
            while end.row < rows.min(first + HEIGHT) && entries.len() <= cols {
                let row = (end.row - first) as u16;
                reserve(&mut entries, a.lane(end.row).0.len())?;
                entries.extend(a.pairs(end.row).map(|(col, value)| (col, row, value)));
                end.row += 1;
            }
            entries.sort_unstable_by_key(|entry| entry.0);
            let mut rest = &entries[..];
            while let Some(base) = rest.first().map(|entry| entry.0.index()) {
                let len = rest.partition_point(|entry| entry.0.index() - base <= u16::MAX.into());
                for &(col, row, value) in &rest[..len] {
                    places[end.entry] = [row, (col.index() - base) as u16];
                    values[end.entry] = value;
                    end.entry += 1;
                }
                push(&mut panels, Panel { base, len })?;
                rest = &rest[len..];
            }
            entries.clear();
            end.panel = panels.len();
        }
        push(&mut bands, end)?;
        Ok(Self {
            bands,
            panels,
            places,
            values,
        })
    }

    /// The last band that starts at or before `row`.
    fn band_at(&self, row: usize) -> usize {
        self.bands.partition_point(|band| band.row <= row) - 1
    }
}

impl<T: Element> RowSums<T> for Sweep<T> {
    fn work_before(&self, row: usize) -> u64 {
        let band = self.bands[self.band_at(row)];
        (band.entry + band.row / 2) as u64
    }

    fn cut_at(&self, row: usize) -> usize {
        self.bands[self.band_at(row)].row
    }

    #[inline(always)]
    fn sum_rows<S: Simd>(&self, _: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        sums.fill(T::Acc::ZERO);
        for ends in self.bands[self.band_at(first)..=self.band_at(first + sums.len())].windows(2) {
            let (sums, mut start) = (&mut sums[ends[0].row - first..], ends[0].entry);
            for panel in &self.panels[ends[0].panel..ends[1].panel] {
                let (x, span) = (&input.x[panel.base..], start..start + panel.len);
                start = span.end;
                for (&[row, col], value) in self.places[span.clone()].iter().zip(&self.values[span])
                {
                    let sum = &mut sums[usize::from(row)];
                    *sum = sum.plus(value.widen().times(x[usize::from(col)].widen()));
                }
            }
        }
    }
}
