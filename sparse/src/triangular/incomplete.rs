//! Factorisations that drop every entry outside the matrix's own pattern.
//!
//! Both go row by row on one thread. Each entry below the diagonal costs the length of the row that
//! its column names, and the workspace is an index or two for each row.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{Scalar, Serial};

use super::check_divisible;
use crate::assemble::from_rows;
use crate::memory::{with_capacity, zeroed};
use crate::{Csr, PatternView, Result, SparseError, SparseIndex, SparseTensor};

/// The incomplete LU factorisation ILU(0): `L·U` equals `a` at every entry of `a`.
///
/// Both factors come in one matrix with the pattern of `a`. L is its
/// [`UnitLower`](crate::Triangle::UnitLower) triangle, and U its [`Upper`](crate::Triangle::Upper).
///
/// # Errors
/// If `a` is not square or holds integers, or with the first row whose pivot is missing or
/// becomes zero. No rows are exchanged.
pub fn ilu0<T: Scalar, I: SparseIndex>(a: &dyn SparseTensor<T, I>) -> Result<Csr<T, I>> {
    check_divisible::<T>("ILU(0)", a.shape())?;
    let (pattern, mut values) = a.to_csr()?.into_pattern_and_values();
    let (rows, cols) = (pattern.view(), pattern.indices());
    let mut places = Places::new(rows)?;
    let mut pivots: Vec<I> = with_capacity(rows.shape().0)?;
    for row in 0..rows.shape().0 {
        let span = places.enter(row);
        let pivot = places.of(row).ok_or(SparseError::MissingPivot { row })?;
        for entry in span.start..pivot {
            let earlier = cols[entry].index();
            let its_pivot = pivots[earlier].index();
            let factor = values[entry].over(values[its_pivot]);
            values[entry] = factor;
            for above in its_pivot + 1..rows.span(earlier..earlier + 1).end {
                if let Some(own) = places.of(cols[above].index()) {
                    values[own] = values[own].minus(factor.times(values[above]));
                }
            }
        }
        if values[pivot] == T::ZERO {
            return Err(SparseError::ZeroPivot { row });
        }
        pivots.push(I::truncate(pivot));
    }
    pattern.with_values(values)
}

/// The incomplete Cholesky factorisation IC(0): the lower triangle L for which `L·Lᴴ` equals `a` at
/// every entry of `a`. Only the lower triangle of `a` is read.
///
/// ```
/// use tilewise_sparse::{Coo, ic0};
///
/// let a: Coo<f64> = Coo::from_triplets((2, 2), [(0, 0, 4.0), (1, 0, 2.0), (1, 1, 10.0)])?;
/// assert_eq!(ic0(&a)?.values(), [2.0, 1.0, 3.0]);
/// # Ok::<(), tilewise_sparse::SparseError>(())
/// ```
///
/// # Errors
/// If `a` is not square or holds integers, or with the first row whose pivot is missing or is not
/// positive. That can happen even if `a` is positive definite; a larger diagonal cures it.
pub fn ic0<T: Scalar, I: SparseIndex>(a: &dyn SparseTensor<T, I>) -> Result<Csr<T, I>> {
    check_divisible::<T>("IC(0)", a.shape())?;
    let a = a.as_csr()?;
    let a = a.view();
    let work_before = |row| a.pattern().work_before(row);
    let lower = from_rows(a.shape(), &Serial, work_before, |row| {
        a.pairs(row).take_while(move |(col, _)| col.index() <= row)
    })?;
    let (pattern, mut values) = lower.into_pattern_and_values();
    let (rows, cols) = (pattern.view(), pattern.indices());
    let mut places = Places::new(rows)?;
    for row in 0..rows.shape().0 {
        let span = places.enter(row);
        let pivot = places.of(row).ok_or(SparseError::MissingPivot { row })?;
        let mut square = values[pivot].to_f64();
        for entry in span.start..pivot {
            let earlier = cols[entry].index();
            let its_span = rows.span(earlier..earlier + 1);
            let (its_pivot, mut rest) = (its_span.end - 1, values[entry]);
            for other in its_span.start..its_pivot {
                if let Some(own) = places.of(cols[other].index()) {
                    rest = rest.minus(values[own].times(values[other].conj()));
                }
            }
            values[entry] = rest.over(values[its_pivot]);
            square -= values[entry].to_c64().norm_sqr();
        }
        if square <= 0.0 || square.is_nan() {
            return Err(SparseError::NotPositive { row });
        }
        values[pivot] = T::from_f64(libm::sqrt(square));
    }
    pattern.with_values(values)
}

/// Finds the entries of the current row by their columns. Rows must be entered from the top down.
struct Places<'a, I> {
    pattern: PatternView<'a, I>,
    /// For each column, one more than the position of its latest entry. Positions only grow, so
    /// those of earlier rows need no clearing.
    ends: Vec<I>,
    row_start: usize,
}

impl<'a, I: SparseIndex> Places<'a, I> {
    fn new(pattern: PatternView<'a, I>) -> Result<Self> {
        Ok(Self {
            pattern,
            ends: zeroed(pattern.shape().1)?,
            row_start: 0,
        })
    }

    /// Makes `row` the current one, and returns the positions of its entries.
    #[inline]
    fn enter(&mut self, row: usize) -> Range<usize> {
        let span = self.pattern.span(row..row + 1);
        for (position, col) in span.clone().zip(self.pattern.lane(row)) {
            self.ends[col.index()] = I::truncate(position + 1);
        }
        self.row_start = span.start;
        span
    }

    /// The position of the current row's entry in `col`, if it has one.
    #[inline]
    fn of(&self, col: usize) -> Option<usize> {
        let end = self.ends[col].index();
        (end > self.row_start).then(|| end - 1)
    }
}
