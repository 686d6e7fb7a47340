//! The numeric pass over a band of rows, each of which goes to the kernel that suits it.

use alloc::vec::Vec;
use core::ops::Range;

use tilewise_core::{AlignedVec, Scalar};

use super::accumulator::{Accumulator, is_short};
use super::bitmap::Source;
use super::count::{Finder, Method, Strategy};
use super::diagonal::Stretch;
use super::expansion::{CAPACITY, CHUNK};
use super::merge::{self, Merger, are_few};
use super::{Columns, Operands, Output, SpgemmKernel, block, long_row};
use crate::lanes::vectorized_on;
use crate::long_sum::needs_blocks;
use crate::memory::zeroed;
use crate::{Result, SparseIndex};

/// The widest accumulator that stays in the nearest caches.
const CACHED_WIDTH: usize = 1 << 14;
/// The `diagonal` kernel starts a new stretch after this many rows, so that a stretch's rows stay
/// in the cache.
const LONGEST_STRETCH: usize = 512;

/// What all threads read.
pub(super) struct Fill<'a, T, I> {
    pub strategy: &'a Strategy<'a, I>,
    pub operands: Operands<'a, T, I>,
    /// The result's offsets.
    pub offsets: &'a [I],
    /// The whole product and the stride of its rows, for `dense`.
    pub dense: Option<(&'a [T], usize)>,
}

/// One thread's scratch.
#[derive(Clone, Debug)]
pub(super) struct Worker<T: Scalar, I> {
    pub finder: Finder<I>,
    /// The values of the expansion's batch.
    products: Vec<T>,
    merger: Merger<T, I>,
    /// A sum for each slot of the hash table, all zero between rows.
    hashed: Vec<T>,
    accumulator: Accumulator<T>,
    block_sums: AlignedVec<T>,
    stretch: Stretch,
}

impl<T: Scalar, I: SparseIndex> Worker<T, I> {
    pub(super) fn new(strategy: &Strategy<'_, I>) -> Result<Self> {
        let width = if strategy.has_accumulator {
            strategy.patterns.width()
        } else {
            0
        };
        Ok(Self {
            finder: Finder::new(width, strategy.isa)?,
            products: zeroed(CAPACITY + CHUNK)?,
            merger: Merger::default(),
            hashed: Vec::new(),
            accumulator: Accumulator::new(width)?,
            block_sums: match strategy.kernel {
                SpgemmKernel::Block => AlignedVec::zeroed(width.saturating_mul(block::HEIGHT))?,
                _ => AlignedVec::default(),
            },
            stretch: Stretch::default(),
        })
    }

    /// Writes the values of `rows`, and their columns if those are wanted.
    pub(super) fn fill(
        &mut self,
        fill: &Fill<'_, T, I>,
        rows: Range<usize>,
        mut band: Output<'_, T, I>,
    ) -> Result<()> {
        let (strategy, operands, offsets) = (fill.strategy, &fill.operands, fill.offsets);
        let (origin, end) = (
            offsets[rows.start].index(),
            strategy.patterns.a().span(rows.clone()).end,
        );
        let has_blocks = strategy.kernel == SpgemmKernel::Block;
        let longest = if has_blocks {
            block::HEIGHT
        } else {
            LONGEST_STRETCH
        };
        self.finder.expansion.clear();
        let mut run = 0..rows.start;
        while run.end < rows.end {
            let first = run.end;
            run = first..strategy.end_of_run(first..rows.end.min(first + longest));
            let span = offsets[first].index() - origin..offsets[run.end].index() - origin;
            if span.is_empty() {
                continue;
            }
            let (len, entries) = (
                offsets[first + 1].index() - offsets[first].index(),
                strategy.patterns.span(first),
            );
            let (mut cols, values) = (band.cols.part(span.clone()), &mut band.values[span]);

            let is_long = const { needs_blocks::<T>() } && entries.len() > strategy.longest_row;
            if is_long || fill.dense.is_some() || (has_blocks && run.len() > 1) {
                self.list_and_fill(fill, run.clone(), Output { cols, values })?;
                continue;
            }
            let top = Output {
                cols: cols.part(0..len),
                values: &mut values[..len],
            };
            self.fill_row(fill, (entries, end), top)?;
            if run.len() > 1 {
                self.stretch
                    .fill(operands, run.clone(), Output { cols, values }, strategy.isa)?;
            }
        }
        Ok(())
    }

    /// Writes a run of rows with the same columns, for the kernels that need the columns before
    /// they can compute the values.
    #[inline(never)]
    fn list_and_fill(
        &mut self,
        fill: &Fill<'_, T, I>,
        run: Range<usize>,
        mut out: Output<'_, T, I>,
    ) -> Result<()> {
        let (strategy, len) = (fill.strategy, out.values.len() / run.len());
        if let Some(cols) = out.cols.wanted() {
            self.finder
                .list(strategy, strategy.patterns.row(run.start), &mut cols[..len])?;
            for row in 1..run.len() {
                cols.copy_within(..len, row * len);
            }
        }
        let (cols, values) = (&out.cols.get()[..len], out.values);
        if let Some((product, stride)) = fill.dense {
            let sums = &product[run.start * stride..];
            for (col, value) in cols.iter().zip(values) {
                *value = sums[col.index()];
            }
        } else if const { needs_blocks::<T>() } && run.len() == 1 {
            let span = strategy.patterns.span(run.start);
            long_row::sum(&fill.operands, span, &mut self.accumulator, (cols, values))?;
        } else {
            let sums = &mut self.block_sums;
            vectorized_on(
                strategy.isa,
                #[inline(always)]
                || {
                    block::fill(
                        *fill.operands.views(),
                        run,
                        strategy.follows,
                        sums,
                        (cols, values),
                    );
                },
            );
        }
        Ok(())
    }

    /// Writes the row that A's entries at `span` make. A new batch stops before the entry `end`.
    #[inline(always)]
    fn fill_row(
        &mut self,
        fill: &Fill<'_, T, I>,
        (span, end): (Range<usize>, usize),
        mut out: Output<'_, T, I>,
    ) -> Result<()> {
        let (strategy, operands) = (fill.strategy, &fill.operands);
        let Finder {
            expansion,
            ranker,
            table,
            stamps,
            bitmap,
        } = &mut self.finder;
        let (accumulator, width, len) = (
            &mut self.accumulator,
            strategy.patterns.width(),
            out.values.len(),
        );
        let (products, start) =
            strategy.expand(expansion, (span.clone(), end), |expansion, entries| {
                expansion.refill(operands, entries, &mut self.products, strategy.isa);
            });
        let expanded = start.map(|start| (expansion.cols(start), &self.products[start..]));
        // If products share a column, merging is faster only than an accumulator that does not fit
        // the cache.
        let is_known = matches!(out.cols, Columns::Known(_));
        let accumulates =
            strategy.has_accumulator && (is_known || (len < products && width <= CACHED_WIDTH));
        let few = expanded.filter(|_| are_few(products, width) && !accumulates);
        let terms = || operands.terms(span.clone());
        match (strategy.method(span.len(), few.is_some()), expanded, few) {
            (Method::Hash, ..) => table.fill(terms(), &mut self.hashed, out)?,
            (Method::Merge, _, Some(few)) => merge::fill_few(ranker, few, products, out),
            (Method::Merge, ..) => {
                self.merger
                    .fill(terms(), products, out, strategy.memory_limit)?;
            }
            (Method::Accumulator, Some((cols, values)), _) => {
                let cols = &cols[..products];
                match out.cols.wanted() {
                    Some(wanted) if is_short(len, width) => {
                        accumulator.sum_short((stamps, ranker), cols, values);
                        accumulator.take_short(ranker, wanted, out.values);
                        return Ok(());
                    }
                    Some(wanted) => bitmap.list(Source::List(cols), products, wanted)?,
                    None => {}
                }
                accumulator.add_products(cols, values);
                accumulator.take(out.cols.get(), out.values);
            }
            (Method::Accumulator, None, _) => {
                if let Some(wanted) = out.cols.wanted() {
                    bitmap.list(strategy.source(terms().row()), products, wanted)?;
                }
                accumulator.add_terms(terms());
                accumulator.take(out.cols.get(), out.values);
            }
        }
        Ok(())
    }
}
