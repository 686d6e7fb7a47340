//! Element-wise arithmetic, reductions and conversions.

use alloc::{collections::BTreeMap, string::ToString};
use core::iter;

use bytemuck::{cast_slice, cast_slice_mut};
use spin::mutex::SpinMutex;
use tilewise_core::simd::Isa;
use tilewise_core::{Element, ExactSum, Map, Scalar, Serial, Shape, TensorView, TensorViewMut};
use tilewise_stage::vector;

use super::extremes::{Extremes, magnitude};
use super::fused::Pairs;
use super::{Exact, PIECE, Result, largest, narrow, vectorized};
use crate::dispatch::{DispatchError, Number};
use crate::{SparseIndex, SparseTensor, SparseView};

/// How an element of the result follows from the elements `x` and `y`.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// `alpha·x + beta·y`.
    Linear { alpha: i64, beta: i64 },
    /// `x·y`.
    Product,
    /// `x / y`, rounded toward zero.
    Quotient,
    /// `|x|`.
    Magnitude,
}

impl Rule {
    pub(crate) fn linear<A: Element>(alpha: A, beta: A) -> Self {
        let [alpha, beta] = [alpha, beta].map(A::to_i64);
        Self::Linear { alpha, beta }
    }

    /// Whether all results fit a `T`, given ways to find the peaks of `x` and `y`.
    fn fits<T: Element>(self, x: impl FnOnce() -> u128, y: impl FnOnce() -> u128) -> bool {
        let bound = match self {
            Self::Linear { alpha, beta: 0 } => magnitude(alpha) * x(),
            Self::Linear { alpha, beta } => magnitude(alpha) * x() + magnitude(beta) * y(),
            Self::Product => x() * y(),
            Self::Magnitude => x(),
            Self::Quotient => return false,
        };
        bound <= largest::<T>()
    }

    fn check_all<T: Element>(self, x: &[T], y: &[T]) -> Result<()> {
        iter::zip(x, y).try_for_each(|(&x, &y)| self.check(x, y))
    }

    #[inline]
    fn check<T: Element>(self, x: T, y: T) -> Result<()> {
        let [x, y] = [x, y].map(|value| i128::from(value.to_i64()));
        let value = match self {
            Self::Linear { alpha, beta } => {
                (i128::from(alpha) * x).saturating_add(i128::from(beta) * y)
            }
            Self::Product => x * y,
            Self::Magnitude => x.abs(),
            Self::Quotient => match y {
                0 => return Err(DispatchError::DivisionByZero { dividend: x as i64 }),
                -1 => -x,
                // No other quotient is further from zero than its dividend.
                _ => return Ok(()),
            },
        };
        narrow::<T>(value).map(drop)
    }
}

impl Exact<'_> {
    /// Refuses `rule` on two views of one shape if a result overflows.
    #[inline(always)]
    pub(crate) fn elementwise<T: Element>(
        self,
        rule: Rule,
        x: TensorView<'_, T>,
        y: TensorView<'_, T>,
    ) -> Result<()> {
        if const { !T::DTYPE.is_integer() } {
            return Ok(());
        }
        if rule.fits::<T>(|| self.dense_peak(x), || self.dense_peak(y)) {
            return Ok(());
        }
        let Some((x, y)) = x.as_slice().zip(y.as_slice()) else {
            return x
                .iter()
                .zip(y.iter())
                .try_for_each(|(x, y)| rule.check(x, y));
        };
        self.try_for_each(x.chunks(PIECE).zip(y.chunks(PIECE)), |(x, y)| {
            rule.check_all(x, y)
        })
    }

    /// Writes `function` of `x` and `y`, which follows `rule`, to an `out` that a refused call may
    /// spoil, and checks it in the same pass. Returns `false`, having done nothing, unless all three
    /// are contiguous and the function is a sum, difference or product of `i32` or `i64`.
    #[inline(always)]
    pub(crate) fn map_new<T: Element>(
        self,
        out: TensorViewMut<'_, T>,
        (function, rule): (Map, Rule),
        [x, y]: [TensorView<'_, T>; 2],
    ) -> Result<bool> {
        if const { T::DTYPE.is_integer() && size_of::<T>() == size_of::<T::Acc>() }
            && matches!(function, Map::Add | Map::Sub | Map::Mul)
            && let (Some(out), Some(x), Some(y)) = (out.into_slice(), x.as_slice(), y.as_slice())
        {
            let inputs = x.chunks(PIECE).zip(y.chunks(PIECE));
            self.try_for_each(out.chunks_mut(PIECE).zip(inputs), |(out, (x, y))| {
                let (out, inputs) = (cast_slice_mut(out), [cast_slice(x), cast_slice(y)]);
                let peaks = Isa::detect().run(Pairs::<T::Acc> {
                    out,
                    function,
                    inputs,
                });
                match rule.fits::<T>(|| peaks[0], || peaks[1]) {
                    true => Ok(()),
                    false => rule.check_all(x, y),
                }
            })?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Refuses `rule` on two sparse matrices if a result overflows.
    #[inline(always)]
    pub(crate) fn sparse_elementwise<T: Element, I: SparseIndex>(
        self,
        rule: Rule,
        x: SparseView<'_, T, I>,
        y: SparseView<'_, T, I>,
    ) -> Result<()> {
        if const { !T::DTYPE.is_integer() } {
            return Ok(());
        }
        let is_summed = |matrix: SparseView<'_, T, I>| !matches!(matrix, SparseView::Coo(coo) if !coo.is_canonical());
        if is_summed(x)
            && is_summed(y)
            && rule.fits::<T>(|| self.peak(x.values()), || self.peak(y.values()))
        {
            return Ok(());
        }
        // COO sums its duplicates, and takes no memory for empty rows.
        let (x, y) = (x.to_coo()?, y.to_coo()?);
        let mut pairs = BTreeMap::<_, [T; 2]>::new();
        for (side, matrix) in [x, y].iter().enumerate() {
            for (row, column, value) in matrix.entries() {
                pairs.entry((row, column)).or_default()[side] = value;
            }
        }
        pairs.into_values().try_for_each(|[x, y]| rule.check(x, y))
    }

    /// Refuses to multiply each row (axis 0) or column of `x` by its factor if an entry overflows.
    #[inline(always)]
    pub(crate) fn scaling<T: Element>(
        self,
        x: SparseView<'_, T>,
        axis: usize,
        factors: &[T],
    ) -> Result<()> {
        if const { !T::DTYPE.is_integer() } {
            return Ok(());
        }
        let x = x.to_coo()?;
        let mut entries = x.entries();
        entries.try_for_each(|(row, column, value)| {
            Rule::Product.check(value, factors[[row, column][axis]])
        })
    }

    /// Refuses the sums of `x` along `axis` if one overflows.
    #[inline(always)]
    pub(crate) fn sparse_sums_along<T: Element>(
        self,
        x: SparseView<'_, T>,
        axis: usize,
    ) -> Result<()> {
        if const { !T::DTYPE.is_integer() }
            || self.peak(x.values()) * x.nnz() as u128 <= largest::<T::Acc>()
        {
            return Ok(());
        }
        let mut sums = BTreeMap::<_, i128>::new();
        for (row, column, value) in x.entries() {
            *sums.entry([column, row][axis]).or_default() += i128::from(value.to_i64());
        }
        sums.into_values()
            .try_for_each(|sum| narrow::<T::Acc>(sum).map(drop))
    }

    /// `Σ x·y`, or `Σ x` without a `y`, for integers, in one pass.
    pub(crate) fn dot<T: Element>(self, x: &[T], y: Option<&[T]>) -> Result<T::Acc> {
        let total = SpinMutex::<_>::new(ExactSum::default());
        let pieces = x.chunks(PIECE).enumerate();
        self.executor.for_each(pieces, |(nth, x)| {
            let sum = piece_sum(x, y.map(|y| &y[nth * PIECE..][..x.len()]));
            *total.lock() += sum;
        });
        narrow(total.into_inner().saturated())
    }

    /// Refuses the sums of `x` along `axis` if one overflows.
    #[inline(always)]
    pub(crate) fn sums_along<T: Element>(self, x: TensorView<'_, T>, axis: usize) -> Result<()> {
        if const { !T::DTYPE.is_integer() } {
            return Ok(());
        }
        let Some(&len) = x.shape().get(axis) else {
            return Ok(());
        };
        let fits = |peak: u128| peak * len as u128 <= largest::<T::Acc>();
        if fits(largest::<T>() + 1) || fits(self.dense_peak(x)) {
            return Ok(());
        }
        // With the axis last, the terms of each sum follow one another.
        let mut order: [usize; Shape::MAX_RANK] = core::array::from_fn(|axis| axis);
        let order = &mut order[..x.shape().rank()];
        order[axis..].rotate_left(1);
        let x = x.permuted(order)?;
        let mut terms = x.iter().map(|term| (term, T::ONE));
        while terms.len() > 0 {
            narrow::<T::Acc>(ExactSum::of(terms.by_ref().take(len)).saturated())?;
        }
        Ok(())
    }

    /// Refuses to convert `values` to an integer type `T` if one is beyond its range, or is NaN.
    #[inline(always)]
    pub(crate) fn conversion<T: Element, U: Element>(
        self,
        values: TensorView<'_, U>,
    ) -> Result<()> {
        if const { !T::DTYPE.is_integer() || U::DTYPE.is_integer() && size_of::<U>() <= size_of::<T>() }
        {
            return Ok(());
        }
        if const { U::DTYPE.is_integer() } && self.dense_peak(values) <= largest::<T>() {
            return Ok(());
        }
        // Halves round to even, so `MIN − 0.5` rounds into the range and `MAX + 0.5` out of it.
        let end = (largest::<T>() + 1) as f64;
        let check = |value: U| {
            let fits = match U::DTYPE.is_integer() {
                true => value.checked_cast::<T>().is_some(),
                false => (-end - 0.5..end - 0.5).contains(&value.to_f64()),
            };
            fits.then_some(()).ok_or_else(|| DispatchError::OutOfRange {
                value: Number::from(value).to_string(),
                dtype: T::DTYPE,
            })
        };
        match values.as_slice() {
            Some(values) => self.try_for_each(values.chunks(PIECE), |values| {
                values.iter().copied().try_for_each(check)
            }),
            None => values.iter().try_for_each(check),
        }
    }
}

/// The exact `Σ x·y`, or `Σ x` without a `y`, of at most a [`PIECE`].
fn piece_sum<T: Element>(x: &[T], y: Option<&[T]>) -> ExactSum {
    // No piece of `i8` is long enough to overflow.
    if const { size_of::<T>() == 1 } {
        let sum = match y {
            Some(y) => vector::dot(x, y, &Serial).expect("the pieces have one length"),
            None => vector::sum(x, &Serial),
        };
        return ExactSum::of([(sum, Element::ONE)]);
    }
    match y {
        Some(y) => sum_products(x.iter().copied().zip(y.iter().copied())),
        None => sum_products(x.iter().map(|&x| (x, T::ONE))),
    }
}

/// The wrapped sum of the pairs' products, and the peaks of their first and second members.
#[inline(always)]
fn measured_dot<T: Element>(pairs: impl Iterator<Item = (T, T)>) -> (T::Acc, [u128; 2]) {
    let (mut sum, mut left, mut right) = (T::Acc::ZERO, Extremes::default(), Extremes::default());
    for (x, y) in pairs {
        sum = x.widen().times(y.widen()).plus(sum);
        (left, right) = (left.with(x), right.with(y));
    }
    (sum, [left.peak(), right.peak()])
}

/// The exact sum of the pairs' products. It first tries wrapping arithmetic, and keeps that result
/// if the largest magnitudes prove that it cannot have wrapped.
fn sum_products<T: Element>(pairs: impl ExactSizeIterator<Item = (T, T)> + Clone) -> ExactSum {
    let (sum, [x, y]) = vectorized(
        #[inline(always)]
        || measured_dot(pairs.clone()),
    );
    match (x * y).saturating_mul(pairs.len() as u128) <= largest::<T::Acc>() {
        true => ExactSum::of([(sum, Element::ONE)]),
        false => ExactSum::of(pairs),
    }
}
