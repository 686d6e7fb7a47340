//! The integer types that hold sparse indices and offsets.

use core::fmt::Debug;
use core::hash::Hash;

use bytemuck::Pod;

use crate::error::{Result, SparseError};

/// An integer type for a sparse matrix's indices and offsets: `u16`, `u32` or `u64`.
///
/// The type must hold the numbers of rows, of columns and of entries.
pub trait SparseIndex: sealed::Sealed + Pod + Ord + Hash + Debug + Default + Send + Sync {
    /// The type's width in bits.
    const BITS: u32;
    /// The largest value that fits both this type and `usize`.
    const MAX: usize;

    /// The index as a `usize`. Lossless for every index of a validated matrix.
    fn index(self) -> usize;

    /// The index for `value`, if it fits.
    fn try_from_usize(value: usize) -> Option<Self> {
        (value <= Self::MAX).then(|| Self::truncate(value))
    }
}

pub(crate) mod sealed {
    pub trait Sealed {
        /// The low bits of `value`, for callers that have checked its range.
        fn truncate(value: usize) -> Self;
    }
}

macro_rules! sparse_index {
    ($($int:ty),*) => {$(
        impl sealed::Sealed for $int {
            #[inline(always)]
            fn truncate(value: usize) -> Self {
                value as $int
            }
        }

        impl SparseIndex for $int {
            const BITS: u32 = <$int>::BITS;
            const MAX: usize = <$int>::MAX as usize;

            #[inline(always)]
            fn index(self) -> usize {
                self as usize
            }
        }
    )*};
}

sparse_index!(u16, u32, u64);

/// The full value of `indices[position]`, in a `const fn`, where trait methods cannot be called.
#[inline(always)]
pub(crate) const fn read<I: SparseIndex>(indices: &[I], position: usize) -> u64 {
    let index = &indices[position];
    let bytes: &[u8] = bytemuck::must_cast_slice(core::slice::from_ref(index));
    match *bytes {
        [a, b] => u16::from_ne_bytes([a, b]) as u64,
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]) as u64,
        [a, b, c, d, e, f, g, h] => u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
        _ => unreachable!(),
    }
}

/// Fails unless `I` can hold `value`.
pub(crate) const fn check_fits<I: SparseIndex>(what: &'static str, value: u64) -> Result<()> {
    if value > I::MAX as u64 {
        return Err(SparseError::IndexOverflow {
            what,
            value,
            bits: I::BITS,
        });
    }
    Ok(())
}

/// Fails unless `I` can hold both dimensions, and so any index and any row's length.
pub(crate) const fn check_shape<I: SparseIndex>((rows, cols): (usize, usize)) -> Result<()> {
    match check_fits::<I>("row count", rows as u64) {
        Ok(()) => check_fits::<I>("column count", cols as u64),
        error => error,
    }
}
