//! The SpMM kernel: a strip of an output row stays in registers while the sparse row passes, and is
//! stored once. Rows with the same columns go together and share their loads of B.
//!
//! Every sum takes its products in an order that its own row fixes, so neither strips nor groups
//! change its bits.
#![allow(unsafe_code)]

use core::ops::Range;

use tilewise_core::simd::{Kernel, Simd, Vector, finish_streaming};
use tilewise_core::{Element, MatrixView, MatrixViewMut};

use crate::lanes::{CACHE_LINE, Sums, centred, centred_lanes, is_tuned, prefetch_all};
use crate::{CsrView, SparseIndex};

/// A `b` of more bytes than this does not stay in the nearer caches, so prefetching it pays.
const PREFETCH_ABOVE: usize = 4 << 20;
/// How many entries of A ahead the rows of `b` are prefetched.
const PREFETCH_DISTANCE: usize = 16;
/// Each strip is computed for this many rows before the next, so that they share the cost of
/// choosing its width.
const RUN: usize = 32;
/// The rows of C are asked for about this far ahead of their stores. That made products with 64
/// columns and short rows 5 to 30% faster on Sapphire Rapids, and gained nothing on Zen 3.
const OUTPUT_AHEAD_BYTES: usize = 2048;

/// Whether a row has the columns of the one above.
pub(super) type Repeats<'a> = &'a (dyn Fn(usize) -> bool + Sync);

/// Overwrites `sums` with the rows of `a · b` from `first` on. Both must have contiguous rows.
pub(super) struct Rows<'a, T: Element, I> {
    pub a: CsrView<'a, T, I>,
    /// `None` if rows with the same columns are not to be computed together.
    pub repeats: Option<Repeats<'a>>,
    pub first: usize,
    pub b: MatrixView<'a, T>,
    pub zero_points: [T::Acc; 2],
    pub sums: MatrixViewMut<'a, T::Acc>,
    /// Whether `sums` is part of a large output, and not a buffer that will be read again.
    pub may_stream: bool,
}

impl<T: Element, I: SparseIndex> Kernel for Rows<'_, T, I> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (lanes, [height, width]) = (Sums::<T, S>::LANES, self.sums.size());
        // The unchecked reads and writes in `strips` rely on these assertions.
        assert!(self.b.has_contiguous_rows() && self.sums.has_contiguous_rows());
        assert!(self.b.size() == [self.a.shape().1, width]);
        // A microcontroller has neither the registers nor the flash for the larger strips.
        let roomy = S::REGISTERS >= 16 && !cfg!(target_os = "none");
        // If B comes from main memory, it is fastest to finish each row before starting the next,
        // which reads B's rows whole.
        let longest_run = if self.is_far() && width > 8 * lanes {
            1
        } else {
            RUN
        };
        let (repeats, first) = (self.repeats, self.first);
        let repeats = |row: usize| {
            roomy && row < height && repeats.is_some_and(|repeats| repeats(first + row))
        };

        let mut rows = 0..0;
        while rows.end < height {
            let (top, mut left) = (rows.end, 0);
            if repeats(top + 1) {
                rows = top..top + if repeats(top + 2) { 3 } else { 2 };
                while width - left >= 4 * lanes {
                    left += match rows.len() {
                        2 => self.strips::<S, 2, 4, false>(simd, top..top + 1, left),
                        _ => self.strips::<S, 3, 4, false>(simd, top..top + 1, left),
                    };
                }
                // With 512-bit vectors, a narrow B has no four of them in a row.
                if const { S::REGISTERS >= 32 } && width - left >= 2 * lanes {
                    left += match rows.len() {
                        2 => self.strips::<S, 2, 2, false>(simd, top..top + 1, left),
                        _ => self.strips::<S, 3, 2, false>(simd, top..top + 1, left),
                    };
                }
            } else {
                rows = top..height.min(top + longest_run);
                if self.repeats.is_some() {
                    rows.end = rows
                        .clone()
                        .find(|&row| repeats(row + 1))
                        .unwrap_or(rows.end);
                }
            }
            while left < width {
                let rows = rows.clone();
                left += match (width - left) / lanes {
                    8.. if roomy => self.strips::<S, 1, 8, false>(simd, rows, left),
                    4.. if roomy => self.strips::<S, 1, 4, false>(simd, rows, left),
                    2.. if roomy => self.strips::<S, 1, 2, false>(simd, rows, left),
                    1.. => self.strips::<S, 1, 1, false>(simd, rows, left),
                    0 => self.strips::<S, 1, 1, true>(simd, rows, left),
                };
            }
        }
        if self.streams() {
            finish_streaming();
        }
    }
}

impl<T: Element, I: SparseIndex> Rows<'_, T, I> {
    #[inline(always)]
    fn is_far(&self) -> bool {
        let elements = self
            .b
            .rows()
            .saturating_mul(self.b.strides()[0].unsigned_abs());
        !cfg!(target_os = "none") && elements > PREFETCH_ABOVE / size_of::<T>()
    }

    /// Whether the output is large, and its rows are whole cache lines.
    #[inline(always)]
    fn streams(&self) -> bool {
        let [row, stride] = [self.sums.columns(), self.sums.strides()[0].unsigned_abs()]
            .map(|len| len.wrapping_mul(size_of::<T::Acc>()));
        !cfg!(target_os = "none")
            && self.may_stream
            && (self.sums.as_ptr().addr() | row | stride).is_multiple_of(CACHE_LINE)
    }

    /// Writes a strip of `ROWS` rows from each of `tops`, and returns its width: `VECTORS` vectors,
    /// or if `PARTIAL`, up to the last column. `left` is a multiple of the vector's lanes.
    #[inline(always)]
    fn strips<S: Simd, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(
        &mut self,
        simd: S,
        tops: Range<usize>,
        left: usize,
    ) -> usize {
        let (lanes, zero_points) = (Sums::<T, S>::LANES, self.zero_points);
        let width = if PARTIAL {
            self.b.columns() - left
        } else {
            VECTORS * lanes
        };
        assert!(left + width <= self.b.columns() && tops.end + ROWS - 1 <= self.sums.rows());
        let (b, b_stride) = (self.b.as_ptr().wrapping_add(left), self.b.strides()[0]);
        let (c, c_stride) = (
            self.sums.as_mut_ptr().wrapping_add(left),
            self.sums.strides()[0],
        );
        let row_of_b = |col: I| b.wrapping_offset(col.index() as isize * b_stride);
        let (a, is_far, streams) = (self.a, self.is_far(), self.streams());
        let row_bytes = c_stride.unsigned_abs().saturating_mul(size_of::<T::Acc>());
        let rows_ahead = (OUTPUT_AHEAD_BYTES >> row_bytes.max(1).ilog2()).max(ROWS);
        let prefetched_rows = match const { is_tuned::<T>() && S::REGISTERS >= 32 } && !streams {
            true => self.sums.rows(),
            false => 0,
        };

        let offsets = &a.offsets()[self.first + tops.start..=self.first + tops.end];
        for (top, ends) in tops.zip(offsets.windows(2)) {
            let start = ends[0].index();
            let span = start..ends[1].index();
            // SAFETY: a validated matrix's offsets rise, and stay within its indices and values.
            let (cols, own) = unsafe {
                (
                    a.indices().get_unchecked(span.clone()),
                    a.values().get_unchecked(span),
                )
            };
            let mut values = [own; ROWS];
            for (row, values) in values.iter_mut().enumerate().skip(1) {
                *values = &a.values()[start + row * cols.len()..][..cols.len()];
            }
            if top + rows_ahead < prefetched_rows {
                let later = c.wrapping_offset((top + rows_ahead) as isize * c_stride);
                prefetch_all(later, VECTORS * lanes);
            }
            // SAFETY: a validated matrix's columns are rows of B, which are contiguous and have
            // `left + width` elements.
            let strip_of_b =
                |entry: usize| unsafe { core::slice::from_raw_parts(row_of_b(cols[entry]), width) };
            let totals = if const { ROWS == 1 && !cfg!(target_os = "none") }
                && is_far
                && let Some(ahead) = a.indices().get(start + PREFETCH_DISTANCE..)
                && let Some(ahead) = ahead.get(..cols.len())
                && !runs_on(a.indices(), start, cols)
            {
                sum_entries::<T, S, ROWS, VECTORS>(
                    simd,
                    (&values, cols.len()),
                    zero_points,
                    #[inline(always)]
                    |entry| {
                        prefetch_all(row_of_b(ahead[entry]), VECTORS * lanes);
                        strip_of_b(entry)
                    },
                )
            } else {
                sum_entries(simd, (&values, cols.len()), zero_points, strip_of_b)
            };

            for (row, totals) in totals.iter().enumerate() {
                let sums = c.wrapping_offset((top + row) as isize * c_stride);
                // SAFETY: the row exists and has `left + width` contiguous elements. If it streams,
                // it starts on a cache line, so its vectors are aligned, and `run` ends with a fence.
                unsafe {
                    if const { PARTIAL } {
                        totals[0].write_partial(sums, width.min(lanes));
                    } else if streams {
                        for (vector, total) in totals.iter().enumerate() {
                            total.stream(sums.add(vector * lanes));
                        }
                    } else {
                        for (vector, total) in totals.iter().enumerate() {
                            total.write(sums.add(vector * lanes));
                        }
                    }
                }
            }
        }
        width
    }
}

/// A strip of each row of the product, from the `len` entries that each has in `values`.
///
/// A multiply-add waits four cycles for the one before it, which is longer than a narrow strip takes
/// to load. So where the registers allow, the even and the odd entries are summed apart. With 16
/// columns, that made long rows 20 to 45% faster on Sapphire Rapids.
#[inline(always)]
fn sum_entries<'b, T: Element, S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    (values, len): (&[&[T]; ROWS], usize),
    zero_points: [T::Acc; 2],
    strip_of_b: impl Fn(usize) -> &'b [T],
) -> [[Sums<T, S>; VECTORS]; ROWS] {
    let mut totals = [[Sums::<T, S>::zero(simd); VECTORS]; ROWS];
    if const { S::REGISTERS < 32 || !is_tuned::<T>() } {
        for entry in 0..len {
            // SAFETY: the loop's range, which the compiler would otherwise test again.
            unsafe { core::hint::assert_unchecked(entry < len) };
            add(
                simd,
                &mut totals,
                (values, entry),
                strip_of_b(entry),
                zero_points,
            );
        }
        return totals;
    }
    let (mut others, mut odd) = (totals, 1);
    while odd < len {
        add(
            simd,
            &mut totals,
            (values, odd - 1),
            strip_of_b(odd - 1),
            zero_points,
        );
        add(
            simd,
            &mut others,
            (values, odd),
            strip_of_b(odd),
            zero_points,
        );
        odd += 2;
    }
    if odd == len {
        add(
            simd,
            &mut totals,
            (values, len - 1),
            strip_of_b(len - 1),
            zero_points,
        );
    }
    for (total, other) in (totals.as_flattened_mut().iter_mut()).zip(others.as_flattened()) {
        *total = *total + *other;
    }
    totals
}

/// Adds a strip of a row of B, times the `entry`-th of each row's `values`, to that row's totals.
#[inline(always)]
fn add<T: Element, S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    totals: &mut [[Sums<T, S>; VECTORS]; ROWS],
    (values, entry): (&[&[T]; ROWS], usize),
    b: &[T],
    [a_zero, b_zero]: [T::Acc; 2],
) {
    let lanes = Sums::<T, S>::LANES;
    for vector in 0..VECTORS {
        let b = if b.len() < lanes {
            T::load_wide_partial(simd, b)
        } else {
            T::load_wide(simd, &b[vector * lanes..])
        };
        let b = centred_lanes(b, b_zero);
        for (totals, values) in totals.iter_mut().zip(values) {
            totals[vector] = b.scaled_add(centred(values[entry], a_zero), totals[vector]);
        }
    }
}

/// Whether the row `cols`, at `start`, looks like the one above moved by a column. It then reads B
/// in steady streams, which the CPU prefetches by itself.
#[inline(always)]
fn runs_on<I: SparseIndex>(indices: &[I], start: usize, cols: &[I]) -> bool {
    let above = indices.get(start.wrapping_sub(1)).zip(cols.last());
    above.is_some_and(|(above, last)| above.index() + 1 == last.index())
}
