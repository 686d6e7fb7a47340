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
    /// By [`Carries`].
    Counted,
    /// In double precision, where a row has one sum, and otherwise counted.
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

/// Counts the terms of each row of sums, and moves the row into its totals after every 256.
pub(crate) struct Carries<'a, A> {
    /// Empty if no sum can be long.
    counts: &'a mut [u8],
    /// Empty until the first carry, which most matrices never reach.
    totals: &'a mut Result<Vec<A>>,
}

impl<A: Scalar> Carries<'_, A> {
    /// Lets `add_terms` add to `sums`, which have `width` in a row, and then adds the totals back.
    #[inline(always)]
    pub(crate) fn run(
        (sums, width): (&mut [A], usize),
        method: Method,
        add_terms: impl FnOnce(&mut [A], Carries<'_, A>),
    ) -> Result<()> {
        let (mut counts, mut totals) = (Vec::new(), Ok(Vec::new()));
        if const { needs_blocks::<A>() } && !matches!(method, Method::Plain) {
            counts = zeroed(sums.len() / width)?;
        }
        let carries = Carries {
            counts: &mut counts,
            totals: &mut totals,
        };
        add_terms(sums, carries);
        for (sum, total) in sums.iter_mut().zip(&totals?) {
            *sum = sum.plus(*total);
        }
        Ok(())
    }

    /// Notes another term for each sum of `row`, and says whether they must be carried after it.
    #[inline(always)]
    pub(crate) fn count(&mut self, row: usize) -> bool {
        if const { needs_blocks::<A>() }
            && let Some(count) = self.counts.get_mut(row)
        {
            *count = count.wrapping_add(1);
            return *count == 0;
        }
        false
    }

    #[inline(always)]
    pub(crate) fn carry(&mut self, (sums, width): (&mut [A], usize), row: usize) {
        carry_some(self.totals, sums, row * width..(row + 1) * width);
    }
}

/// Places with one sum each, to which terms are added.
pub(crate) enum Scatter<'a, A> {
    Single(&'a mut [A], Carries<'a, A>),
    /// One `f64` for each `f32` in the sums.
    Doubled(&'a mut [f64]),
}

impl<A: Scalar> Scatter<'_, A> {
    /// Lets `add_terms` add to `sums`, which are zero. Mark it `#[inline(always)]`, so that its
    /// loops need not test the method.
    #[inline(always)]
    pub(crate) fn run(
        sums: &mut [A],
        method: Method,
        add_terms: impl FnOnce(&mut Scatter<'_, A>),
    ) -> Result<()> {
        if const { needs_blocks::<A>() } && matches!(method, Method::Doubled) {
            let sums: &mut [f32] = cast_slice_mut(sums);
            let mut doubles = zeroed(sums.len())?;
            add_terms(&mut Scatter::Doubled(&mut doubles[..sums.len()]));
            round(sums, &doubles);
            return Ok(());
        }
        Carries::run(
            (sums, 1),
            method,
            #[inline(always)]
            |sums, carries| add_terms(&mut Scatter::Single(sums, carries)),
        )
    }

    /// Lets `add_terms` go on in a function of its own, and is marked as for [`run`](Self::run).
    #[inline(always)]
    pub(crate) fn resume(&mut self, add_terms: impl FnOnce(&mut Scatter<'_, A>)) {
        match self {
            Self::Single(sums, Carries { counts, totals }) => {
                add_terms(&mut Scatter::Single(sums, Carries { counts, totals }));
            }
            Self::Doubled(doubles) if const { needs_blocks::<A>() } => {
                add_terms(&mut Scatter::Doubled(doubles));
            }
            Self::Doubled(_) => unreachable!("only sums of single precision are doubled"),
        }
    }

    /// The number of places.
    #[inline(always)]
    pub(crate) fn places(&self) -> usize {
        match self {
            Self::Single(sums, _) => sums.len(),
            Self::Doubled(doubles) => doubles.len() / size_of::<A>().div_ceil(size_of::<f32>()),
        }
    }

    /// [`add`](Self::add) for `N` rows that differ, where the first place is that of the row `top`. All
    /// are read before any is written, so that the additions can be made in vectors.
    ///
    /// # Safety
    /// Each row must have a place.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn add_apart<const N: usize>(
        &mut self,
        top: usize,
        rows: [usize; N],
        terms: [A; N],
    ) {
        match self {
            Self::Single(sums, carries) if !needs_blocks::<A>() || carries.counts.is_empty() => {
                // Counting from where row zero would be spares each entry a subtraction.
                let origin = sums.as_mut_ptr().wrapping_sub(top);
                let sums = rows.map(|row| origin.wrapping_add(row));
                // SAFETY: by the caller's promise, each of these points into the sums.
                let new: [A; N] = from_fn(|nth| unsafe { *sums[nth] }.plus(terms[nth]));
                for (sum, new) in sums.into_iter().zip(new) {
                    // SAFETY: as above.
                    unsafe { *sum = new };
                }
            }
            _ => {
                for (row, term) in rows.into_iter().zip(terms) {
                    // SAFETY: the caller's promise.
                    unsafe { core::hint::assert_unchecked(row - top < self.places()) };
                    self.add(row - top, term);
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, place: usize, term: A) {
        match self {
            Self::Doubled(doubles) if const { needs_blocks::<A>() } => {
                let parts: &[f32] = cast_slice(core::slice::from_ref(&term));
                for (nth, &part) in parts.iter().enumerate() {
                    doubles[place * parts.len() + nth] += f64::from(part);
                }
            }
            Self::Doubled(_) => unreachable!("only sums of single precision are doubled"),
            Self::Single(sums, carries) => {
                sums[place] = sums[place].plus(term);
                if carries.count(place) {
                    carries.carry((sums, 1), place);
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
