//! A matrix times a vector, checked on the way.
//!
//! The speed of such a product is limited by reading the matrix, so a separate pass to measure it
//! would double the time. The sums are kept in a temporary array until they are known to be exact.

use alloc::vec::Vec;

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, MatrixView, Scalar, TensorViewMut};

use super::bound::Bound;
use super::fused::{Matvec, STREAMS};
use super::{Exact, Factor, Matrix, PIECE, Result};
use crate::lanes::is_plain;
use crate::{SparseIndex, SparseView, memory};

/// The shortest contiguous row or column of a dense matrix that this path takes. The kernels of
/// dense products are faster for shorter ones.
const SHORTEST_RUN: usize = 64;

/// The sums of a product, before its epilogue.
pub(super) struct Pass<A> {
    pub(super) sums: Vec<A>,
    /// The bound of the matrix, if the sums may have wrapped. Without one they are exact.
    pub(super) bound: Option<Bound>,
}

impl Exact<'_> {
    /// `None` unless the factor on `side` is one matrix, the other a vector, and the layouts suit,
    /// or if a sparse product overflows on the way.
    pub(super) fn matvec<T: Element, I: SparseIndex>(
        self,
        factors: &[Factor<'_, T, I>; 2],
        side: usize,
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<Option<Pass<T::Acc>>> {
        let Matrix::Dense(other) = &factors[1 - side].matrix else {
            return Ok(None);
        };
        let is_vector = other.shape().rank() == 2 && other.shape()[1 - side] == 1;
        if !is_vector || epilogue.zero_points() != [Element::ZERO; 2] {
            return Ok(None);
        }
        let Some(x) = other.as_slice() else {
            return Ok(None);
        };
        let sums = match &factors[side].matrix {
            Matrix::Sparse(view) => match [Some(*view), view.transposed()][side] {
                Some(SparseView::Csr(csr)) => self.csr_sums(csr, x)?,
                Some(SparseView::Csc(csc)) => self.csc_sums(csc, x)?,
                _ => None,
            },
            // The type alone settles all but extremely deep products of `i8`.
            Matrix::Dense(view) if const { size_of::<T>() > 1 } && view.shape().rank() == 2 => {
                let matrix = view.into_matrix()?;
                return self.dense_pass([matrix, matrix.transposed()][side], x);
            }
            Matrix::Dense(_) => None,
        };
        Ok(sums.map(|sums| Pass { sums, bound: None }))
    }

    fn dense_pass<T: Element>(self, a: MatrixView<'_, T>, x: &[T]) -> Result<Option<Pass<T::Acc>>> {
        let [rows, depth] = a.size();
        let is_by_rows = a.has_contiguous_rows() && depth >= SHORTEST_RUN;
        let least = if is_by_rows {
            PIECE.div_ceil(depth)
        } else if a.transposed().has_contiguous_rows() && rows >= SHORTEST_RUN {
            SHORTEST_RUN.max(PIECE / depth.max(1))
        } else {
            return Ok(None);
        };
        // Tall bands keep the runs that each thread reads long.
        let share = rows.div_ceil(self.executor.threads());
        let band = share.max(least).min(PIECE).next_multiple_of(STREAMS);
        self.check_room::<T::Acc>(rows)?;
        let mut sums = memory::zeroed(rows)?;
        let bands = sums.chunks_mut(band).zip(a.row_chunks(band));
        let peak = self.largest_of(bands, |(sums, a)| {
            Isa::detect().run(Matvec {
                sums,
                a,
                x,
                is_by_rows,
            })
        });
        let bound = Some(Bound::new(peak, depth as u128));
        Ok(Some(Pass { sums, bound }))
    }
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
                    if is_plain::<O>(&epilogue) {
                        return row.copy_from_slice(bytemuck::cast_slice(sums));
                    }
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
