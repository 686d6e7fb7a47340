//! A matrix times a vector, measuring the matrix on the way.
//!
//! The speed of such a product is limited by reading the matrix, so a separate pass to measure it
//! would double the time. The sums are kept in a temporary array until the measurement has shown
//! them to be exact.

use alloc::vec::Vec;

use tilewise_core::{Element, Epilogue, MatrixView, Scalar, TensorViewMut};

use super::bound::{Bound, Extremes, peak_of};
use super::{Exact, Factor, Matrix, PIECE, Result, vectorized};
use crate::split::{Bands, with_parts};
use crate::{CsrView, SparseIndex, SparseView, memory};

/// The shortest contiguous row or column of a dense matrix that this path takes. Shorter ones do
/// not fill the vectors of a plain loop.
const SHORTEST_RUN: usize = 64;

/// How many rows or columns are read side by side. A single stream does not use all of the memory's
/// bandwidth.
const STREAMS: usize = 4;

/// The wrapped sums of a product, and the bound of its matrix.
pub(super) struct Pass<A> {
    sums: Vec<A>,
    pub(super) bound: Bound,
}

impl Exact<'_> {
    /// `None` unless the factor on `side` is one matrix, the other a vector, and the layouts suit.
    pub(super) fn matvec<T: Element, I: SparseIndex>(
        self,
        factors: &[Factor<'_, T, I>; 2],
        side: usize,
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<Option<Pass<T::Acc>>> {
        let Matrix::Dense(other) = factors[1 - side].matrix else {
            return Ok(None);
        };
        let is_vector = other.shape().rank() == 2 && other.shape()[1 - side] == 1;
        let is_centred = epilogue.zero_points() == [Element::ZERO; 2];
        let Some(x) = other.as_slice().filter(|_| is_vector && is_centred) else {
            return Ok(None);
        };
        match (factors[side].matrix, side) {
            (Matrix::Sparse(SparseView::Csr(csr)), 0) => self.sparse_pass(csr, x).map(Some),
            (Matrix::Sparse(SparseView::Csc(csc)), 1) => {
                self.sparse_pass(csc.transposed(), x).map(Some)
            }
            (Matrix::Dense(view), _) if view.shape().rank() == 2 => {
                let matrix = view.into_matrix()?;
                self.dense_pass([matrix, matrix.transposed()][side], x)
            }
            _ => Ok(None),
        }
    }

    fn dense_pass<T: Element>(self, a: MatrixView<'_, T>, x: &[T]) -> Result<Option<Pass<T::Acc>>> {
        let [rows, depth] = a.size();
        let has_long_rows = a.has_contiguous_rows() && depth >= SHORTEST_RUN;
        let band = if has_long_rows {
            PIECE.div_ceil(depth).next_multiple_of(STREAMS)
        } else if a.transposed().has_contiguous_rows() && rows >= SHORTEST_RUN {
            // Tall bands keep the runs that each thread reads long.
            let share = rows.div_ceil(self.executor.threads());
            let least = SHORTEST_RUN.max(PIECE / depth.max(1));
            share.max(least).min(PIECE)
        } else {
            return Ok(None);
        };
        let multiply = if has_long_rows { by_rows } else { by_columns };
        self.check_room::<T::Acc>(rows)?;
        let mut sums = memory::zeroed(rows)?;
        let bands = sums.chunks_mut(band).zip(a.row_chunks(band));
        let peak = self.largest_of(bands, |(sums, a)| multiply(sums, a, x));
        let bound = Bound::new(peak, depth as u128);
        Ok(Some(Pass { sums, bound }))
    }

    fn sparse_pass<T: Element, I: SparseIndex>(
        self,
        a: CsrView<'_, T, I>,
        x: &[T],
    ) -> Result<Pass<T::Acc>> {
        let rows = a.shape().0;
        self.check_room::<T::Acc>(rows)?;
        let mut sums: Vec<T::Acc> = memory::zeroed(rows)?;
        let work_before = |row| a.pattern().work_before(row);
        let bands = Bands::new(rows, self.executor, &work_before);
        let peak = self.largest_of(with_parts(bands, &mut sums), |(rows, sums)| {
            let (mut peak, mut unmeasured) = (0, a.offsets()[rows.start].index());
            let mut start = unmeasured;
            for (sum, end) in sums.iter_mut().zip(&a.offsets()[rows.start + 1..]) {
                let end = end.index();
                let entries = a.indices()[start..end].iter().zip(&a.values()[start..end]);
                *sum = entries.fold(Element::ZERO, |sum, (column, value)| {
                    value.widen().times(x[column.index()].widen()).plus(sum)
                });
                // Values are measured many rows at a time, while they are still in the cache.
                if end - unmeasured >= PIECE / 8 {
                    peak = peak.max(peak_of(&a.values()[unmeasured..end]));
                    unmeasured = end;
                }
                start = end;
            }
            peak.max(peak_of(&a.values()[unmeasured..start]))
        });
        let bound = Bound::new(peak, self.longest(a.offsets()));
        Ok(Pass { sums, bound })
    }
}

/// [`STREAMS`] rows from `first` on. The last row stands in for any that are beyond it.
#[inline(always)]
fn streams<'a, T: Element>(
    matrix: &'a MatrixView<'_, T>,
    first: usize,
    len: usize,
) -> [&'a [T]; STREAMS] {
    core::array::from_fn(|nth| {
        let row = (first + nth).min(matrix.rows() - 1);
        &matrix.row(row).unwrap_or_default()[..len]
    })
}

/// Multiplies a matrix with contiguous rows, and returns its peak.
fn by_rows<T: Element>(sums: &mut [T::Acc], a: MatrixView<'_, T>, x: &[T]) -> u128 {
    vectorized(
        #[inline(always)]
        || {
            let mut extremes = Extremes::default();
            for (group, sums) in sums.chunks_mut(STREAMS).enumerate() {
                let rows = streams(&a, group * STREAMS, x.len());
                let mut dots = [T::Acc::ZERO; STREAMS];
                for at in 0..x.len() {
                    for nth in 0..STREAMS {
                        dots[nth] = rows[nth][at].widen().times(x[at].widen()).plus(dots[nth]);
                        extremes = extremes.with(rows[nth][at]);
                    }
                }
                sums.copy_from_slice(&dots[..sums.len()]);
            }
            extremes.peak()
        },
    )
}

/// Multiplies a matrix with contiguous columns, and returns its peak.
fn by_columns<T: Element>(sums: &mut [T::Acc], a: MatrixView<'_, T>, x: &[T]) -> u128 {
    vectorized(
        #[inline(always)]
        || {
            let (transpose, mut extremes) = (a.transposed(), Extremes::default());
            for (group, x) in x.chunks(STREAMS).enumerate() {
                let columns = streams(&transpose, group * STREAMS, sums.len());
                let x: [T; STREAMS] =
                    core::array::from_fn(|nth| x.get(nth).copied().unwrap_or_default());
                for at in 0..sums.len() {
                    let mut sum = sums[at];
                    for nth in 0..STREAMS {
                        sum = columns[nth][at].widen().times(x[nth].widen()).plus(sum);
                        extremes = extremes.with(columns[nth][at]);
                    }
                    sums[at] = sum;
                }
            }
            extremes.peak()
        },
    )
}

impl<A: Scalar> Pass<A> {
    /// Takes the sums through the epilogue into `c`, which is one row or one column.
    pub(super) fn write<O: Element<Acc = A>>(
        mut self,
        c: TensorViewMut<'_, O>,
        epilogue: &Epilogue<'_, A>,
        exact: Exact<'_>,
    ) -> Result<()> {
        let (c, epilogue) = match c.into_matrix()? {
            row if row.rows() == 1 => (row, *epilogue),
            column => (column.transposed(), epilogue.transposed()),
        };
        let pieces = c.column_chunks(PIECE).zip(self.sums.chunks_mut(PIECE));
        exact
            .executor
            .for_each(pieces.enumerate(), |(nth, (mut c, sums))| {
                if let Some(row) = c.row_mut(0) {
                    return epilogue.write_row(row, sums, 0, nth * PIECE);
                }
                for (column, &sum) in sums.iter().enumerate() {
                    if let Some(out) = c.get_mut(0, column) {
                        epilogue.write(out, sum, 0, nth * PIECE + column);
                    }
                }
            });
        Ok(())
    }
}
