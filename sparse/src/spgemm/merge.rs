//! Rows made by merging B's rows, which are sorted already. It needs nothing as wide as the result.
//!
//! A few products are merged at once, by rank. More are merged two runs at a time, in
//! O(products · log(runs)).

use alloc::vec::Vec;

use tilewise_core::Scalar;
use tilewise_core::simd::{Kernel, Simd};

use super::expansion::CHUNK;
use super::rank::{Ranker, rank};
use super::{Output, Terms};
use crate::memory::{check_limit, push, reserve};
use crate::{Result, SparseIndex};

/// The most products that are merged by rank.
const FEW: usize = 32;
/// A key is a column, followed by this many bits that say which product it belongs to.
const PLACE_BITS: u32 = FEW.ilog2();

/// Whether a row of this many products, in a result this wide, is merged by rank.
#[inline(always)]
pub(super) fn are_few(products: usize, width: usize) -> bool {
    products <= FEW && (width as u64) < 1 << (31 - PLACE_BITS)
}

/// Ranks the first `len` of `cols`, which go on to the end of a [`CHUNK`].
struct RankProducts<'a, I> {
    ranker: &'a mut Ranker,
    cols: &'a [I],
    len: usize,
}

impl<I: SparseIndex> Kernel for RankProducts<'_, I> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { ranker, cols, len } = self;
        let chunks = ranker
            .keys
            .as_chunks_mut::<CHUNK>()
            .0
            .iter_mut()
            .zip(cols.as_chunks::<CHUNK>().0);
        for (chunk, (keys, cols)) in chunks.take(len.div_ceil(CHUNK)).enumerate() {
            *keys = core::array::from_fn(|lane| {
                let place = (chunk * CHUNK) as i32 + lane as i32;
                let padding = ((len as i32 - 1 - place) >> 31) & i32::MAX;
                (cols[lane].index() as i32) << PLACE_BITS | place | padding
            });
        }
        rank(simd, (&ranker.keys, len), &mut ranker.ranks, 0);
    }
}

/// The first `len` keys, which have been ranked, in order.
#[inline(always)]
fn sorted(ranker: &Ranker, len: usize) -> [i32; FEW] {
    let mut sorted = [0; FEW];
    for (&rank, &key) in ranker.ranks.iter().zip(&ranker.keys).take(len) {
        sorted[rank as usize % FEW] = key;
    }
    sorted
}

/// The number of distinct columns among the first `len` of a batch's, which [`are_few`].
#[inline(always)]
pub(super) fn count_few<I: SparseIndex>(ranker: &mut Ranker, cols: &[I], len: usize) -> usize {
    ranker.isa.run_narrow(RankProducts { ranker, cols, len });
    sorted(ranker, len)[..len]
        .chunk_by(|left, right| left >> PLACE_BITS == right >> PLACE_BITS)
        .count()
}

/// Writes the row that has the first `len` of a batch's products, which [`are_few`].
#[inline(always)]
pub(super) fn fill_few<T: Scalar, I: SparseIndex>(
    ranker: &mut Ranker,
    (cols, values): (&[I], &[T]),
    len: usize,
    mut out: Output<'_, T, I>,
) {
    ranker.isa.run_narrow(RankProducts { ranker, cols, len });
    if out.values.len() == len {
        let wanted = out.cols.wanted().unwrap_or_default();
        for ((&rank, &col), &value) in ranker.ranks.iter().zip(&cols[..len]).zip(values) {
            out.values[rank as usize] = T::ZERO.plus(value);
            if let Some(slot) = wanted.get_mut(rank as usize) {
                *slot = col;
            }
        }
    } else {
        let entry = |&key: &i32| {
            (
                I::truncate(key as usize >> PLACE_BITS),
                values[key as usize % FEW],
            )
        };
        sum_repeats(sorted(ranker, len)[..len].iter().map(entry), out);
    }
}

/// One thread's room for merging many products.
#[derive(Clone, Debug, Default)]
pub(super) struct Merger<T, I> {
    runs: [Vec<(I, T)>; 2],
    ends: Vec<usize>,
}

impl<T: Scalar, I: SparseIndex> Merger<T, I> {
    /// Writes a row of so many `products`, which may take `limit` bytes.
    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        terms: Terms<'_, T, I>,
        products: usize,
        mut out: Output<'_, T, I>,
        limit: u64,
    ) -> Result<()> {
        if let (1, Some((factor, cols, values))) = (terms.row().cols().len(), terms.iter().next()) {
            if let Some(wanted) = out.cols.wanted() {
                wanted.copy_from_slice(cols);
            }
            for (sum, &value) in out.values.iter_mut().zip(values) {
                *sum = T::ZERO.plus(factor.times(value));
            }
        } else {
            check_limit::<(I, T)>(products as u64, limit)?;
            sum_repeats(self.merge_runs(terms, products)?.iter().copied(), out);
        }
        Ok(())
    }

    /// All the row's products by column, and within a column in the row's order.
    fn merge_runs(&mut self, terms: Terms<'_, T, I>, products: usize) -> Result<&[(I, T)]> {
        let [runs, merged] = &mut self.runs;
        for buffer in [&mut *runs, &mut *merged] {
            buffer.clear();
            reserve(buffer, products)?;
        }
        self.ends.clear();
        for (factor, cols, values) in terms.iter().filter(|term| !term.1.is_empty()) {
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

/// Writes sorted products to `out`, adding those of one column. It never reads `out`, because a
/// fresh page that is read before it is written faults twice.
#[inline(always)]
fn sum_repeats<T: Scalar, I: SparseIndex>(
    sorted: impl Iterator<Item = (I, T)>,
    mut out: Output<'_, T, I>,
) {
    let wanted = out.cols.wanted().unwrap_or_default();
    let (mut position, mut previous, mut sum) = (usize::MAX, usize::MAX, T::ZERO);
    for (col, product) in sorted {
        let is_new = core::mem::replace(&mut previous, col.index()) != col.index();
        position = position.wrapping_add(usize::from(is_new));
        sum = [sum, T::ZERO][usize::from(is_new)].plus(product);
        out.values[position] = sum;
        if let Some(slot) = wanted.get_mut(position) {
            *slot = col;
        }
    }
}
