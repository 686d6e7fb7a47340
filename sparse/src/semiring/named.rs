//! The semirings that have names, on every device.

use core::fmt;
use core::ops::{Add, Mul};

use tilewise_core::Scalar;

use self::sealed::Wide;
use super::{Algebra, Loops};
use crate::SparseIndex;

/// How terms are made and summed. A name gives the sum first: min-plus takes the least of `a + b`.
///
/// NaN propagates through minima and maxima. An integer type's largest and least values stand for the
/// infinities: they are the identities, and adding to an identity leaves it as it is. Any other integer
/// result is exact or an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Semiring {
    /// Ordinary arithmetic.
    #[default]
    PlusTimes,
    /// The number of terms, whatever their values, as for counting triangles.
    PlusPair,
    /// The least `a + b`, as for shortest paths.
    MinPlus,
    /// The greatest `a + b`, as for critical paths.
    MaxPlus,
    /// The greatest `a · b`, as for the likeliest paths.
    MaxTimes,
    /// The greatest of the lesser of `a` and `b`, as for the widest paths.
    MaxMin,
    /// The least `b`, as for spreading the labels of components.
    MinSecond,
    /// One if any term has two factors that are not zero, and otherwise zero, as for searches.
    OrAnd,
}

impl Semiring {
    /// Every semiring.
    pub const ALL: &[Self] = &[
        Self::PlusTimes,
        Self::PlusPair,
        Self::MinPlus,
        Self::MaxPlus,
        Self::MaxTimes,
        Self::MaxMin,
        Self::MinSecond,
        Self::OrAnd,
    ];

    /// The name in lower case, such as `"min_plus"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::PlusTimes => "plus_times",
            Self::PlusPair => "plus_pair",
            Self::MinPlus => "min_plus",
            Self::MaxPlus => "max_plus",
            Self::MaxTimes => "max_times",
            Self::MaxMin => "max_min",
            Self::MinSecond => "min_second",
            Self::OrAnd => "or_and",
        }
    }

    /// The loops that compute `Cᵀ = Bᵀ·Aᵀ`, in which the factors of each term have changed places.
    pub(crate) fn swapped_loops<T: Ordered, I: SparseIndex>(&self) -> &dyn Loops<T, I, T::Wide> {
        match self {
            Self::MinSecond => &Fixed::<{ Self::MinSecond as usize }, true>,
            _ => Algebra::<T>::loops(self),
        }
    }
}

impl fmt::Display for Semiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The types that a [`Semiring`] takes: `f32`, `f64`, `i32` and `i64`.
pub trait Ordered: Scalar + PartialOrd {
    /// The type of their sums: `f64`, in which no sum is too long to be accurate, or an integer that
    /// holds any product of two values.
    type Wide: Wide + From<Self>;

    /// Minus infinity, or the least integer.
    const LEAST: Self;
    /// Infinity, or the largest integer.
    const GREATEST: Self;

    /// The nearest float to a sum, or the same integer if the type holds it.
    fn from_wide(sum: Self::Wide) -> Option<Self>;
}

mod sealed {
    use super::{Add, Mul};

    #[allow(unreachable_pub, reason = "Rust 1.94 misses its use in a public bound")]
    pub trait Wide:
        Copy + PartialOrd + Send + Sync + From<i8> + Add<Output = Self> + Mul<Output = Self>
    {
        const LEAST: Self;
        const GREATEST: Self;

        /// `self + term`. An integer sum that overflows stays at `GREATEST` from then on, which no
        /// narrower type holds.
        fn accumulate(self, term: Self) -> Self;
    }
}

impl Wide for f64 {
    const LEAST: Self = Self::NEG_INFINITY;
    const GREATEST: Self = Self::INFINITY;

    #[inline(always)]
    fn accumulate(self, term: Self) -> Self {
        self + term
    }
}

macro_rules! ordered {
    (float $type:ty) => {
        ordered!($type => f64, <$type>::NEG_INFINITY, <$type>::INFINITY, |sum| Some(sum as $type));
    };
    (integer $type:ty => $wide:ty) => {
        ordered!($type => $wide, <$type>::MIN, <$type>::MAX, |sum| sum.try_into().ok());

        impl Wide for $wide {
            const LEAST: Self = Self::MIN;
            const GREATEST: Self = Self::MAX;

            #[inline(always)]
            fn accumulate(self, term: Self) -> Self {
                let sum = self.checked_add(term).filter(|_| self != Self::MAX);
                sum.unwrap_or(Self::MAX)
            }
        }
    };
    ($type:ty => $wide:ty, $least:expr, $greatest:expr, |$sum:ident| $narrowed:expr) => {
        impl Ordered for $type {
            type Wide = $wide;

            const LEAST: Self = $least;
            const GREATEST: Self = $greatest;

            #[inline(always)]
            fn from_wide($sum: $wide) -> Option<Self> {
                $narrowed
            }
        }
    };
}

ordered!(float f32);
ordered!(float f64);
ordered!(integer i32 => i64);
ordered!(integer i64 => i128);

/// The lesser value, or NaN if either is NaN.
#[inline(always)]
fn min<W: Wide>(x: W, y: W) -> W {
    let lesser = if y < x { y } else { x };
    if y.partial_cmp(&y).is_none() {
        y
    } else {
        lesser
    }
}

/// The greater value, or NaN if either is NaN.
#[inline(always)]
fn max<W: Wide>(x: W, y: W) -> W {
    let greater = if y > x { y } else { x };
    if y.partial_cmp(&y).is_none() {
        y
    } else {
        greater
    }
}

impl<T: Ordered> Algebra<T> for Semiring {
    type Sum = T::Wide;

    #[inline(always)]
    fn identity(&self) -> T::Wide {
        match self {
            Self::PlusTimes | Self::PlusPair | Self::OrAnd => 0.into(),
            Self::MinPlus | Self::MinSecond => Wide::GREATEST,
            Self::MaxPlus | Self::MaxTimes | Self::MaxMin => Wide::LEAST,
        }
    }

    #[inline(always)]
    fn multiply(&self, a: T, b: T) -> T::Wide {
        let has = |infinity| T::DTYPE.is_integer() && (a == infinity || b == infinity);
        let (x, y) = (T::Wide::from(a), T::Wide::from(b));
        match self {
            Self::PlusTimes | Self::MaxTimes => x * y,
            Self::PlusPair => 1.into(),
            Self::MinPlus if has(T::GREATEST) => Wide::GREATEST,
            Self::MaxPlus if has(T::LEAST) => Wide::LEAST,
            Self::MinPlus | Self::MaxPlus => x + y,
            Self::MaxMin => min(x, y),
            Self::MinSecond => y,
            Self::OrAnd => i8::from((a != T::ZERO) & (b != T::ZERO)).into(),
        }
    }

    #[inline(always)]
    fn add(&self, sum: T::Wide, term: T::Wide) -> T::Wide {
        match self {
            Self::PlusTimes => sum.accumulate(term),
            Self::PlusPair => sum + term,
            Self::MinPlus | Self::MinSecond => min(sum, term),
            Self::MaxPlus | Self::MaxTimes | Self::MaxMin | Self::OrAnd => max(sum, term),
        }
    }

    #[inline(always)]
    fn finish(&self, sum: T::Wide) -> Option<T> {
        let is_empty = T::DTYPE.is_integer() && sum == Algebra::<T>::identity(self);
        match self {
            Self::MinPlus | Self::MinSecond if is_empty => Some(T::GREATEST),
            Self::MaxPlus | Self::MaxTimes | Self::MaxMin if is_empty => Some(T::LEAST),
            _ => T::from_wide(sum),
        }
    }

    #[inline(always)]
    fn absorbing(&self) -> Option<T::Wide> {
        (*self == Self::OrAnd).then(|| 1.into())
    }

    fn loops<I: SparseIndex>(&self) -> &dyn Loops<T, I, T::Wide> {
        macro_rules! fixed {
            ($($name:ident)*) => {
                match self {
                    $(Self::$name => &Fixed::<{ Self::$name as usize }, false>,)*
                }
            };
        }
        fixed!(PlusTimes PlusPair MinPlus MaxPlus MaxTimes MaxMin MinSecond OrAnd)
    }
}

/// The `NTH` semiring as a constant, so that its loops are compiled without the `match`es above.
struct Fixed<const NTH: usize, const IS_SWAPPED: bool>;

impl<const NTH: usize, const IS_SWAPPED: bool> Fixed<NTH, IS_SWAPPED> {
    const SEMIRING: Semiring = Semiring::ALL[NTH];
}

impl<T: Ordered, const NTH: usize, const IS_SWAPPED: bool> Algebra<T> for Fixed<NTH, IS_SWAPPED> {
    type Sum = T::Wide;

    #[inline(always)]
    fn identity(&self) -> T::Wide {
        Algebra::<T>::identity(&Self::SEMIRING)
    }

    #[inline(always)]
    fn multiply(&self, a: T, b: T) -> T::Wide {
        let (a, b) = if IS_SWAPPED { (b, a) } else { (a, b) };
        Self::SEMIRING.multiply(a, b)
    }

    #[inline(always)]
    fn add(&self, sum: T::Wide, term: T::Wide) -> T::Wide {
        Algebra::<T>::add(&Self::SEMIRING, sum, term)
    }

    #[inline(always)]
    fn finish(&self, sum: T::Wide) -> Option<T> {
        Self::SEMIRING.finish(sum)
    }

    #[inline(always)]
    fn absorbing(&self) -> Option<T::Wide> {
        Algebra::<T>::absorbing(&Self::SEMIRING)
    }
}
