//! Integer sums that neither round nor wrap.

use core::ops::AddAssign;

use super::Element;

/// A sum of products of integers, which is exact however large its partial sums grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExactSum {
    wrapped: i128,
    /// The sum is `wrapped + 2¹²⁸ · wraps`.
    wraps: i64,
}

impl ExactSum {
    /// The sum of the products of pairs of integers.
    #[inline]
    pub fn of<T: Element>(pairs: impl IntoIterator<Item = (T, T)>) -> Self {
        let mut sum = Self::default();
        for (x, y) in pairs {
            sum.add_product(x.to_i64(), y.to_i64());
        }
        sum
    }

    /// Adds `x · y`.
    #[inline(always)]
    pub fn add_product(&mut self, x: i64, y: i64) {
        self.add(i128::from(x) * i128::from(y));
    }

    #[inline(always)]
    fn add(&mut self, term: i128) {
        let has_wrapped;
        (self.wrapped, has_wrapped) = self.wrapped.overflowing_add(term);
        if has_wrapped {
            self.wraps += term.signum() as i64;
        }
    }

    /// The nearest `i128`.
    #[inline]
    pub fn saturated(self) -> i128 {
        match self.wraps {
            0 => self.wrapped,
            1.. => i128::MAX,
            _ => i128::MIN,
        }
    }
}

impl AddAssign for ExactSum {
    fn add_assign(&mut self, other: Self) {
        self.add(other.wrapped);
        self.wraps += other.wraps;
    }
}
