//! Small facts about values that the element traits leave to their users.

use tilewise_core::{Element, c64};

use crate::long_sum;

/// The sum in the accumulator type, rounded once, or `None` if an integer type cannot hold it.
pub(crate) fn checked_sum<T: Element>(values: impl Iterator<Item = T> + Clone) -> Option<T> {
    let (mut terms, mut lost) = (values.clone().map(T::widen), T::Acc::ZERO);
    let mut total = terms.next()?;
    terms.for_each(|term| long_sum::add(&mut total, &mut lost, term));
    let sum = T::narrow(total);
    let exact = |value: T| i128::from(value.to_i64());
    let overflowed = T::DTYPE.is_integer() && exact(sum) != values.map(exact).sum();
    (!overflowed).then_some(sum)
}

/// A value uniform in [-1, 1), or in [-127, 127] for an integer type.
pub(crate) fn random<T: Element>(rng: &mut fastrand::Rng) -> T {
    let mut part = || 2.0 * rng.f64() - 1.0;
    let scale = if T::DTYPE.is_integer() { 127.0 } else { 1.0 };
    T::from_c64(c64::new(
        scale * part(),
        if T::DTYPE.is_complex() { part() } else { 0.0 },
    ))
}
