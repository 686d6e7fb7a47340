//! Why a description of a tiling is refused.

/// A tiling, stage configuration or stage access that cannot work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum TilingError {
    #[error("the {what} is zero")]
    Zero { what: &'static str },

    #[error("the {what} is {value}, which is not a power of two")]
    NotPowerOfTwo { what: &'static str, value: usize },

    #[error("the {part} ({divisor}) does not divide the {whole} ({dividend})")]
    Indivisible {
        part: &'static str,
        divisor: usize,
        whole: &'static str,
        dividend: usize,
    },

    #[error("the stage would have more than {limit} elements")]
    TooLarge { limit: usize },

    #[error("there is no buffer {index} in a stage of {buffers}")]
    NoSuchBuffer { index: usize, buffers: usize },
}

/// Does what `?` does, since a `const fn` cannot use that operator.
macro_rules! check {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return Err(error),
        }
    };
}

pub(super) use check;

impl TilingError {
    /// Small enough that a stage's size in bytes fits an `isize`, and its offsets a shader's `uint`.
    pub(super) const MAX_ELEMENTS: usize = 1 << 26;

    /// The product of some sizes, none of which may be zero.
    pub(super) const fn product(what: &'static str, mut sizes: &[usize]) -> Result<usize, Self> {
        let mut product = 1usize;
        while let [size, rest @ ..] = sizes {
            (product, sizes) = (product.saturating_mul(*size), rest);
        }
        match product {
            0 => Err(Self::Zero { what }),
            1..=Self::MAX_ELEMENTS => Ok(product),
            _ => Err(Self::TooLarge {
                limit: Self::MAX_ELEMENTS,
            }),
        }
    }

    pub(super) const fn power_of_two(what: &'static str, value: usize) -> Result<(), Self> {
        if value.is_power_of_two() {
            Ok(())
        } else {
            Err(Self::NotPowerOfTwo { what, value })
        }
    }

    pub(super) const fn divides(
        (part, divisor): (&'static str, usize),
        (whole, dividend): (&'static str, usize),
    ) -> Result<(), Self> {
        if dividend.is_multiple_of(divisor) {
            Ok(())
        } else {
            Err(Self::Indivisible {
                part,
                divisor,
                whole,
                dividend,
            })
        }
    }
}
