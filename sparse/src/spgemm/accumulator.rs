//! Rows summed in a dense array as wide as the result.

use alloc::vec::Vec;

use tilewise_core::Scalar;

use super::Terms;
use super::expansion::CHUNK;
use super::rank::{MAX_KEYS, Ranker};
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// Tells which columns a row has had so far, and needs no clearing between rows.
#[derive(Clone, Debug)]
pub(super) struct Stamps {
    /// For each column, the stamp of the last row that had an entry in it. Each row's stamp is
    /// higher than those before it.
    stamps: Vec<u16>,
    stamp: u16,
}

impl Stamps {
    pub(super) fn new(width: usize) -> Result<Self> {
        Ok(Self {
            stamps: zeroed(width)?,
            stamp: 0,
        })
    }

    /// Starts a row, and returns its stamp and each column's.
    #[inline(always)]
    fn next_row(&mut self) -> (u16, &mut [u16]) {
        if self.stamp == u16::MAX {
            self.stamps.fill(0);
            self.stamp = 0;
        }
        self.stamp += 1;
        (self.stamp, &mut self.stamps)
    }

    /// The number of distinct ones among `cols`.
    #[inline(always)]
    pub(super) fn count<I: SparseIndex>(&mut self, cols: &[I]) -> usize {
        let (stamp, stamps) = self.next_row();
        let is_new = |col: &&I| core::mem::replace(&mut stamps[col.index()], stamp) < stamp;
        cols.iter().filter(is_new).count()
    }
}

/// Whether a row of `len` entries, in a result this wide, can be put in order by rank.
#[inline(always)]
pub(super) fn is_short(len: usize, width: usize) -> bool {
    len < MAX_KEYS && i32::try_from(width).is_ok()
}

#[derive(Clone, Debug)]
pub(super) struct Accumulator<T> {
    /// All zero between rows.
    pub sums: Vec<T>,
}

impl<T: Scalar> Accumulator<T> {
    pub(super) fn new(width: usize) -> Result<Self> {
        Ok(Self {
            sums: zeroed(width)?,
        })
    }

    /// Sums the products of a row that [`is_short`], and lists its columns as the ranker's keys.
    #[inline(always)]
    pub(super) fn sum_short<I: SparseIndex>(
        &mut self,
        (stamps, ranker): (&mut Stamps, &mut Ranker),
        cols: &[I],
        products: &[T],
    ) {
        let (stamp, stamps) = stamps.next_row();
        let (keys, sums, mut len) = (&mut ranker.keys, &mut self.sums[..], 0);
        let stamps = &mut stamps[..sums.len()];
        for (col, &product) in cols.iter().map(|col| col.index()).zip(products) {
            sums[col] = sums[col].plus(product);
            keys[len % MAX_KEYS] = col as i32;
            len += usize::from(core::mem::replace(&mut stamps[col], stamp) < stamp);
        }
    }

    /// Writes the columns and values of the summed row, which [`is_short`].
    #[inline(always)]
    pub(super) fn take_short<I: SparseIndex>(
        &mut self,
        ranker: &mut Ranker,
        cols: &mut [I],
        values: &mut [T],
    ) {
        let (len, sums) = (cols.len(), &mut self.sums[..]);
        ranker.keys[len..len + CHUNK].fill(i32::MAX);
        ranker.rank(len);
        let values = &mut values[..len];
        for (&col, &rank) in ranker.keys[..len].iter().zip(&ranker.ranks) {
            cols[rank as usize] = I::truncate(col as usize);
            values[rank as usize] = core::mem::take(&mut sums[col as usize]);
        }
    }

    /// Writes the values of the summed row, which has these columns.
    #[inline]
    pub(super) fn take<I: SparseIndex>(&mut self, cols: &[I], values: &mut [T]) {
        let sums = &mut self.sums[..];
        if values.len() == sums.len() {
            return values.swap_with_slice(sums);
        }
        for (col, value) in cols.iter().zip(values) {
            *value = core::mem::take(&mut sums[col.index()]);
        }
    }

    /// Adds products to the sums of their columns.
    #[inline]
    pub(super) fn add_products<I: SparseIndex>(&mut self, cols: &[I], products: &[T]) {
        scatter(&mut self.sums, cols, products, |product| product);
    }

    /// [`add_products`](Self::add_products), straight from B.
    #[inline(never)]
    pub(super) fn add_terms<I: SparseIndex>(&mut self, terms: Terms<'_, T, I>) {
        let sums = &mut self.sums[..];
        for (factor, cols, values) in terms.iter() {
            scatter(sums, cols, values, |value| factor.times(value));
        }
    }
}

#[inline(always)]
fn scatter<T: Scalar, I: SparseIndex>(
    sums: &mut [T],
    cols: &[I],
    values: &[T],
    product: impl Fn(T) -> T,
) {
    let ((cols, last_cols), (values, last_values)) =
        (cols.as_chunks::<4>(), values[..cols.len()].as_chunks::<4>());
    let mut add = |col: I, value: T| sums[col.index()] = sums[col.index()].plus(product(value));
    for (cols, values) in cols.iter().zip(values) {
        for lane in 0..4 {
            add(cols[lane], values[lane]);
        }
    }
    for (&col, &value) in last_cols.iter().zip(last_values) {
        add(col, value);
    }
}
