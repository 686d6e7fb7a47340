//! The range of some integers, kept up to date by a loop that reads them anyway.

use tilewise_core::Element;
use tilewise_core::simd::Vector;

use super::vectorized;

#[inline(always)]
pub(super) fn magnitude<T: Element>(value: T) -> u128 {
    value.to_i64().unsigned_abs().into()
}

#[inline(always)]
fn lesser<T: Element>(x: T, y: T) -> T {
    if x.to_i64() < y.to_i64() { x } else { y }
}

#[inline(always)]
fn greater<T: Element>(x: T, y: T) -> T {
    if x.to_i64() > y.to_i64() { x } else { y }
}

/// The largest magnitude, found on this thread.
#[inline(never)]
pub(super) fn peak_of<T: Element>(values: &[T]) -> u128 {
    vectorized(
        #[inline(always)]
        || {
            let mut extremes = Extremes::default();
            for &value in values {
                extremes = extremes.with(value);
            }
            extremes.peak()
        },
    )
}

/// The least and the greatest of some integers. Both start at zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Extremes<T>(T, T);

impl<T: Element> Extremes<T> {
    #[inline(always)]
    pub(super) fn with(self, value: T) -> Self {
        Self(lesser(value, self.0), greater(value, self.1))
    }

    /// The largest magnitude.
    #[inline(always)]
    pub(super) fn peak(self) -> u128 {
        magnitude(self.0).max(magnitude(self.1))
    }
}

/// [`Extremes`] for each lane of a vector.
#[derive(Clone, Copy)]
pub(super) struct LaneExtremes<V> {
    low: V,
    high: V,
}

impl<V: Vector> LaneExtremes<V> {
    #[inline(always)]
    pub(super) fn new(simd: V::Simd) -> Self {
        let (low, high) = (V::zero(simd), V::zero(simd));
        Self { low, high }
    }

    #[inline(always)]
    pub(super) fn see(&mut self, values: V) {
        let (simd, new) = (values.simd(), values.lanes());
        let (low, high) = (self.low.lanes(), self.high.lanes());
        self.low = V::from_fn(
            simd,
            #[inline(always)]
            |lane| lesser(new[lane], low[lane]),
        );
        self.high = V::from_fn(
            simd,
            #[inline(always)]
            |lane| greater(new[lane], high[lane]),
        );
    }

    /// The largest magnitude.
    #[inline(always)]
    pub(super) fn peak(self) -> u128 {
        peak_of([self.low.lanes(), self.high.lanes()].as_flattened())
    }
}
