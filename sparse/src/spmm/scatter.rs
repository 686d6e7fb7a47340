//! Matrices whose entries do not come by rows: each entry adds its multiple of a row of B to a row
//! of sums.
//!
//! A format only lists the entries of a band, a batch at a time. The kernel can then ask for the rows
//! of later entries ahead of their use, and is compiled once for all formats.

use core::ops::Range;
use core::slice;

use tilewise_core::simd::{Isa, Kernel, Simd, Vector};
use tilewise_core::{AlignedVec, Element, MatrixView, Scalar};

use super::call::SpmmCall;
use crate::lanes::{
    CACHE_LINE, Sums, WINDOW, all_finite, centred, centred_lanes, is_tuned, prefetch_all,
};
use crate::memory::check_limit;
use crate::pack::pack;
use crate::scatter::{Carries, Lanes, Share, Terms, Walk};
use crate::{CsrCow, Result, SparseIndex};

const BATCH: usize = WINDOW / 4;
/// Sums that are not kept in C have at most this many bytes in a row. B is taken a panel at a time.
const PANEL_BYTES: usize = 4 * CACHE_LINE;
/// If the sums and B have more bytes than this, they outgrow the second-level cache.
const PREFETCH_ABOVE: usize = 1 << 20;
/// How many entries ahead their rows are asked for.
const PREFETCH_DISTANCE: usize = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Entry<T> {
    /// The row, counted from the first of the band.
    place: usize,
    col: usize,
    value: T,
}

/// A matrix that can list the entries of a band.
pub(super) trait Batches<T>: Lanes {
    fn for_each_batch(&self, share: Share<'_>, visit: &mut dyn FnMut(&[Entry<T>]));
}

impl<T: Element, M: Walk<T>> Batches<T> for M {
    fn for_each_batch(&self, share: Share<'_>, visit: &mut dyn FnMut(&[Entry<T>])) {
        let (mut batch, mut len, rows) = ([Entry::default(); BATCH], 0, share.rows);
        for run in share.runs {
            self.walk(run.lanes, &rows, |row, col, value| {
                let place = row.wrapping_sub(rows.start);
                // An entry of another band is overwritten by the next, which spares a branch.
                batch[len] = Entry { place, col, value };
                len += usize::from(place < rows.end - rows.start);
                if len == BATCH {
                    visit(&batch);
                    len = 0;
                }
            });
        }
        visit(&batch[..len]);
    }
}

/// The matrix with its [repeated triplets](crate::scatter::may_repeat) summed.
pub(super) type Summed<'a, T, I> = &'a dyn Fn() -> Result<CsrCow<'a, T, I>>;

impl<A: Scalar> SpmmCall<'_, A> {
    /// Writes C, and says so. It writes nothing if the `limit` does not allow a cache line for each
    /// row. A matrix with repeats gives the way to have them `summed`, for sums that are not finite.
    pub(super) fn scatter<T: Element<Acc = A>, I: SparseIndex>(
        &mut self,
        (a, summed): (&dyn Batches<T>, Option<Summed<'_, T, I>>),
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<bool> {
        let ([rows, columns], line) = (self.c.size(), CACHE_LINE / size_of::<A>());
        let packed_rows = if b.has_contiguous_rows() { 0 } else { b.rows() };
        let fits = |width: usize| {
            let len = (rows.max(packed_rows) as u64).saturating_mul(width as u64);
            check_limit::<A>(len, limit).is_ok()
        };
        let is_in_place = self.c.is_written_in_place(self.epilogue)
            && self.c.as_sums().is_some_and(|c| c.into_slice().is_some())
            && packed_rows == 0
            && columns.is_multiple_of(line)
            && fits(columns);
        let widest = columns.max(1).next_multiple_of(line);
        let mut widths = (line..=widest.min(PANEL_BYTES / size_of::<A>()))
            .rev()
            .step_by(line);
        let Some(width) = is_in_place
            .then_some(widest)
            .or_else(|| widths.find(|&it| fits(it)))
        else {
            return Ok(false);
        };

        let mut spare = AlignedVec::zeroed(if is_in_place { 0 } else { rows * width })?;
        let (mut packed, mut converted) = (AlignedVec::default(), None);
        for left in (0..columns).step_by(width) {
            let mut b = b.block(0..usize::MAX, left..left + width);
            if !b.has_contiguous_rows() {
                b = pack(b, &mut packed, self.executor, limit)?;
            }
            let panel = Panel {
                b,
                stride: b.columns().next_multiple_of(line),
                zero_points: self.epilogue.zero_points(),
                isa: self.isa,
            };
            let sums = match self.c.as_sums().and_then(|c| c.into_slice()) {
                Some(c) if is_in_place => c,
                _ => &mut spare[..rows * panel.stride],
            };
            let terms = Terms {
                lanes: a,
                add: &|share, sums| panel.add(a, share, sums),
                rows,
                width: panel.stride,
                limit,
            };
            terms.sum(sums, self.executor)?;
            if let Some(summed) = summed
                && !all_finite(self.isa, sums)
            {
                let csr = converted.take().map_or_else(summed, Ok)?;
                self.by_rows(converted.insert(csr).view(), None, b, left);
            } else if !is_in_place {
                self.write(left..left + b.columns(), &spare, [panel.stride, 1]);
            }
        }
        Ok(true)
    }

    /// Writes some columns of C from `sums`, which have these strides.
    pub(super) fn write(&mut self, columns: Range<usize>, sums: &[A], [down, across]: [usize; 2]) {
        let (first, width) = (columns.start, columns.len());
        let work_before = |row: usize| (row * width / 4) as u64;
        self.run_tiles(columns, &work_before, &|top, left, mut tile| {
            for row in 0..tile.rows() {
                let sums = &sums[(top + row) * down + (left - first) * across..];
                let slots = tile.row_mut(row).unwrap_or_default();
                if across == 1 {
                    slots.copy_from_slice(&sums[..slots.len()]);
                    continue;
                }
                for (column, slot) in slots.iter_mut().enumerate() {
                    *slot = sums[column * across];
                }
            }
        });
    }
}

/// Some columns of B with contiguous rows, and how to multiply by them.
#[derive(Clone, Copy)]
struct Panel<'a, T: Element> {
    b: MatrixView<'a, T>,
    /// The sums in a row. They fill whole cache lines, and so whole vectors.
    stride: usize,
    zero_points: [T::Acc; 2],
    isa: Isa,
}

impl<T: Element> Panel<'_, T> {
    fn add(self, a: &dyn Batches<T>, share: Share<'_>, sums: &mut [T::Acc]) -> Result<()> {
        Carries::run((sums, self.stride), share.method, |sums, mut carries| {
            a.for_each_batch(share, &mut |mut rest| {
                // The batches follow the bands, and so the threads. The carries must not.
                while let Some(last) = rest.iter().position(|entry| carries.count(entry.place)) {
                    self.add_batch(&rest[..=last], sums);
                    carries.carry((sums, self.stride), rest[last].place);
                    rest = &rest[last + 1..];
                }
                self.add_batch(rest, sums);
            });
        })
    }

    #[inline(never)]
    fn add_batch(self, batch: &[Entry<T>], sums: &mut [T::Acc]) {
        let panel = self;
        self.isa.run(AddBatch { panel, batch, sums });
    }
}

struct AddBatch<'a, T: Element> {
    panel: Panel<'a, T>,
    batch: &'a [Entry<T>],
    sums: &'a mut [T::Acc],
}

impl<T: Element> Kernel for AddBatch<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (lanes, Panel { b, stride, .. }) = (Sums::<T, S>::LANES, self.panel);
        // The unchecked reads and writes in `add_strip` rely on these assertions.
        assert!(b.has_contiguous_rows() && b.columns().next_multiple_of(lanes) <= stride);
        let rows = self.sums.len() / stride;
        let is_inside = |entry: &Entry<T>| (entry.place < rows) & (entry.col < b.rows());
        assert!(
            self.batch
                .iter()
                .fold(true, |all, entry| all & is_inside(entry))
        );

        let mut left = 0;
        while left < b.columns() {
            left += match (b.columns() - left) / lanes {
                8.. if const { is_tuned::<T>() } => self.add_strip::<S, 8, false>(simd, left),
                4.. if const { is_tuned::<T>() } => self.add_strip::<S, 4, false>(simd, left),
                2.. => self.add_strip::<S, 2, false>(simd, left),
                1 => self.add_strip::<S, 1, false>(simd, left),
                0 => self.add_strip::<S, 1, true>(simd, left),
            };
        }
    }
}

impl<T: Element> AddBatch<'_, T> {
    /// Adds the products with a strip of B, and returns its width: `VECTORS` vectors, or if `PARTIAL`,
    /// up to the last column. `left` is a multiple of the vector's lanes.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn add_strip<S: Simd, const VECTORS: usize, const PARTIAL: bool>(
        &mut self,
        simd: S,
        left: usize,
    ) -> usize {
        let (lanes, Panel { b, stride, .. }) = (Sums::<T, S>::LANES, self.panel);
        let [a_zero, b_zero] = self.panel.zero_points;
        let width = if PARTIAL {
            b.columns() - left
        } else {
            VECTORS * lanes
        };
        let is_far = self.sums.len() + b.rows() * stride > PREFETCH_ABOVE / size_of::<T::Acc>();
        let later = self
            .batch
            .get(PREFETCH_DISTANCE..)
            .filter(|_| is_far)
            .unwrap_or_default();
        let (sums, first) = (
            self.sums.as_mut_ptr().wrapping_add(left),
            b.as_ptr().wrapping_add(left),
        );
        let sums_of = |entry: &Entry<T>| sums.wrapping_add(entry.place * stride);
        let b_of = |entry: &Entry<T>| first.wrapping_offset(entry.col as isize * b.strides()[0]);
        for (nth, entry) in self.batch.iter().enumerate() {
            if let Some(later) = later.get(nth) {
                prefetch_all(sums_of(later), VECTORS * lanes);
                prefetch_all(b_of(later), VECTORS * lanes);
            }
            // SAFETY: both rows exist. That of B has `left + width` elements, and that of the sums
            // fills up its last vector.
            let (sums, b) = unsafe {
                let sums = slice::from_raw_parts_mut(sums_of(entry), VECTORS * lanes);
                (sums, slice::from_raw_parts(b_of(entry), width))
            };
            let value = centred(entry.value, a_zero);
            for vector in 0..VECTORS {
                let b = match PARTIAL {
                    true => T::load_wide_partial(simd, b),
                    false => T::load_wide(simd, &b[vector * lanes..]),
                };
                let sums = &mut sums[vector * lanes..];
                let old = Vector::load(simd, sums);
                centred_lanes(b, b_zero).scaled_add(value, old).store(sums);
            }
        }
        width
    }
}
