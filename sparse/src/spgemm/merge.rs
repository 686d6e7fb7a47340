//! Rows made by merging B's rows, which are sorted already. It needs nothing as wide as the result.
//!
//! A few products are merged at once, by rank. More are merged two runs at a time, in
//! O(products · log(runs)).

use alloc::vec::Vec;

use tilewise_core::Scalar;

use super::rank::{self, MAX_KEYS};
use super::{Output, Row};
use crate::memory::{push, reserve};
use crate::{Result, SparseIndex};

/// B's rows are copied this many entries at a time, past their ends, which spares a branch on each length.
const CHUNK: usize = 8;
/// A key is a column, followed by this many bits that say which product it belongs to.
const PLACE_BITS: u32 = MAX_KEYS.ilog2();

#[derive(Clone, Debug)]
pub(super) struct Merger<T, I> {
    keys: [i32; MAX_KEYS + CHUNK],
    products: [T; MAX_KEYS + CHUNK],
    runs: [Vec<(I, T)>; 2],
    ends: Vec<usize>,
}

/// Whether a row of this many products, in a result this wide, is merged by rank.
#[inline(always)]
pub(super) fn is_small(products: usize, width: usize) -> bool {
    products <= MAX_KEYS && (width as u64) < 1 << (31 - PLACE_BITS)
}

impl<T: Scalar, I: SparseIndex> Merger<T, I> {
    pub(super) fn new() -> Self {
        Self {
            keys: [0; _],
            products: [T::ZERO; _],
            runs: [Vec::new(), Vec::new()],
            ends: Vec::new(),
        }
    }

    #[inline(always)]
    pub(super) fn count(&mut self, row: Row<'_, T, I>, products: usize) -> Result<usize> {
        if row.cols.len() <= 1 {
            return Ok(products);
        }
        if !is_small(products, row.b.shape().1) {
            return Ok(self
                .merge_runs(row, products)?
                .chunk_by(|left, right| left.0 == right.0)
                .count());
        }
        self.expand::<false>(row);
        Ok(rank::distinct(&self.keys, products))
    }

    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        row: Row<'_, T, I>,
        products: usize,
        out: Output<'_, T, I>,
    ) -> Result<()> {
        if let ([col], &[factor]) = (row.cols, row.values) {
            for ((col, value), entry) in out
                .cols
                .iter_mut()
                .zip(out.values)
                .zip(row.b.pairs(col.index()))
            {
                (*col, *value) = (entry.0, T::ZERO.plus(factor.times(entry.1)));
            }
        } else if is_small(products, row.b.shape().1) {
            self.expand::<true>(row);
            let mut sorted = [0; MAX_KEYS];
            rank::sort(&self.keys, products, &mut sorted);
            let entry = |&key: &i32| {
                (
                    I::truncate(key as usize >> PLACE_BITS),
                    self.products[key as usize % MAX_KEYS],
                )
            };
            sum_repeats(sorted[..products].iter().map(entry), out);
        } else {
            sum_repeats(self.merge_runs(row, products)?.iter().copied(), out);
        }
        Ok(())
    }

    /// Lists the columns of a small row's products; with `VALUES`, their keys and the products.
    #[inline(always)]
    fn expand<const VALUES: bool>(&mut self, row: Row<'_, T, I>) {
        let (cols, values) = (row.b.indices(), row.b.values());
        let key = |col: I, place: usize| {
            if VALUES {
                (col.index() << PLACE_BITS | place) as i32
            } else {
                col.index() as i32
            }
        };
        let mut len = 0;
        for (inner, &factor) in row.cols.iter().zip(row.values) {
            let span = row.b.span(inner.index()..inner.index() + 1);
            let (mut from, mut to) = (span.start, len);
            len += span.len();
            if span.end + CHUNK > cols.len() {
                for (from, to) in span.zip(to..) {
                    (self.keys[to], self.products[to]) =
                        (key(cols[from], to), factor.times(values[from]));
                }
                continue;
            }
            loop {
                let (cols, values) = (&cols[from..from + CHUNK], &values[from..from + CHUNK]);
                let keys: [i32; CHUNK] = core::array::from_fn(|lane| key(cols[lane], to + lane));
                self.keys[to..to + CHUNK].copy_from_slice(&keys);
                if VALUES {
                    let products: [T; CHUNK] =
                        core::array::from_fn(|lane| factor.times(values[lane]));
                    self.products[to..to + CHUNK].copy_from_slice(&products);
                }
                (from, to) = (from + CHUNK, to + CHUNK);
                if to >= len {
                    break;
                }
            }
        }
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

#[inline(always)]
fn sum_repeats<T: Scalar, I: SparseIndex>(
    sorted: impl Iterator<Item = (I, T)>,
    out: Output<'_, T, I>,
) {
    let (mut position, mut previous) = (usize::MAX, usize::MAX);
    for (col, product) in sorted {
        position = position.wrapping_add(usize::from(col.index() != previous));
        previous = col.index();
        out.cols[position] = col;
        out.values[position] = out.values[position].plus(product);
    }
}
