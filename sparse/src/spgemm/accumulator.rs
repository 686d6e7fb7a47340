//! Rows summed in a dense array as wide as the result.
//!
//! The pattern is kept apart, as a bitmap: it is small enough for the first-level cache, takes a
//! word of columns at a time, and reads back in order, so that rows need no sorting.

use alloc::vec::Vec;

use tilewise_core::Scalar;

use super::rank::{self, MAX_KEYS};
use super::{Output, Row};
use crate::memory::{with_capacity, zeroed};
use crate::{CsrView, Result, SparseIndex};

const WORD: usize = u64::BITS as usize;
/// Set bits are read this many at a time, past the last, which spares most branches on their number.
const BURST: usize = 4;

/// B's pattern, with each row as the words of a bitmap that are not zero.
#[derive(Clone, Debug)]
pub(super) struct Masks<I> {
    offsets: Vec<I>,
    words: Vec<I>,
    bits: Vec<u64>,
}

/// The number of words that sorted columns fall in.
pub(super) fn word_count<I: SparseIndex>(cols: &[I]) -> usize {
    let changes = cols
        .iter()
        .zip(cols.iter().skip(1))
        .filter(|(left, right)| left.index() / WORD != right.index() / WORD);
    changes.count() + usize::from(!cols.is_empty())
}

impl<I: SparseIndex> Masks<I> {
    pub(super) fn new<T: Scalar>(b: CsrView<'_, T, I>) -> Result<Self> {
        // Words break where the whole array's do, and perhaps at each row's start as well.
        let capacity = (word_count(b.indices()) + b.shape().0).min(b.indices().len());
        let (mut words, mut bits) = (zeroed(capacity)?, zeroed(capacity)?);
        let (mut offsets, mut len) = (with_capacity(b.shape().0 + 1)?, 0);
        offsets.push(I::truncate(0));
        for (cols, _) in b.lanes(0..b.shape().0) {
            let (mut word, mut mask) = (usize::MAX, 0);
            for col in cols {
                let is_new = core::mem::replace(&mut word, col.index() / WORD) != word;
                len += usize::from(is_new);
                mask =
                    core::hint::select_unpredictable(is_new, 0, mask) | 1 << (col.index() % WORD);
                (words[len - 1], bits[len - 1]) = (I::truncate(word), mask);
            }
            offsets.push(I::truncate(len));
        }
        Ok(Self {
            offsets,
            words,
            bits,
        })
    }
}

/// One thread's arrays. `sums`, `bitmap` and `summary` are all zero between rows.
#[derive(Clone, Debug, Default)]
pub(super) struct Accumulator<T, I> {
    sums: Vec<T>,
    bitmap: Vec<u64>,
    /// A bit for each word of `bitmap`.
    summary: Vec<u64>,
    /// The words of `bitmap` that are not zero.
    words: Vec<I>,
    /// Columns on their way out.
    cols: Vec<I>,
}

/// Writes the positions of the set bits of the `word`-th word to `list[len..]`, with up to
/// [`BURST`] of rubbish after them, and returns the new length.
#[inline(always)]
fn read_bits<I: SparseIndex>(word: usize, mut bits: u64, list: &mut [I], mut len: usize) -> usize {
    let end = len + bits.count_ones() as usize;
    loop {
        for slot in &mut list[len..len + BURST] {
            *slot = I::truncate(word * WORD + bits.trailing_zeros() as usize);
            bits &= bits.wrapping_sub(1);
        }
        len += BURST;
        if bits == 0 {
            return end;
        }
    }
}

impl<T: Scalar, I: SparseIndex> Accumulator<T, I> {
    pub(super) fn new(width: usize) -> Result<Self> {
        let words = width.div_ceil(WORD);
        Ok(Self {
            sums: zeroed(width)?,
            bitmap: zeroed(words)?,
            summary: zeroed(words.div_ceil(WORD))?,
            words: zeroed(words + BURST)?,
            cols: Vec::new(),
        })
    }

    /// Sets the row's bits, lists the words that they fall in, and returns how many those are.
    #[inline(always)]
    fn mark(
        &mut self,
        row: Row<'_, T, I>,
        masks: Option<&Masks<I>>,
        products: usize,
    ) -> (usize, bool) {
        let (bitmap, words) = (&mut self.bitmap[..], &mut self.words[..]);
        let mut len = 0;
        if products >= 2 * bitmap.len() {
            for_each_mask(
                row,
                masks,
                #[inline(always)]
                |word, bits| bitmap[word] |= bits,
            );
            for (word, &bits) in bitmap.iter().enumerate() {
                words[len] = I::truncate(word);
                len += usize::from(bits != 0);
            }
            return (len, true);
        }
        for_each_mask(
            row,
            masks,
            #[inline(always)]
            |word, bits| {
                let old = bitmap[word];
                bitmap[word] = old | bits;
                words[len] = I::truncate(word);
                len += usize::from(old == 0);
            },
        );
        (len, false)
    }

    #[inline(always)]
    pub(super) fn count(
        &mut self,
        row: Row<'_, T, I>,
        masks: Option<&Masks<I>>,
        products: usize,
    ) -> usize {
        let (len, _) = self.mark(row, masks, products);
        let bitmap = &mut self.bitmap[..];
        let mut count = 0;
        for word in &self.words[..len] {
            count += core::mem::take(&mut bitmap[word.index()]).count_ones() as usize;
        }
        count
    }

    #[inline(always)]
    fn sort_words(&mut self, len: usize) {
        let (words, summary) = (&mut self.words[..], &mut self.summary[..]);
        if len <= MAX_KEYS && i32::try_from(self.bitmap.len()).is_ok() {
            let (mut keys, mut sorted) = ([0; MAX_KEYS], [0; MAX_KEYS]);
            keys.iter_mut()
                .zip(&*words)
                .for_each(|(key, word)| *key = word.index() as i32);
            rank::sort(&keys, len, &mut sorted);
            words
                .iter_mut()
                .zip(sorted)
                .for_each(|(word, key)| *word = I::truncate(key as usize));
        } else if summary.len() > 8 * len {
            words[..len].sort_unstable();
        } else {
            for word in &words[..len] {
                summary[word.index() / WORD] |= 1 << (word.index() % WORD);
            }
            let mut len = 0;
            for (group, bits) in summary.iter_mut().enumerate() {
                len = read_bits(group, core::mem::take(bits), words, len);
            }
        }
    }

    /// Writes the row's columns.
    #[inline(always)]
    pub(super) fn pattern(
        &mut self,
        row: Row<'_, T, I>,
        masks: Option<&Masks<I>>,
        products: usize,
        cols: &mut [I],
    ) -> Result<()> {
        if self.cols.len() < cols.len() + BURST {
            self.cols = zeroed((cols.len() + BURST).next_power_of_two())?;
        }
        let (words, is_sorted) = self.mark(row, masks, products);
        if !is_sorted {
            self.sort_words(words);
        }
        let (bitmap, list, mut len) = (&mut self.bitmap[..], &mut self.cols[..], 0);
        for word in &self.words[..words] {
            len = read_bits(
                word.index(),
                core::mem::take(&mut bitmap[word.index()]),
                list,
                len,
            );
        }
        cols.copy_from_slice(&list[..len]);
        Ok(())
    }

    /// Writes the values of a row whose columns are in place.
    #[inline(always)]
    pub(super) fn values(&mut self, row: Row<'_, T, I>, out: Output<'_, T, I>) {
        let sums = &mut self.sums[..];
        for (factor, cols, values) in row.terms() {
            for (col, &value) in cols.iter().zip(values) {
                let sum = &mut sums[col.index()];
                *sum = sum.plus(factor.times(value));
            }
        }
        for (col, value) in out.cols.iter().zip(out.values) {
            *value = core::mem::take(&mut sums[col.index()]);
        }
    }
}

/// Calls `visit` with a word and some of its bits until it has seen all the row's columns.
#[inline(always)]
fn for_each_mask<T: Scalar, I: SparseIndex>(
    row: Row<'_, T, I>,
    masks: Option<&Masks<I>>,
    mut visit: impl FnMut(usize, u64),
) {
    let Some(masks) = masks else {
        for (_, cols, _) in row.terms() {
            for col in cols {
                visit(col.index() / WORD, 1 << (col.index() % WORD));
            }
        }
        return;
    };
    for inner in row.cols {
        let span = masks.offsets[inner.index()].index()..masks.offsets[inner.index() + 1].index();
        for (word, &bits) in masks.words[span.clone()].iter().zip(&masks.bits[span]) {
            visit(word.index(), bits);
        }
    }
}
