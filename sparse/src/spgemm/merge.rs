//! Rows made by merging B's rows, which are sorted already. It needs nothing as wide as the result.
//!
//! A few products are merged at once, by rank. More are merged two runs at a time, in
//! O(products · log(runs)).

use alloc::vec::Vec;

use tilewise_core::Scalar;
use tilewise_core::simd::Simd;

use super::expansion::{CHUNK, Products};
use super::rank::{Keys, rank};
use super::{Output, Row};
use crate::memory::{push, reserve};
use crate::{Result, SparseIndex};

/// The most products that are merged by rank.
const FEW: usize = 32;
/// A key is a column, followed by this many bits that say which product it belongs to.
const PLACE_BITS: u32 = FEW.ilog2();

#[derive(Clone, Debug)]
pub(super) struct Merger<T, I> {
    keys: Keys,
    ranks: Keys,
    runs: [Vec<(I, T)>; 2],
    ends: Vec<usize>,
}

/// Whether a row of this many products, in a result this wide, is merged by rank.
#[inline(always)]
pub(super) fn are_few(products: usize, width: usize) -> bool {
    products <= FEW && (width as u64) < 1 << (31 - PLACE_BITS)
}

impl<T: Scalar, I: SparseIndex> Merger<T, I> {
    pub(super) fn new() -> Self {
        Self {
            keys: [0; _],
            ranks: [0; _],
            runs: [Vec::new(), Vec::new()],
            ends: Vec::new(),
        }
    }

    #[inline(always)]
    fn rank<S: Simd>(&mut self, simd: S, products: Products<'_, T, I>) {
        let chunks = self
            .keys
            .as_chunks_mut::<CHUNK>()
            .0
            .iter_mut()
            .zip(products.cols.as_chunks::<CHUNK>().0);
        for (chunk, (keys, cols)) in chunks.take(products.len.div_ceil(CHUNK)).enumerate() {
            *keys = core::array::from_fn(|lane| {
                let place = (chunk * CHUNK) as i32 + lane as i32;
                let padding = ((products.len as i32 - 1 - place) >> 31) & i32::MAX;
                (cols[lane].index() as i32) << PLACE_BITS | place | padding
            });
        }
        rank(simd, &self.keys, products.len, &mut self.ranks);
    }

    /// The keys in order.
    #[inline(always)]
    fn sorted(&self, len: usize) -> [i32; FEW] {
        let mut sorted = [0; FEW];
        for (&rank, &key) in self.ranks.iter().zip(&self.keys).take(len) {
            sorted[rank as usize % FEW] = key;
        }
        sorted
    }

    #[inline(always)]
    pub(super) fn count_few<S: Simd>(&mut self, simd: S, products: Products<'_, T, I>) -> usize {
        self.rank(simd, products);
        let sorted = self.sorted(products.len);
        sorted[..products.len]
            .chunk_by(|left, right| left >> PLACE_BITS == right >> PLACE_BITS)
            .count()
    }

    #[inline(always)]
    pub(super) fn fill_few<S: Simd>(
        &mut self,
        simd: S,
        products: Products<'_, T, I>,
        out: Output<'_, T, I>,
    ) {
        self.rank(simd, products);
        let Products { cols, values, len } = products;
        if out.cols.len() == len {
            for ((&rank, &col), &value) in self.ranks.iter().zip(&cols[..len]).zip(values) {
                (out.cols[rank as usize], out.values[rank as usize]) = (col, T::ZERO.plus(value));
            }
        } else {
            let entry = |&key: &i32| {
                (
                    I::truncate(key as usize >> PLACE_BITS),
                    values[key as usize % FEW],
                )
            };
            sum_repeats(self.sorted(len)[..len].iter().map(entry), out);
        }
    }

    #[inline(never)]
    pub(super) fn count(&mut self, row: Row<'_, T, I>, products: usize) -> Result<usize> {
        if row.cols().len() == 1 {
            return Ok(products);
        }
        Ok(self
            .merge_runs(row, products)?
            .chunk_by(|left, right| left.0 == right.0)
            .count())
    }

    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        row: Row<'_, T, I>,
        products: usize,
        out: Output<'_, T, I>,
    ) -> Result<()> {
        if let (1, Some((factor, cols, values))) = (row.cols().len(), row.terms().next()) {
            out.cols.copy_from_slice(cols);
            out.values
                .iter_mut()
                .zip(values)
                .for_each(|(sum, &value)| *sum = T::ZERO.plus(factor.times(value)));
        } else {
            sum_repeats(self.merge_runs(row, products)?.iter().copied(), out);
        }
        Ok(())
    }

    /// All the row's products by column, and within a column in the row's order.
    fn merge_runs(&mut self, row: Row<'_, T, I>, products: usize) -> Result<&[(I, T)]> {
        let [runs, merged] = &mut self.runs;
        for buffer in [&mut *runs, &mut *merged] {
            buffer.clear();
            reserve(buffer, products)?;
        }
        self.ends.clear();
        for (factor, cols, values) in row.terms().filter(|term| !term.1.is_empty()) {
            runs.extend(
                cols.iter()
                    .zip(values)
                    .map(|(&col, &value)| (col, factor.times(value))),
            );
            push(&mut self.ends, runs.len())?;
        }
        merged.resize(products, Default::default());
        while self.ends.len() > 1 {
            let (mut start, pairs) = (0, self.ends.len().div_ceil(2));
            for pair in 0..pairs {
                let (middle, end) = (
                    self.ends[2 * pair],
                    *self.ends.get(2 * pair + 1).unwrap_or(&products),
                );
                merge_two(
                    &runs[start..middle],
                    &runs[middle..end],
                    &mut merged[start..end],
                );
                (self.ends[pair], start) = (end, end);
            }
            self.ends.truncate(pairs);
            core::mem::swap(runs, merged);
        }
        Ok(runs)
    }
}

fn merge_two<T: Copy, I: SparseIndex>(left: &[(I, T)], right: &[(I, T)], merged: &mut [(I, T)]) {
    let (mut from_left, mut from_right) = (0, 0);
    while let (Some(first), Some(second)) = (left.get(from_left), right.get(from_right)) {
        let is_left = first.0 <= second.0;
        merged[from_left + from_right] = *core::hint::select_unpredictable(is_left, first, second);
        from_left += usize::from(is_left);
        from_right += usize::from(!is_left);
    }
    let rest = if from_left < left.len() {
        &left[from_left..]
    } else {
        &right[from_right..]
    };
    merged[from_left + from_right..].copy_from_slice(rest);
}

/// It never reads `out`: a fresh page that is read before it is written faults twice.
#[inline(always)]
fn sum_repeats<T: Scalar, I: SparseIndex>(
    sorted: impl Iterator<Item = (I, T)>,
    out: Output<'_, T, I>,
) {
    let (mut position, mut previous, mut sum) = (usize::MAX, usize::MAX, T::ZERO);
    for (col, product) in sorted {
        let is_new = core::mem::replace(&mut previous, col.index()) != col.index();
        position = position.wrapping_add(usize::from(is_new));
        sum = [sum, T::ZERO][usize::from(is_new)].plus(product);
        (out.cols[position], out.values[position]) = (col, sum);
    }
}
