//! Rows summed in a dense array as wide as the result.

use alloc::vec::Vec;

use tilewise_core::Scalar;
use tilewise_core::simd::Simd;

use super::expansion::{CHUNK, Products};
use super::rank::{Keys, MAX_KEYS, rank};
use super::{Output, Row};
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

#[derive(Clone, Debug)]
pub(super) struct Accumulator<T> {
    /// All zero between rows.
    sums: Vec<T>,
    /// For each column, the stamp of the last row that had it. Later rows have higher ones.
    stamps: Vec<u16>,
    stamp: u16,
    /// A short row's columns, and their places in order.
    keys: Keys,
    ranks: Keys,
}

/// Whether a row of `len` entries, in a result this wide, can be put in order by rank.
#[inline(always)]
pub(super) fn is_short(len: usize, width: usize) -> bool {
    len < MAX_KEYS && i32::try_from(width).is_ok()
}

impl<T: Scalar> Accumulator<T> {
    pub(super) fn new(width: usize) -> Result<Self> {
        Ok(Self {
            sums: zeroed(width)?,
            stamps: zeroed(width)?,
            stamp: 0,
            keys: [0; _],
            ranks: [0; _],
        })
    }

    #[inline(always)]
    fn next_stamp(&mut self) -> u16 {
        if self.stamp == u16::MAX {
            self.stamps.fill(0);
            self.stamp = 0;
        }
        self.stamp += 1;
        self.stamp
    }

    /// The number of distinct columns in `runs`.
    #[inline(always)]
    pub(super) fn count<'a, I: SparseIndex>(
        &mut self,
        runs: impl Iterator<Item = &'a [I]>,
    ) -> usize {
        let (stamp, stamps, mut len) = (self.next_stamp(), &mut self.stamps[..], 0);
        for cols in runs {
            for col in cols {
                len += usize::from(core::mem::replace(&mut stamps[col.index()], stamp) < stamp);
            }
        }
        len
    }

    /// Sums a row and returns its length. `terms` are runs of its products, each with a factor that
    /// is yet to be applied, or none. It must then be taken or discarded.
    #[inline(always)]
    pub(super) fn sum<'a, I: SparseIndex>(
        &mut self,
        terms: impl Iterator<Item = (Option<T>, &'a [I], &'a [T])>,
    ) -> usize {
        let stamp = self.next_stamp();
        let (keys, sums, mut len) = (&mut self.keys, &mut self.sums[..], 0);
        let stamps = &mut self.stamps[..sums.len()];
        for (factor, cols, values) in terms {
            for (col, &value) in cols.iter().zip(values) {
                let (col, product) = (col.index(), factor.map_or(value, |by| by.times(value)));
                sums[col] = sums[col].plus(product);
                keys[len % MAX_KEYS] = col as i32;
                len += usize::from(core::mem::replace(&mut stamps[col], stamp) < stamp);
            }
        }
        len
    }

    /// [`sum`](Self::sum), straight from B.
    #[inline(always)]
    pub(super) fn sum_row<I: SparseIndex>(&mut self, row: Row<'_, T, I>) -> usize {
        self.sum(row.terms().map(
            #[inline(always)]
            |(factor, cols, values)| (Some(factor), cols, values),
        ))
    }

    /// Writes the columns and values of the summed row, which [`is_short`].
    #[inline(always)]
    pub(super) fn take_short<I: SparseIndex, S: Simd>(&mut self, simd: S, out: Output<'_, T, I>) {
        let (keys, ranks, len) = (&mut self.keys, &mut self.ranks, out.cols.len());
        let sums = &mut self.sums[..];
        keys[len..len + CHUNK].fill(i32::MAX);
        rank(simd, keys, len, ranks);
        let (cols, values) = (&mut out.cols[..len], &mut out.values[..len]);
        for (&col, &rank) in keys[..len].iter().zip(&*ranks) {
            cols[rank as usize] = I::truncate(col as usize);
            values[rank as usize] = core::mem::take(&mut sums[col as usize]);
        }
    }

    /// Forgets the summed `row`.
    #[cold]
    pub(super) fn discard<I: SparseIndex>(&mut self, row: Row<'_, T, I>) {
        for col in row.terms().flat_map(|(_, cols, _)| cols) {
            self.sums[col.index()] = T::ZERO;
        }
    }

    /// Writes the values of the summed row, whose columns are in place.
    #[inline(always)]
    pub(super) fn take<I: SparseIndex>(&mut self, out: Output<'_, T, I>) {
        gather(&mut self.sums, out);
    }

    /// Writes the values of a row whose columns are in place.
    #[inline(always)]
    pub(super) fn values_of_products<I: SparseIndex>(
        &mut self,
        products: Products<'_, T, I>,
        out: Output<'_, T, I>,
    ) {
        scatter(
            &mut self.sums,
            &products.cols[..products.len],
            products.values,
            |product| product,
        );
        gather(&mut self.sums, out);
    }

    /// Writes the values of a row whose columns are in place.
    #[inline(always)]
    pub(super) fn values<I: SparseIndex>(&mut self, row: Row<'_, T, I>, out: Output<'_, T, I>) {
        let sums = &mut self.sums[..];
        for (factor, cols, values) in row.terms() {
            scatter(sums, cols, values, |value| factor.times(value));
        }
        gather(sums, out);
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
    let mut add = |col: I, product: T| sums[col.index()] = sums[col.index()].plus(product);
    for (cols, values) in cols.iter().zip(values) {
        let products = values.map(&product);
        (0..4).for_each(|lane| add(cols[lane], products[lane]));
    }
    last_cols
        .iter()
        .zip(last_values)
        .for_each(|(&col, &value)| add(col, product(value)));
}

#[inline(always)]
fn gather<T: Scalar, I: SparseIndex>(sums: &mut [T], out: Output<'_, T, I>) {
    if out.values.len() == sums.len() {
        return out.values.swap_with_slice(sums);
    }
    for (col, value) in out.cols.iter().zip(out.values) {
        *value = core::mem::take(&mut sums[col.index()]);
    }
}
