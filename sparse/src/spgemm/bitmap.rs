//! A row's pattern as a bitmap. It is small enough for the first-level cache, takes a word of
//! columns at a time, and reads back in order, so that long rows need no sorting.

use alloc::vec::Vec;

use tilewise_core::simd::Isa;

use super::Row;
use crate::lanes::vectorized_on;
use crate::memory::{with_capacity, zeroed};
use crate::sorter::sort;
use crate::{PatternView, Result, SparseIndex};

const WORD: usize = u64::BITS as usize;
/// Set bits are read in bursts of up to this many. A burst may run past the last set bit, which
/// avoids most branches on the number of bits.
const MAX_BURST: usize = 8;

/// B's pattern, with each row as the words of a bitmap that are not zero.
#[derive(Clone, Debug)]
pub(super) struct Masks<I> {
    offsets: Vec<I>,
    words: Vec<I>,
    bits: Vec<u64>,
}

/// The number of runs of columns that share a word.
pub(super) fn word_count<I: SparseIndex>(cols: &[I]) -> usize {
    let Some(rest) = cols.get(1..) else { return 0 };
    1 + cols
        .iter()
        .zip(rest)
        .map(|(left, right)| usize::from(left.index() ^ right.index() >= WORD))
        .sum::<usize>()
}

impl<I: SparseIndex> Masks<I> {
    pub(super) fn new(b: PatternView<'_, I>) -> Result<Self> {
        // A new word starts wherever it would in the whole index array, and may also start at the
        // beginning of each row.
        let capacity = (word_count(b.indices()) + b.shape().0).min(b.indices().len());
        let (mut words, mut bits) = (zeroed(capacity)?, zeroed(capacity)?);
        let (mut offsets, mut len) = (with_capacity(b.shape().0 + 1)?, 0);
        offsets.push(I::truncate(0));
        for row in 0..b.shape().0 {
            let (mut word, mut mask) = (usize::MAX, 0);
            for col in b.lane(row) {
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

/// Where a row's columns come from, repeats and all.
#[derive(Clone, Copy)]
pub(super) enum Source<'a, I> {
    List(&'a [I]),
    Rows(Row<'a, I>),
    /// The rows of B with these numbers.
    Masks(&'a [I], &'a Masks<I>),
}

impl<I: SparseIndex> Source<'_, I> {
    /// Calls `visit` with a word and some of its bits until it has seen all the columns.
    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, u64)) {
        match self {
            Self::List(cols) => {
                for col in cols {
                    visit(col.index() / WORD, 1 << (col.index() % WORD));
                }
            }
            Self::Rows(row) => {
                for cols in row.runs() {
                    for col in cols {
                        visit(col.index() / WORD, 1 << (col.index() % WORD));
                    }
                }
            }
            Self::Masks(rows, masks) => {
                let (offsets, words, bits) = (
                    &masks.offsets[..],
                    &masks.words[..],
                    &masks.bits[..masks.words.len()],
                );
                for row in rows {
                    let span = offsets[row.index()].index()..offsets[row.index() + 1].index();
                    for (word, &bits) in words[span.clone()].iter().zip(&bits[span]) {
                        visit(word.index(), bits);
                    }
                }
            }
        }
    }
}

/// One thread's bitmap. `bits` and `summary` are all zero between rows.
#[derive(Clone, Debug)]
pub(super) struct Bitmap<I> {
    /// The instruction set for the loops that count and find bits, which are slow in portable code.
    isa: Isa,
    width: usize,
    bits: Vec<u64>,
    /// A bit for each word of `bits`.
    summary: Vec<u64>,
    /// The words of `bits` that are not zero.
    words: Vec<I>,
    /// A buffer for columns, before they are copied to the result.
    cols: Vec<I>,
}

/// Lists the set bits of `words` of `bitmap`, clears them, and returns how many they were. Up to
/// `BURST` slots after them are overwritten.
#[inline(always)]
fn drain<I: SparseIndex, const BURST: usize>(
    bitmap: &mut [u64],
    words: impl Iterator<Item = usize>,
    list: &mut [I],
) -> usize {
    let mut len = 0;
    for word in words {
        let (mut bits, mut next) = (core::mem::take(&mut bitmap[word]), len);
        len += bits.count_ones() as usize;
        loop {
            for slot in &mut list[next..][..BURST] {
                *slot = I::truncate(word * WORD + bits.trailing_zeros() as usize);
                bits &= bits.wrapping_sub(1);
            }
            next += BURST;
            if bits == 0 {
                break;
            }
        }
    }
    len
}

impl<I: SparseIndex> Bitmap<I> {
    pub(super) fn new(width: usize, isa: Isa) -> Result<Self> {
        let words = width.div_ceil(WORD);
        Ok(Self {
            isa,
            width,
            bits: zeroed(words)?,
            summary: zeroed(words.div_ceil(WORD))?,
            words: zeroed(words + MAX_BURST)?,
            cols: Vec::new(),
        })
    }

    /// Whether a row of this many products repays a scan of the whole bitmap.
    #[inline(always)]
    fn is_heavy(&self, products: usize) -> bool {
        products >= self.bits.len()
    }

    #[inline(always)]
    fn mark_heavy(&mut self, source: Source<'_, I>) {
        /// After every this many rows of B, the loop checks whether all columns are set already.
        const ROWS_PER_LOOK: usize = 32;

        let bitmap = &mut self.bits[..];
        let Source::Masks(rows, masks) = source else {
            return source.for_each(
                #[inline(always)]
                |word, bits| bitmap[word] |= bits,
            );
        };
        for rows in rows.chunks(ROWS_PER_LOOK) {
            Source::Masks(rows, masks).for_each(
                #[inline(always)]
                |word, bits| bitmap[word] |= bits,
            );
            let (full, last) = bitmap.split_at(self.width / WORD);
            if full.iter().all(|&bits| bits == u64::MAX)
                && last
                    .iter()
                    .all(|bits| bits.count_ones() as usize == self.width % WORD)
            {
                break;
            }
        }
    }

    /// Sets the bits, lists the words that they fall in, and returns how many those are.
    #[inline(always)]
    fn mark_light(&mut self, source: Source<'_, I>) -> usize {
        let (bitmap, words, mut len) = (&mut self.bits[..], &mut self.words[..], 0);
        source.for_each(
            #[inline(always)]
            |word, bits| {
                let old = bitmap[word];
                bitmap[word] = old | bits;
                words[len] = I::truncate(word);
                len += usize::from(old == 0);
            },
        );
        len
    }

    /// The number of distinct columns.
    #[inline(never)]
    pub(super) fn count(&mut self, source: Source<'_, I>, products: usize) -> usize {
        vectorized_on(
            self.isa,
            #[inline(always)]
            || self.mark_and_count(source, products),
        )
    }

    #[inline(always)]
    fn mark_and_count(&mut self, source: Source<'_, I>, products: usize) -> usize {
        let mut count = 0;
        if self.is_heavy(products) {
            self.mark_heavy(source);
            for bits in &mut self.bits {
                count += core::mem::take(bits).count_ones() as usize;
            }
        } else {
            let (len, bitmap) = (self.mark_light(source), &mut self.bits[..]);
            for word in &self.words[..len] {
                count += core::mem::take(&mut bitmap[word.index()]).count_ones() as usize;
            }
        }
        count
    }

    /// Sets the bits, lists the words that they fall in, in order, and returns how many those are.
    #[inline(always)]
    fn mark_in_order(&mut self, source: Source<'_, I>, products: usize) -> usize {
        if self.is_heavy(products) {
            self.mark_heavy(source);
            let (words, mut len) = (&mut self.words[..], 0);
            for (word, &bits) in self.bits.iter().enumerate() {
                words[len] = I::truncate(word);
                len += usize::from(bits != 0);
            }
            return len;
        }
        let len = self.mark_light(source);
        let (words, summary) = (&mut self.words[..], &mut self.summary[..]);
        if summary.len() > 2 * len {
            sort(&mut words[..len]);
            return len;
        }
        for word in &words[..len] {
            summary[word.index() / WORD] |= 1 << (word.index() % WORD);
        }
        let groups = 0..summary.len();
        drain::<I, MAX_BURST>(summary, groups, words)
    }

    /// Writes the distinct columns, in order. `cols` has room for exactly those.
    #[inline(never)]
    pub(super) fn list(
        &mut self,
        source: Source<'_, I>,
        products: usize,
        cols: &mut [I],
    ) -> Result<()> {
        vectorized_on(
            self.isa,
            #[inline(always)]
            || self.mark_and_list(source, products, cols),
        )
    }

    #[inline(always)]
    fn mark_and_list(
        &mut self,
        source: Source<'_, I>,
        products: usize,
        cols: &mut [I],
    ) -> Result<()> {
        if cols.len() == self.width {
            cols.iter_mut()
                .enumerate()
                .for_each(|(col, slot)| *slot = I::truncate(col));
            return Ok(());
        }
        if self.cols.len() < cols.len() + MAX_BURST {
            self.cols = zeroed((cols.len() + MAX_BURST).next_power_of_two())?;
        }
        let count = self.mark_in_order(source, products);
        let words = self.words[..count].iter().map(|word| word.index());
        let len = if 2 * cols.len() <= 3 * count {
            drain::<I, 2>(&mut self.bits, words, &mut self.cols)
        } else if cols.len() <= 3 * count {
            drain::<I, 4>(&mut self.bits, words, &mut self.cols)
        } else {
            drain::<I, MAX_BURST>(&mut self.bits, words, &mut self.cols)
        };
        cols.copy_from_slice(&self.cols[..len]);
        Ok(())
    }
}
