//! The way from a tile of C to the kernel, which takes only short rows and 32-bit indices.

use core::ops::Range;

use tilewise_core::simd::Isa;
use tilewise_core::{Element, MatrixView, MatrixViewMut, Scalar};

use super::call::SpmmCall;
use super::rows::{Repeats, Rows};
use crate::lanes::{WINDOW, centred};
use crate::long_sum::{self, first_long_row, longest_chain, sum_in_blocks};
use crate::{CsrView, Entries, SparseIndex, SparseTensor, SparseView};

/// An output of more bytes than this would push B out of the caches, and is streamed past them.
const STREAM_ABOVE: usize = 12 << 20;
/// Each further core brings a cache of its own, and a share of the last one.
const STREAM_ABOVE_PER_THREAD: usize = 4 << 20;
/// How many indices, and how many rows' offsets, are converted at a time.
const CONVERTED_ENTRIES: usize = 4 * WINDOW;
const CONVERTED_ROWS: usize = WINDOW / 4;

/// Whether indices of this type are converted to `u32` on their way to the kernel. That takes
/// little time compared with the product, and saves compiling the largest kernel twice more. A
/// microcontroller does not convert: its program has one index type, and no stack to spare.
const fn is_converted<I: SparseIndex>() -> bool {
    I::BITS != u32::BITS && !cfg!(target_os = "none")
}

/// The work of an entry against so many columns. It is counted in vectors, since one vector
/// multiply-add here costs about as much as one entry does in SpMV.
pub(super) fn work_per_entry<A>(columns: usize) -> u64 {
    (columns * size_of::<A>()).div_ceil(32) as u64
}

impl<A: Scalar> SpmmCall<'_, A> {
    #[inline]
    pub(super) fn factor<'b, T: Element<Acc = A>>(&self, b: MatrixView<'b, T>) -> Factor<'b, T> {
        let bytes = self.c.size()[0].saturating_mul(b.columns() * size_of::<A>());
        let cached = self
            .executor
            .threads()
            .saturating_mul(STREAM_ABOVE_PER_THREAD);
        Factor {
            b,
            zero_points: self.epilogue.zero_points(),
            isa: self.isa,
            may_stream: !cfg!(target_os = "none")
                && bytes > STREAM_ABOVE.max(cached)
                && self.c.is_written_in_place(self.epilogue),
        }
    }

    /// Writes the columns from `left` on, given those of B with contiguous rows.
    pub(super) fn by_rows<T: Element<Acc = A>, I: SparseIndex>(
        &mut self,
        a: CsrView<'_, T, I>,
        repeats: Option<Repeats<'_>>,
        b: MatrixView<'_, T>,
        left: usize,
    ) {
        if const { I::BITS > u32::BITS } && u32::try_from(b.rows()).is_err() {
            return self.by_entries(SparseView::Csr(a), b, left);
        }
        let (factor, each) = (self.factor(b), work_per_entry::<A>(b.columns()));
        let work_before = move |row| a.pattern().work_before(row).saturating_mul(each);
        self.run_tiles(
            left..left + b.columns(),
            &work_before,
            &move |first, column, sums| {
                factor
                    .columns(column - left..column - left + sums.columns())
                    .sum_tile(a, repeats, first, sums);
            },
        );
    }

    /// The kernel of last resort, for any format and strides.
    pub(super) fn by_entries<T: Element<Acc = A>, I: SparseIndex>(
        &mut self,
        a: SparseView<'_, T, I>,
        b: MatrixView<'_, T>,
        left: usize,
    ) {
        let ([a_zero, b_zero], side) = (self.epilogue.zero_points(), WINDOW.isqrt());
        let row_work = (a.nnz() / a.shape().0.max(1) + 1) as u64 * b.columns() as u64;
        let sum_part = |top: usize, first: usize, mut sums: MatrixViewMut<'_, A>| {
            let (mut lost, width) = ([A::ZERO; WINDOW], sums.columns());
            for row in 0..sums.rows() {
                sums.row_mut(row).unwrap_or_default().fill(A::ZERO);
            }
            for (row, col, value) in Entries::new(a, top..top + sums.rows()).centred(a_zero) {
                for (column, sum) in sums
                    .row_mut(row - top)
                    .unwrap_or_default()
                    .iter_mut()
                    .enumerate()
                {
                    let factor = centred(b.get(col, first + column).unwrap_or_default(), b_zero);
                    long_sum::add(
                        sum,
                        &mut lost[(row - top) * width + column],
                        value.times(factor),
                    );
                }
            }
        };
        self.run_tiles(
            left..left + b.columns(),
            &|row| row as u64 * row_work,
            &|top, column, sums| {
                let height = WINDOW / sums.columns().min(side);
                for (down, strip) in sums.row_chunks(height).enumerate() {
                    for (across, part) in strip.column_chunks(side).enumerate() {
                        sum_part(top + down * height, column - left + across * side, part);
                    }
                }
            },
        );
    }
}

/// Some columns of B, and how to multiply by them.
#[derive(Clone, Copy)]
pub(super) struct Factor<'a, T: Element> {
    b: MatrixView<'a, T>,
    zero_points: [T::Acc; 2],
    isa: Isa,
    may_stream: bool,
}

impl<T: Element> Factor<'_, T> {
    pub(super) fn columns(self, columns: Range<usize>) -> Self {
        Self {
            b: self.b.block(0..usize::MAX, columns),
            ..self
        }
    }

    /// Overwrites `sums` with the rows of the product from `first` on.
    pub(super) fn sum_tile<I: SparseIndex>(
        self,
        a: CsrView<'_, T, I>,
        repeats: Option<Repeats<'_>>,
        mut first: usize,
        mut sums: MatrixViewMut<'_, T::Acc>,
    ) {
        if const { is_converted::<I>() || long_sum::needs_blocks::<T::Acc>() } {
            let longest = longest_chain::<T::Acc>().min(if is_converted::<I>() {
                CONVERTED_ENTRIES
            } else {
                usize::MAX
            });
            while let Some(row) = first_long_row(a.offsets(), first..first + sums.rows(), longest) {
                let (above, rest) = sums.split_rows(row - first);
                let (mut own, below) = rest.split_rows(1);
                self.sum_short_rows(a, repeats, first, above);
                self.sum_long_row(
                    a,
                    (a.span(row..row + 1), longest),
                    own.row_mut(0).unwrap_or_default(),
                );
                (first, sums) = (row + 1, below);
            }
        }
        self.sum_short_rows(a, repeats, first, sums);
    }

    /// Overwrites `sums` with the product of one long row. `steps` gives the span of its entries,
    /// and how many of them are summed at a time.
    fn sum_long_row<I: SparseIndex>(
        self,
        a: CsrView<'_, T, I>,
        steps: (Range<usize>, usize),
        sums: &mut [T::Acc],
    ) {
        const WIDTH: usize = WINDOW / 4;

        for (strip, totals) in sums.chunks_mut(WIDTH).enumerate() {
            let factor = Self {
                may_stream: false,
                ..self.columns(strip * WIDTH..strip * WIDTH + totals.len())
            };
            sum_in_blocks::<_, WIDTH>(totals, steps.clone(), &mut |block, sums| {
                a.with_piece(block, |piece| {
                    factor.sum_short_rows(piece, None, 0, MatrixViewMut::row_vector(sums));
                });
            });
        }
    }

    #[inline(never)]
    fn sum_short_rows<I: SparseIndex>(
        self,
        a: CsrView<'_, T, I>,
        repeats: Option<Repeats<'_>>,
        mut first: usize,
        mut sums: MatrixViewMut<'_, T::Acc>,
    ) {
        if const { !is_converted::<I>() } {
            return self.run_kernel(a, repeats, first, sums);
        }
        let (mut offsets, mut cols) = ([0; CONVERTED_ROWS + 1], [0; CONVERTED_ENTRIES]);
        while sums.rows() > 0 {
            let ends = &a.offsets()[first..=first + sums.rows().min(CONVERTED_ROWS)];
            let height = convert(ends, a.indices(), &mut offsets, &mut cols);
            let values = &a.values()[a.span(first..first + height)];
            let narrow = CsrView::<T, u32>::trusted(
                (height, a.shape().1),
                &offsets[..=height],
                &cols[..values.len()],
                values,
            );
            let (own, below) = sums.split_rows(height);
            let moved = move |row: usize| repeats.is_some_and(|repeats| repeats(first + row));
            self.run_kernel(narrow, repeats.and(Some(&moved)), 0, own);
            (first, sums) = (first + height, below);
        }
    }

    #[inline(never)]
    fn run_kernel<I: SparseIndex>(
        self,
        a: CsrView<'_, T, I>,
        repeats: Option<Repeats<'_>>,
        first: usize,
        sums: MatrixViewMut<'_, T::Acc>,
    ) {
        let Self {
            b,
            zero_points,
            isa,
            may_stream,
        } = self;
        if sums.rows() > 0 {
            isa.run(Rows {
                a,
                repeats,
                first,
                b,
                zero_points,
                sums,
                may_stream,
            });
        }
    }
}

/// Converts as many of the rows that `ends` cuts as fit `cols`, and returns their number.
fn convert<I: SparseIndex>(
    ends: &[I],
    indices: &[I],
    offsets: &mut [u32],
    cols: &mut [u32],
) -> usize {
    let start = ends[0].index();
    let height = ends.partition_point(|end| end.index() - start <= cols.len()) - 1;
    for (offset, end) in offsets.iter_mut().zip(&ends[..=height]) {
        *offset = (end.index() - start) as u32;
    }
    for (col, index) in cols.iter_mut().zip(&indices[start..ends[height].index()]) {
        *col = index.index() as u32;
    }
    height
}
