//! The symbolic pass, and the choices for each row that it shares with the numeric one.

use core::ops::Range;

use tilewise_core::simd::Isa;

use super::accumulator::Stamps;
use super::bitmap::{Bitmap, Masks, Source};
use super::expansion::{CAPACITY, Expansion, MAX_ENTRIES};
use super::hash::Table;
use super::merge::{self, are_few};
use super::rank::Ranker;
use super::{Patterns, Row, SpgemmKernel, diagonal};
use crate::lanes::vectorized_on;
use crate::structure::is_shifted;
use crate::{Result, SparseIndex};

/// The ways to compute a row on its own.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Merge,
    Hash,
    Accumulator,
}

/// What all threads read, apart from values.
pub(super) struct Strategy<'a, I> {
    pub patterns: Patterns<'a, I>,
    pub kernel: SpgemmKernel,
    pub has_accumulator: bool,
    pub masks: Option<Masks<I>>,
    /// For each row of B, whether it has the columns of the row above (`block` kernel), or those
    /// columns moved one to the right (`diagonal` kernel).
    pub follows: &'a [bool],
    /// A row of A with more entries than this is summed in blocks.
    pub longest_row: usize,
    pub memory_limit: u64,
    pub isa: Isa,
}

impl<I: SparseIndex> Strategy<'_, I> {
    /// The method for a row of A that has `entries` entries. `few` says that the row has so few
    /// products that merging them is fastest.
    #[inline(always)]
    pub(super) fn method(&self, entries: usize, few: bool) -> Method {
        match self.kernel {
            SpgemmKernel::Merge => Method::Merge,
            SpgemmKernel::Hash => Method::Hash,
            SpgemmKernel::Accumulator => Method::Accumulator,
            _ if few || entries == 1 => Method::Merge,
            _ if self.has_accumulator => Method::Accumulator,
            _ if entries <= 4 => Method::Merge,
            _ => Method::Hash,
        }
    }

    /// Whether the kernel takes runs of rows together.
    #[inline(always)]
    fn has_runs(&self) -> bool {
        matches!(self.kernel, SpgemmKernel::Block | SpgemmKernel::Diagonal)
    }

    /// The end of the run that starts `rows`: a row, and those whose patterns follow from it.
    #[inline(always)]
    pub(super) fn end_of_run(&self, rows: Range<usize>) -> usize {
        if self.has_runs() {
            self.search_run(rows)
        } else {
            rows.start + 1
        }
    }

    #[inline(never)]
    fn search_run(&self, rows: Range<usize>) -> usize {
        let a = self.patterns.a();
        if a.lane(rows.start).len() > self.longest_row {
            return rows.start + 1;
        }
        let follows = |row| match self.kernel {
            SpgemmKernel::Block => is_shifted(a, row, 0),
            _ => diagonal::runs_on(a, row, |inner| self.follows[inner]),
        };
        vectorized_on(
            self.isa,
            #[inline(always)]
            || {
                let mut next = rows.start + 1;
                while next < rows.end && follows(next) {
                    next += 1;
                }
                next
            },
        )
    }

    #[inline(always)]
    pub(super) fn source<'a>(&'a self, row: Row<'a, I>) -> Source<'a, I> {
        self.masks
            .as_ref()
            .map_or(Source::Rows(row), |masks| Source::Masks(row.cols(), masks))
    }

    /// The number of products that A's entries at `span` make, and, if they are few enough to be
    /// batched, where they start in the batch. If the batch lacks them, `refill` starts a new one
    /// from entries that stop before `end`.
    #[inline(always)]
    pub(super) fn expand(
        &self,
        expansion: &mut Expansion<I>,
        (span, end): (Range<usize>, usize),
        refill: impl FnOnce(&mut Expansion<I>, Range<usize>),
    ) -> (usize, Option<usize>) {
        // Rows of more products than this are taken straight from B.
        let most = if self.masks.is_some() { 128 } else { CAPACITY };
        if expansion.get(span.clone()).is_none() {
            let products = self.patterns.entries(span.clone()).products();
            if products > most || span.len() > MAX_ENTRIES {
                return (products, None);
            }
            // The kernels that take runs of rows would skip most of a longer batch.
            refill(
                expansion,
                span.start..if self.has_runs() { span.end } else { end },
            );
        }
        let Some(products) = expansion.get(span) else {
            unreachable!("the batch starts with this row, which fits")
        };
        (
            products.len(),
            (products.len() <= most).then_some(products.start),
        )
    }
}

/// One thread's scratch for finding columns.
#[derive(Clone, Debug)]
pub(super) struct Finder<I> {
    pub expansion: Expansion<I>,
    pub ranker: Ranker,
    pub table: Table<I>,
    pub stamps: Stamps,
    pub bitmap: Bitmap<I>,
}

impl<I: SparseIndex> Finder<I> {
    /// `width` is the dense accumulator's, and zero if there is none.
    pub(super) fn new(width: usize, isa: Isa) -> Result<Self> {
        Ok(Self {
            expansion: Expansion::new()?,
            ranker: Ranker::new(isa),
            table: Table::default(),
            stamps: Stamps::new(width)?,
            bitmap: Bitmap::new(width, isa)?,
        })
    }

    /// Writes the length of each of `rows` of the result.
    pub(super) fn count(
        &mut self,
        strategy: &Strategy<'_, I>,
        rows: Range<usize>,
        lengths: &mut [I],
    ) -> Result<()> {
        let patterns = &strategy.patterns;
        let (end, mut run, mut count) = (patterns.a().span(rows.clone()).end, 0..rows.start, 0);
        self.expansion.clear();
        for (row, length) in rows.clone().zip(lengths) {
            if row == run.end {
                run = row..strategy.end_of_run(row..rows.end);
                count = self.count_row(strategy, patterns.span(row), end)?;
            }
            *length = I::truncate(count);
        }
        Ok(())
    }

    /// The length of the row of the result that A's entries at `span` make.
    #[inline(always)]
    fn count_row(
        &mut self,
        strategy: &Strategy<'_, I>,
        span: Range<usize>,
        end: usize,
    ) -> Result<usize> {
        if span.is_empty() {
            return Ok(0);
        }
        let (products, start) = strategy.expand(
            &mut self.expansion,
            (span.clone(), end),
            |expansion, entries| {
                expansion.refill_columns(&strategy.patterns, entries, strategy.isa);
            },
        );
        let expanded = start.map(|start| self.expansion.cols(start));
        let few = expanded.filter(|_| are_few(products, strategy.patterns.width()));
        let row = strategy.patterns.entries(span.clone());
        // If there is an accumulator, its stamps count even the shortest rows faster than ranking.
        Ok(
            match (strategy.method(span.len(), few.is_some()), expanded, few) {
                (Method::Hash, ..) => self.table.count(row, products)?,
                (_, Some(cols), _) if strategy.has_accumulator => {
                    self.stamps.count(&cols[..products])
                }
                (Method::Merge, _, Some(cols)) => {
                    merge::count_few(&mut self.ranker, cols, products)
                }
                (Method::Merge, ..) if span.len() == 1 => products,
                (Method::Merge, ..) => self.table.count(row, products)?,
                (Method::Accumulator, ..) => self.bitmap.count(strategy.source(row), products),
            },
        )
    }

    /// Writes the columns of a row, in order. `cols` has room for exactly those.
    pub(super) fn list(
        &mut self,
        strategy: &Strategy<'_, I>,
        row: Row<'_, I>,
        cols: &mut [I],
    ) -> Result<()> {
        if strategy.has_accumulator {
            self.bitmap.list(strategy.source(row), row.products(), cols)
        } else {
            self.table.list(row, cols)
        }
    }
}
