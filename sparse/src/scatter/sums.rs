//! Keeping sums accurate when their terms arrive in no order.
//!
//! Which of them are [long](crate::long_sum) is not known in advance. The fastest way to keep
//! them accurate is to take them all in double precision. Where that would take too much memory,
//! each sum's terms are counted instead, and after every 256 the sum is carried into a total.

use alloc::vec::Vec;
use core::array::from_fn;
use core::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tilewise_core::Scalar;

use crate::Result;
use crate::long_sum::{carry, longest_chain, needs_blocks};
use crate::memory::zeroed;

/// The most bytes of double-precision sums. Allocators map a larger array afresh on every call,
/// which costs more than counting does.
const MOST_DOUBLED_BYTES: u64 = 30 << 20;

/// How the sums are kept accurate.
#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// No sum can be long.
    Plain,
    Counted,
    Doubled,
}

impl Method {
    /// The method for sums of at most `most_terms` terms, without double precision.
    #[inline(always)]
    fn single<A: Scalar>(most_terms: usize) -> Self {
        match most_terms > longest_chain::<A>() {
            true => Self::Counted,
            false => Self::Plain,
        }
    }

    /// The fastest method within `limit` bytes, for the sums along the rows of a matrix with this
    /// shape and `nnz` entries.
    #[inline(always)]
    pub(crate) fn fastest<A: Scalar>((rows, cols): (usize, usize), nnz: usize, limit: u64) -> Self {
        let bytes = (rows as u64).saturating_mul(2 * size_of::<A>() as u64);
        // With fewer than two terms for each sum, clearing and rounding the doubles outweighs them.
        let pays = nnz / 2 >= rows && bytes <= limit.min(MOST_DOUBLED_BYTES);
        match Self::single::<A>(cols.min(nnz)) {
            // A microcontroller may have to emulate double precision.
            Self::Counted if pays && !cfg!(target_os = "none") => Self::Doubled,
            method => method,
        }
    }
}

/// Places with `W` sums each, to which terms are added.
pub(crate) enum Scatter<'a, A, const W: usize> {
    Single {
        sums: &'a mut [[A; W]],
        /// Empty if no sum can be long.
        counts: &'a mut [u8],
        /// Empty until the first carry, which most matrices never reach.
        totals: &'a mut Result<Vec<A>>,
    },
    /// One `f64` for each `f32` in the sums.
    Doubled(&'a mut [f64]),
}

impl<A: Scalar, const W: usize> Scatter<'_, A, W> {
    /// Lets `add_terms` add to `sums`, which are zero. Mark it `#[inline(always)]`, so that its
    /// loops need not test the method.
    #[inline(always)]
    pub(crate) fn run(
        sums: &mut [[A; W]],
        method: Method,
        add_terms: impl FnOnce(&mut Scatter<'_, A, W>),
    ) -> Result<()> {
        if const { needs_blocks::<A>() && W == 1 } && matches!(method, Method::Doubled) {
            let sums: &mut [f32] = cast_slice_mut(sums.as_flattened_mut());
            let mut doubles = zeroed(sums.len())?;
            add_terms(&mut Scatter::Doubled(&mut doubles[..sums.len()]));
            round(sums, &doubles);
            return Ok(());
        }
        let (mut counts, mut totals) = (Vec::new(), Ok(Vec::new()));
        if const { needs_blocks::<A>() } && !matches!(method, Method::Plain) {
            counts = zeroed(sums.len())?;
        }
        add_terms(&mut Scatter::Single {
            sums,
            counts: &mut counts,
            totals: &mut totals,
        });
        for (sum, total) in sums.as_flattened_mut().iter_mut().zip(&totals?) {
            *sum = sum.plus(*total);
        }
        Ok(())
    }

    /// The number of places.
    #[inline(always)]
    pub(crate) fn places(&self) -> usize {
        match self {
            Self::Single { sums, .. } => sums.len(),
            Self::Doubled(doubles) => doubles.len() / size_of::<A>().div_ceil(size_of::<f32>()),
        }
    }

    /// [`add`](Self::add) for `N` places that differ, and have one sum each. All are read before any
    /// is written, so that the additions can be made in vectors.
    ///
    /// # Safety
    /// Each place must be below [`places`](Self::places).
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn add_apart<const N: usize>(&mut self, places: [usize; N], terms: [A; N]) {
        match self {
            // SAFETY: the caller's promise.
            Self::Single { sums, counts, .. } if !needs_blocks::<A>() || counts.is_empty() => unsafe {
                let new: [A; N] =
                    from_fn(|nth| sums.get_unchecked(places[nth])[0].plus(terms[nth]));
                for (place, new) in places.into_iter().zip(new) {
                    sums.get_unchecked_mut(place)[0] = new;
                }
            },
            _ => {
                (places.into_iter().zip(terms)).for_each(|(place, term)| self.add(place, |_| term));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, place: usize, term: impl Fn(usize) -> A) {
        match self {
            Self::Doubled(doubles) if const { needs_blocks::<A>() && W == 1 } => {
                let term = [term(0)];
                let parts: &[f32] = cast_slice(&term);
                for (nth, &part) in parts.iter().enumerate() {
                    doubles[place * parts.len() + nth] += f64::from(part);
                }
            }
            Self::Doubled(_) => unreachable!("only single sums of single precision are doubled"),
            Self::Single {
                sums,
                counts,
                totals,
            } => {
                for (lane, sum) in sums[place].iter_mut().enumerate() {
                    *sum = sum.plus(term(lane));
                }
                if const { needs_blocks::<A>() }
                    && let Some(count) = counts.get_mut(place)
                {
                    *count = count.wrapping_add(1);
                    if *count == 0 {
                        carry_some(totals, sums.as_flattened_mut(), place * W..(place + 1) * W);
                    }
                }
            }
        }
    }
}

fn round(sums: &mut [f32], doubles: &[f64]) {
    for (sum, &double) in sums.iter_mut().zip(doubles) {
        *sum = double as f32;
    }
}

#[cold]
fn carry_some<A: Scalar>(totals: &mut Result<Vec<A>>, sums: &mut [A], places: Range<usize>) {
    if totals.as_ref().is_ok_and(Vec::is_empty) {
        *totals = zeroed(sums.len());
    }
    if let Ok(totals) = totals {
        places.for_each(|place| carry(&mut totals[place], &mut sums[place]));
    }
}
