//! Short rows of a product, computed a batch at a time.
//!
//! A row at a time, most of the time goes on mispredicted loops, and on loads that wait for a store
//! whose address comes from an earlier load. So each step here runs over the whole batch:
//!
//! 1. The products are laid end to end.
//! 2. Each is given the place of its sum, which is new unless its row has had that column.
//! 3. They are added at those places.
//! 4. The sums of each row are ranked by column.
//! 5. The sums are moved to the result by rank.

use alloc::vec::Vec;
use core::hint::select_unpredictable;
use core::ops::Range;

use tilewise_core::Scalar;
use tilewise_core::simd::{Isa, Kernel, MAX_LANES, Simd};

use super::Operands;
use super::expansion::{CAPACITY, CHUNK, Expansion, MAX_ENTRIES};
use super::rank::rank;
use crate::memory::zeroed;
use crate::sorter::sort;
use crate::{Result, SparseIndex};

/// The widest result. It leaves a key room for 64 rows.
pub(super) const MAX_WIDTH: usize = 1 << 24;
const MAX_ROWS: usize = 512;
/// A longer row is sorted, since the work of ranking grows as the square.
const MOST_RANKED: usize = 256;

/// One thread's batch.
pub(super) struct Batch<T, I> {
    expansion: Expansion<I>,
    products: Vec<T>,
    /// All zero between batches.
    sums: Vec<T>,
    places: Places,
}

/// The part of a batch that the patterns decide. A key is a row of the batch, followed by a column.
struct Places {
    isa: Isa,
    column_bits: u32,
    /// The number of the latest sum in each column of the result. Numbers run on from batch to
    /// batch, so that this needs no clearing.
    latest: Vec<u32>,
    first_number: u32,
    /// How many rows and products the batch has.
    rows: usize,
    count: usize,
    /// Each product's key, and the place of its sum.
    products: Vec<[i32; 2]>,
    /// Each sum's key and rank, with room for a vector's overhang.
    keys: Vec<i32>,
    ranks: Vec<i32>,
    /// Where the sums of each row start, and last where they all end.
    starts: Vec<u16>,
}

impl<T: Scalar, I: SparseIndex> Batch<T, I> {
    pub(super) fn new(width: usize, isa: Isa) -> Result<Self> {
        Ok(Self {
            expansion: Expansion::new()?,
            products: zeroed(CAPACITY + CHUNK)?,
            sums: zeroed(CAPACITY)?,
            places: Places {
                isa,
                column_bits: usize::BITS - width.leading_zeros(),
                latest: zeroed(width)?,
                first_number: 1,
                rows: 0,
                count: 0,
                products: zeroed(CAPACITY)?,
                keys: zeroed(CAPACITY + 2 * MAX_LANES)?,
                ranks: zeroed(CAPACITY + 2 * MAX_LANES)?,
                starts: zeroed(MAX_ROWS + 1)?,
            },
        })
    }

    /// Starts a batch with as many of `rows` as fit, which may be none. Returns where the entries of
    /// each start, and last where they all end. Only a batch `with_values` can be finished.
    #[inline(never)]
    pub(super) fn start(
        &mut self,
        operands: &Operands<'_, T, I>,
        rows: Range<usize>,
        with_values: bool,
    ) -> &[u16] {
        let (places, patterns) = (&mut self.places, operands.patterns());
        let (a, most) = (
            patterns.a(),
            rows.len().min(MAX_ROWS).min(1 << (31 - places.column_bits)),
        );
        let offsets = &a.offsets()[rows.start..=rows.start + most];
        let entries =
            offsets[0].index()..offsets[most].index().min(offsets[0].index() + MAX_ENTRIES);
        match with_values {
            true => self
                .expansion
                .refill(operands, entries, &mut self.products, places.isa),
            false => self.expansion.refill_columns(patterns, entries, places.isa),
        }
        places.find(&self.expansion, offsets);
        &places.starts[..=places.rows]
    }

    /// Writes the batch's entries, in order.
    #[inline(never)]
    pub(super) fn finish(&mut self, (cols, values): (&mut [I], &mut [T])) {
        let places = &mut self.places;
        let (sums, keys) = (&mut self.sums[..CAPACITY], &mut places.keys[..CAPACITY]);
        for (&[key, place], &product) in places.products[..places.count].iter().zip(&self.products)
        {
            let place = place as usize % CAPACITY;
            (keys[place], sums[place]) = (key, sums[place].plus(product));
        }
        places.rank();
        let (values, mask) = (&mut values[..cols.len()], (1 << places.column_bits) - 1);
        for ((&key, &rank), sum) in places.keys[..cols.len()]
            .iter()
            .zip(&places.ranks)
            .zip(sums)
        {
            cols[rank as usize] = I::truncate(key as usize & mask);
            values[rank as usize] = core::mem::take(sum);
        }
    }
}

impl Places {
    /// Places the products of as many of the rows of A that `offsets` cuts as have been expanded.
    #[inline(never)]
    fn find<I: SparseIndex>(&mut self, expansion: &Expansion<I>, offsets: &[I]) {
        if self.first_number > u32::MAX - CAPACITY as u32 {
            self.latest.fill(0);
            self.first_number = 1;
        }
        let (first, latest) = (self.first_number, &mut self.latest[..]);
        let (cols, products) = (
            &expansion.cols(0)[..CAPACITY],
            &mut self.products[..CAPACITY],
        );
        let (entries, first_entry) = (expansion.starts(), offsets[0].index());
        let ends = offsets[1..]
            .iter()
            .map_while(|end| entries.get(end.index() - first_entry));
        let (mut next, mut done, mut rows) = (first, 0, 0);
        for (&end, sums_end) in ends.zip(&mut self.starts[1..]) {
            let (row_key, row_start) = ((rows as i32) << self.column_bits, next);
            while done < usize::from(end).min(CAPACITY) {
                let col = cols[done].index();
                let is_new = latest[col] < row_start;
                let number = select_unpredictable(is_new, next, latest[col]);
                latest[col] = number;
                products[done] = [row_key | col as i32, (number - first) as i32];
                (next, done) = (next + u32::from(is_new), done + 1);
            }
            (*sums_end, rows) = ((next - first) as u16, rows + 1);
        }
        (self.first_number, self.count, self.rows) = (next, done, rows);
    }

    /// Ranks the sums. The keys after a row's own are larger, and so do not count.
    #[inline(never)]
    fn rank(&mut self) {
        let end = usize::from(self.starts[self.rows]);
        self.keys[end..end + CHUNK].fill(i32::MAX);
        self.isa.run_narrow(RankRows(self));
    }

    #[cold]
    fn rank_by_sorting(&mut self, span: Range<usize>) {
        let pairs = &mut self.products[..span.len()];
        for (pair, place) in pairs.iter_mut().zip(span.clone()) {
            *pair = [self.keys[place], place as i32];
        }
        sort(pairs);
        for (rank, &[_, place]) in span.zip(&*pairs) {
            self.ranks[place as usize] = rank as i32;
        }
    }
}

struct RankRows<'a>(&'a mut Places);

impl Kernel for RankRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(places) = self;
        for row in 0..places.rows {
            let [start, end] = [row, row + 1].map(|row| usize::from(places.starts[row]));
            if end - start > MOST_RANKED {
                places.rank_by_sorting(start..end);
                continue;
            }
            let (keys, ranks) = (&places.keys[start..], &mut places.ranks[start..]);
            rank(simd, (keys, end - start), ranks, start as i32);
        }
    }
}
