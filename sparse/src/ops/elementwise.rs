//! Arithmetic position by position. It is done in the accumulator type, and rounded once.

use tilewise_core::{Element, Executor, Scalar};

use crate::assemble::{RowSource, check_size};
use crate::format::validate;
use crate::hypersparse::Renumbering;
use crate::memory::{collect, copy, zeroed};
use crate::split::{Bands, share, take, with_entries, with_parts};
use crate::{Csr, CsrCow, CsrView, PatternView, Result, SparseError, SparseIndex, SparseTensor};

/// Two sparse vectors with this many entries between them are worth sharing among threads.
const LONG_VECTOR: usize = 1 << 13;

/// How the entries of two matrices make those of a third.
#[derive(Clone, Copy)]
pub(crate) enum Combination<A> {
    /// The sum of the operands, each times its factor.
    Sum([A; 2]),
    Difference,
    Product,
}

impl<A: Scalar> Combination<A> {
    pub(crate) const SUM: Self = Self::Sum([A::ONE; 2]);

    /// The operation's name in errors.
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Sum(_) => "add",
            Self::Difference => "subtract",
            Self::Product => "multiply element by element",
        }
    }

    /// The value where both operands have an entry.
    #[inline]
    fn both<T: Element<Acc = A>>(self, left: T, right: T) -> T {
        let (left, right) = (left.widen(), right.widen());
        T::narrow(match self {
            Self::Sum([alpha, beta]) => scaled(alpha, left).plus(scaled(beta, right)),
            Self::Difference => left.minus(right),
            Self::Product => left.times(right),
        })
    }

    /// The value where only the first operand (0) or the second (1) has an entry.
    #[inline]
    fn alone<T: Element<Acc = A>>(self, operand: usize, value: T) -> T {
        match (self, operand) {
            (Self::Sum(factors), _) => T::narrow(scaled(factors[operand], value.widen())),
            (Self::Difference, 1) => T::narrow(A::ZERO.minus(value.widen())),
            _ => value,
        }
    }
}

/// `factor · value`. A factor of one is skipped: it would turn an infinite complex part into NaN.
#[inline]
fn scaled<A: Scalar>(factor: A, value: A) -> A {
    if A::DTYPE.is_complex() && factor == A::ONE {
        value
    } else {
        factor.times(value)
    }
}

pub(crate) fn check_same_shape(
    operation: &'static str,
    left: (usize, usize),
    right: (usize, usize),
) -> Result<()> {
    if left != right {
        return Err(SparseError::Shapes {
            operation,
            left,
            right,
        });
    }
    Ok(())
}

/// The number of columns that two sorted rows both have.
fn count_shared<I: SparseIndex>(left: &[I], right: &[I]) -> usize {
    let (mut from_left, mut from_right, mut shared) = (0, 0, 0);
    while let (Some(first), Some(second)) = (left.get(from_left), right.get(from_right)) {
        shared += usize::from(first == second);
        from_left += usize::from(first <= second);
        from_right += usize::from(first >= second);
    }
    shared
}

/// A product has the intersection of the patterns, and the other combinations their union.
pub(crate) fn combine<T: Element, I: SparseIndex>(
    combination: Combination<T::Acc>,
    [a, b]: [CsrCow<'_, T, I>; 2],
    executor: &dyn Executor,
    limit: u64,
) -> Result<Csr<T, I>> {
    check_same_shape(combination.verb(), a.shape(), b.shape())?;
    if core::ptr::eq(a.indices(), b.indices()) && core::ptr::eq(a.offsets(), b.offsets()) {
        let (pattern, left) = a.into_pattern_and_values();
        check_size::<T, I>(left.len() as u64, limit)?;
        let mut values = zeroed(left.len())?;
        let bands = Bands::new(left.len(), executor, &|position| position as u64 / 4);
        share(executor, &mut with_parts(bands, &mut values), &|(
            span,
            part,
        )| {
            for ((value, &left), &right) in part
                .iter_mut()
                .zip(&left[span.clone()])
                .zip(&b.values()[span])
            {
                *value = combination.both(left, right);
            }
        });
        return Ok(Csr::on(pattern.into_owned()?, values));
    }

    let (a, b) = (a.view(), b.view());
    if a.shape().0 != 1 || executor.threads() == 1 || a.nnz() + b.nnz() < LONG_VECTOR {
        return merge(combination, [a, b], executor, limit);
    }
    // Threads share out rows, so a sparse vector is cut into rows by ranges of its columns.
    let (pieces, width) = (4 * executor.threads(), a.shape().1);
    let cuts = |x: CsrView<'_, T, I>| {
        let first = |piece| width.div_ceil(pieces).saturating_mul(piece);
        let before = |piece| {
            x.indices()
                .partition_point(|col| col.index() < first(piece))
        };
        collect((0..pieces + 1).map(|piece| I::truncate(before(piece))))
    };
    let (a_cuts, b_cuts) = (cuts(a)?, cuts(b)?);
    let pieces = [(&a, &a_cuts), (&b, &b_cuts)].map(|(x, cuts)| {
        let pattern = PatternView::trusted((pieces, width), &cuts[..], x.indices());
        CsrView::on(pattern, x.values())
    });
    let (_, indices, values) = merge(combination, pieces, executor, limit)?.into_parts();
    let offsets = copy(&[0, indices.len()].map(I::truncate))?;
    Ok(Csr::trusted((1, width), offsets, indices, values))
}

/// [`combine`] for matrices of one shape, row by row.
fn merge<T: Element, I: SparseIndex>(
    combination: Combination<T::Acc>,
    [a, b]: [CsrView<'_, T, I>; 2],
    executor: &dyn Executor,
    limit: u64,
) -> Result<Csr<T, I>> {
    let is_union = !matches!(combination, Combination::Product);
    let source = RowSource {
        shape: a.shape(),
        work_before: &|row| a.pattern().work_before(row) + b.pattern().work_before(row),
        length: &|row| {
            let (left, right) = (a.pattern().lane(row), b.pattern().lane(row));
            let shared = count_shared(left, right);
            if is_union {
                left.len() + right.len() - shared
            } else {
                shared
            }
        },
        fill: &|row, cols, values| {
            let (rows, mut next, mut done) = ([a.lane(row), b.lane(row)], [0, 0], 0);
            while done < cols.len() {
                // `usize::MAX` is never a column, so it marks a row that has run out of entries.
                let head = |operand: usize| {
                    rows[operand]
                        .0
                        .get(next[operand])
                        .map_or(usize::MAX, |col| col.index())
                };
                let (left, right) = (head(0), head(1));
                let value = |operand: usize| rows[operand].1[next[operand]];
                if left == right || is_union {
                    let operand = usize::from(right < left);
                    cols[done] = I::truncate(left.min(right));
                    values[done] = if left == right {
                        combination.both(value(0), value(1))
                    } else {
                        combination.alone(operand, value(operand))
                    };
                    done += 1;
                }
                next = [
                    next[0] + usize::from(left <= right),
                    next[1] + usize::from(right <= left),
                ];
            }
        },
    };
    source.build(executor, limit)
}

fn combine_any<T: Element, I: SparseIndex>(
    combination: Combination<T::Acc>,
    [a, b]: [&dyn SparseTensor<T, I>; 2],
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    check_same_shape(combination.verb(), a.shape(), b.shape())?;
    combine(combination, [a.as_csr()?, b.as_csr()?], executor, u64::MAX)
}

/// `a + b`, on the union of the patterns. Entries that cancel stay, as stored zeros.
pub fn add<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    combine_any(Combination::SUM, [a, b], executor)
}

/// `a − b`, on the union of the patterns.
pub fn sub<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    combine_any(Combination::Difference, [a, b], executor)
}

/// `alpha · a + beta · b`, on the union of the patterns.
pub fn add_scaled<T: Element, I: SparseIndex>(
    alpha: T,
    a: &dyn SparseTensor<T, I>,
    beta: T,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    combine_any(
        Combination::Sum([alpha.widen(), beta.widen()]),
        [a, b],
        executor,
    )
}

/// The element-wise product, on the intersection of the patterns.
pub fn mul<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    b: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    combine_any(Combination::Product, [a, b], executor)
}

/// What the entries of a matrix are multiplied by.
#[derive(Clone, Copy)]
pub(crate) enum Scaling<'a, T> {
    All(T),
    Rows(&'a [T]),
    Columns(&'a [T]),
}

/// Scales `a` in place. `a` has only the rows that `rows` keeps.
pub(crate) fn scale_by<T: Element, I: SparseIndex>(
    scaling: Scaling<'_, T>,
    a: Csr<T, I>,
    rows: &Renumbering<I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    match scaling {
        Scaling::All(_) => {}
        Scaling::Rows(factors) => {
            validate::length("factors, one for each row", factors.len(), rows.len())?;
        }
        Scaling::Columns(factors) => {
            validate::length("factors, one for each column", factors.len(), a.shape().1)?;
        }
    }
    let (owned, mut values) = a.into_pattern_and_values();
    let pattern = owned.view();
    let work_before = |row| pattern.work_before(row) / 2;
    let bands = Bands::new(pattern.shape().0, executor, &work_before);
    let apply =
        |factor: T, value: &mut T| *value = T::narrow(scaled(factor.widen(), value.widen()));
    share(
        executor,
        &mut with_entries(bands, pattern.offsets(), &mut values),
        &|(band, mut part)| match scaling {
            Scaling::All(factor) => part.iter_mut().for_each(|value| apply(factor, value)),
            Scaling::Rows(factors) => {
                for place in band {
                    let factor = factors[rows.row(place)];
                    for value in take(&mut part, pattern.lane(place).len()) {
                        apply(factor, value);
                    }
                }
            }
            Scaling::Columns(factors) => {
                for (value, col) in part.iter_mut().zip(&pattern.indices()[pattern.span(band)]) {
                    apply(factors[col.index()], value);
                }
            }
        },
    );
    Ok(Csr::on(owned, values))
}

fn scale_any<T: Element, I: SparseIndex>(
    scaling: Scaling<'_, T>,
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let copy = a.to_csr()?;
    let rows = Renumbering::all(copy.shape().0);
    scale_by(scaling, copy, &rows, executor)
}

/// `alpha · a`, on the same pattern. To scale in place, use the format's `values_mut`.
pub fn scale<T: Element, I: SparseIndex>(
    alpha: T,
    a: &dyn SparseTensor<T, I>,
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    scale_any(Scaling::All(alpha), a, executor)
}

/// `a` with each row times its own factor, on the same pattern.
pub fn scale_rows<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    factors: &[T],
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    scale_any(Scaling::Rows(factors), a, executor)
}

/// `a` with each column times its own factor, on the same pattern.
pub fn scale_columns<T: Element, I: SparseIndex>(
    a: &dyn SparseTensor<T, I>,
    factors: &[T],
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    scale_any(Scaling::Columns(factors), a, executor)
}
