//! One thread's passes over a band of rows, each of which goes to the kernel that suits it.

use core::iter::once;
use core::ops::Range;

use tilewise_core::simd::{Kernel, Simd};
use tilewise_core::{AlignedVec, Scalar};

use super::accumulator::{Accumulator, is_short};
use super::bitmap::{Bitmap, Masks, Source};
use super::diagonal::{self, Stretch};
use super::expansion::{CAPACITY, Expansion, MAX_ENTRIES, Products};
use super::hash::Table;
use super::merge::{Merger, are_few};
use super::{Operands, Output, Row, SpgemmKernel, block, outlined};
use crate::assemble::Band;
use crate::structure::is_shifted;
use crate::{Result, SparseIndex};

/// The widest accumulator that stays in the nearest caches.
const CACHED_WIDTH: usize = 1 << 14;

/// In such an accumulator, a row of up to this many entries is best summed straight from B.
const PLAIN_ENTRIES: usize = 32;

/// The ways to compute a row on its own.
#[derive(Clone, Copy)]
enum Method {
    Merge,
    Hash,
    Accumulator,
}

/// What all threads read.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a, T, I> {
    pub operands: Operands<'a, T, I>,
    pub kernel: SpgemmKernel,
    pub has_accumulator: bool,
    /// Whether rows are light enough to be taken straight from B into a dense accumulator.
    pub is_plain: bool,
    pub masks: Option<&'a Masks<I>>,
    /// Which rows of B repeat the one above (`block`), or run on from it (`diagonal`).
    pub follows: &'a [bool],
    /// The whole product and the stride of its rows, for `dense`.
    pub dense: Option<(&'a [T], usize)>,
}

impl<T: Scalar, I: SparseIndex> Shared<'_, T, I> {
    /// The method for a row of A that has `entries` entries, where `few` products are best merged.
    #[inline(always)]
    fn method(&self, entries: usize, few: bool) -> Method {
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

    /// Whether the pattern of the product's `row` follows from the one above.
    #[inline(always)]
    fn follows(&self, row: usize) -> bool {
        let [a, _] = self.operands.views();
        match self.kernel {
            SpgemmKernel::Block => is_shifted(a, row, 0),
            SpgemmKernel::Diagonal => diagonal::runs_on(a, row, |inner| self.follows[inner]),
            _ => false,
        }
    }

    /// Rows of more products than this are taken straight from B.
    #[inline(always)]
    fn most_expanded(&self) -> usize {
        if self.masks.is_some() { 128 } else { CAPACITY }
    }

    #[inline(always)]
    fn source<'a>(&'a self, row: Row<'a, T, I>) -> Source<'a, T, I> {
        self.masks
            .map_or(Source::Rows(row), |masks| Source::Masks(row.cols(), masks))
    }

    /// The number of products of A's entries at `span`, and if they are few enough, the products.
    /// A new batch goes no further than the entry `end`.
    #[inline(always)]
    fn expand<'a, S: Simd, const VALUES: bool>(
        &self,
        simd: S,
        expansion: &'a mut Expansion<T, I>,
        span: Range<usize>,
        end: usize,
    ) -> (usize, Option<Products<'a, T, I>>) {
        if expansion.get(span.clone()).is_none() {
            let products = self.operands.entries(span.clone()).products();
            if products > self.most_expanded() || span.len() > MAX_ENTRIES {
                return (products, None);
            }
            // The kernels that skip rows would waste a batch.
            let skips = matches!(self.kernel, SpgemmKernel::Block | SpgemmKernel::Diagonal);
            let entries = self
                .operands
                .entries(span.start..if skips { span.end } else { end });
            outlined(
                simd,
                #[inline(always)]
                || expansion.refill::<VALUES>(span.start, entries),
            );
        }
        let Some(products) = expansion.get(span) else {
            unreachable!("the batch starts with this row, which fits")
        };
        (
            products.len,
            (products.len <= self.most_expanded()).then_some(products),
        )
    }
}

/// One thread's scratch.
#[derive(Clone, Debug)]
pub(super) struct Worker<T: Scalar, I> {
    expansion: Expansion<T, I>,
    merger: Merger<T, I>,
    table: Table<T, I>,
    accumulator: Accumulator<T>,
    bitmap: Bitmap<I>,
    block_sums: AlignedVec<T>,
    stretch: Stretch,
}

impl<T: Scalar, I: SparseIndex> Worker<T, I> {
    pub(super) fn new(shared: &Shared<'_, T, I>) -> Result<Self> {
        let width = if shared.has_accumulator {
            shared.operands.width()
        } else {
            0
        };
        Ok(Self {
            expansion: Expansion::new()?,
            merger: Merger::new(),
            table: Table::default(),
            accumulator: Accumulator::new(width)?,
            bitmap: Bitmap::new(width)?,
            block_sums: match shared.kernel {
                SpgemmKernel::Block => AlignedVec::zeroed(width.saturating_mul(block::HEIGHT))?,
                _ => AlignedVec::default(),
            },
            stretch: Stretch::default(),
        })
    }

    /// The length of the row of the result that A's entries at `span` make.
    #[inline(always)]
    fn count<S: Simd>(
        &mut self,
        simd: S,
        shared: &Shared<'_, T, I>,
        span: Range<usize>,
        end: usize,
    ) -> Result<usize> {
        if span.is_empty() {
            return Ok(0);
        }
        let (products, expanded) =
            shared.expand::<S, false>(simd, &mut self.expansion, span.clone(), end);
        let few = expanded.filter(|_| are_few(products, shared.operands.width()));
        let row = || shared.operands.entries(span.clone());
        // Where there are stamps, they count even the shortest rows faster than ranks do.
        Ok(
            match (shared.method(span.len(), few.is_some()), expanded, few) {
                (Method::Hash, ..) => self.table.count(row(), products)?,
                (_, Some(expanded), _) if shared.has_accumulator => {
                    self.accumulator.count(once(&expanded.cols[..products]))
                }
                (Method::Merge, _, Some(few)) => self.merger.count_few(simd, few),
                (Method::Merge, ..) => self.merger.count(row(), products)?,
                (Method::Accumulator, ..) => outlined(
                    simd,
                    #[inline(always)]
                    || self.bitmap.count(shared.source(row()), products),
                ),
            },
        )
    }

    /// Writes the columns of a row.
    #[inline(always)]
    fn list<S: Simd>(
        bitmap: &mut Bitmap<I>,
        simd: S,
        source: Source<'_, T, I>,
        products: usize,
        cols: &mut [I],
    ) -> Result<()> {
        outlined(
            simd,
            #[inline(always)]
            || bitmap.list(source, products, cols),
        )
    }

    /// Writes the values of the row that A's entries at `span` make, and unless `is_known`, its columns.
    #[inline(always)]
    fn fill<S: Simd>(
        &mut self,
        simd: S,
        shared: &Shared<'_, T, I>,
        (span, end): (Range<usize>, usize),
        is_known: bool,
        out: Output<'_, T, I>,
    ) -> Result<()> {
        let (width, accumulator) = (shared.operands.width(), &mut self.accumulator);
        if shared.is_plain && !is_known && width <= CACHED_WIDTH && out.cols.len() <= PLAIN_ENTRIES
        {
            accumulator.sum_row(shared.operands.entries(span));
            accumulator.take_short(simd, out);
            return Ok(());
        }
        let (products, expanded) =
            shared.expand::<S, true>(simd, &mut self.expansion, span.clone(), end);
        // A merge that has repeats to add up beats only an accumulator that is out of the cache.
        let has_repeats = out.cols.len() < products;
        let accumulates =
            shared.has_accumulator && (is_known || (has_repeats && width <= CACHED_WIDTH));
        let few = expanded.filter(|_| are_few(products, width) && !accumulates);
        let row = || shared.operands.entries(span.clone());
        match (shared.method(span.len(), few.is_some()), expanded, few) {
            (Method::Hash, ..) => self.table.fill(row(), is_known, out)?,
            (Method::Merge, _, Some(few)) => self.merger.fill_few(simd, few, out),
            (Method::Merge, ..) => self.merger.fill(row(), products, out)?,
            (Method::Accumulator, Some(expanded), _)
                if !is_known && is_short(out.cols.len(), width) =>
            {
                outlined(
                    simd,
                    #[inline(always)]
                    || {
                        accumulator.sum(once((None, &expanded.cols[..products], expanded.values)));
                        accumulator.take_short(simd, out);
                    },
                );
            }
            (Method::Accumulator, Some(expanded), _) => {
                if !is_known {
                    Self::list(
                        &mut self.bitmap,
                        simd,
                        Source::List(&expanded.cols[..products]),
                        products,
                        out.cols,
                    )?;
                }
                outlined(
                    simd,
                    #[inline(always)]
                    || accumulator.values_of_products(expanded, out),
                );
            }
            (Method::Accumulator, None, _) => {
                if !is_known {
                    Self::list(
                        &mut self.bitmap,
                        simd,
                        shared.source(row()),
                        products,
                        out.cols,
                    )?;
                }
                outlined(
                    simd,
                    #[inline(always)]
                    || accumulator.values(row(), out),
                );
            }
        }
        Ok(())
    }
}

/// The symbolic pass: writes the length of each of `rows`.
pub(super) struct Count<'a, T: Scalar, I> {
    pub shared: &'a Shared<'a, T, I>,
    pub worker: &'a mut Worker<T, I>,
    pub rows: Range<usize>,
    pub lengths: &'a mut [I],
}

impl<T: Scalar, I: SparseIndex> Kernel for Count<'_, T, I> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Result<()> {
        let Self {
            shared,
            worker,
            rows,
            lengths,
        } = self;
        if shared.is_plain {
            for (row, length) in rows.zip(lengths) {
                let runs = shared.operands.row(row).terms().map(
                    #[inline(always)]
                    |(_, cols, _)| cols,
                );
                *length = I::truncate(worker.accumulator.count(runs));
            }
            return Ok(());
        }
        let (end, mut count) = (shared.operands.views()[0].span(rows.clone()).end, 0);
        worker.expansion.clear();
        for (row, length) in rows.clone().zip(lengths) {
            if row == rows.start || !shared.follows(row) {
                count = worker.count(simd, shared, shared.operands.span(row), end)?;
            }
            *length = I::truncate(count);
        }
        Ok(())
    }
}

/// The numeric pass: writes a band's values, which start at zero, and its columns unless they are known.
pub(super) struct Fill<'a, T: Scalar, I> {
    pub shared: &'a Shared<'a, T, I>,
    pub worker: &'a mut Worker<T, I>,
    pub offsets: &'a [I],
    pub band: Band<'a, T, I>,
    pub is_known: bool,
}

impl<T: Scalar, I: SparseIndex> Kernel for Fill<'_, T, I> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Result<()> {
        /// The stretch of the `diagonal` kernel starts anew after this many rows, while they are still in the cache.
        const LONGEST_STRETCH: usize = 512;

        let Self {
            shared,
            worker,
            offsets,
            band:
                Band {
                    rows,
                    indices,
                    values,
                },
            is_known,
        } = self;
        let (operands, origin) = (&shared.operands, offsets[rows.start].index());
        let end = operands.views()[0].span(rows.clone()).end;
        let has_blocks = shared.kernel == SpgemmKernel::Block;
        let longest = if has_blocks {
            block::HEIGHT
        } else {
            LONGEST_STRETCH
        };
        worker.expansion.clear();
        let mut next = rows.start;
        while next < rows.end {
            // A run is a row and those whose patterns follow from it.
            let first = next;
            next += 1;
            while next < rows.end && next - first < longest && shared.follows(next) {
                next += 1;
            }
            let span = offsets[first].index() - origin..offsets[next].index() - origin;
            if span.is_empty() {
                continue;
            }
            let (run, len) = (
                first..next,
                offsets[first + 1].index() - offsets[first].index(),
            );
            let (cols, values) = (&mut indices[span.clone()], &mut values[span]);

            if shared.dense.is_some() || (has_blocks && run.len() > 1) {
                let row = operands.row(first);
                if !is_known {
                    Worker::list(
                        &mut worker.bitmap,
                        simd,
                        shared.source(row),
                        row.products(),
                        &mut cols[..len],
                    )?;
                }
                if let Some((product, stride)) = shared.dense {
                    let sums = &product[first * stride..];
                    cols.iter()
                        .zip(values)
                        .for_each(|(col, value)| *value = sums[col.index()]);
                } else {
                    let (sums, out) = (&mut worker.block_sums, Output { cols, values });
                    outlined(
                        simd,
                        #[inline(always)]
                        || block::fill(operands.views(), run, shared.follows, sums, out),
                    );
                }
                continue;
            }
            let out = Output {
                cols: &mut cols[..len],
                values: &mut values[..len],
            };
            worker.fill(simd, shared, (operands.span(first), end), is_known, out)?;
            if run.len() > 1 {
                outlined(
                    simd,
                    #[inline(always)]
                    || worker.stretch.fill(operands, run, Output { cols, values }),
                )?;
            }
        }
        Ok(())
    }
}
