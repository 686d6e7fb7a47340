//! One thread's passes over a band of rows, each of which goes to the kernel that suits it.

use core::ops::Range;

use tilewise_core::simd::{Kernel, Simd, prefetch};
use tilewise_core::{AlignedVec, Scalar};

use super::accumulator::{Accumulator, Masks};
use super::diagonal::{self, Stretch};
use super::hash::Table;
use super::merge::{self, Merger};
use super::{Output, Row, SpgemmKernel, block};
use crate::assemble::Band;
use crate::structure::is_shifted;
use crate::{CsrView, Result, SparseIndex};

/// The ways to compute a row on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Merge,
    Hash,
    Accumulator,
}

impl Method {
    /// The method for a row of A with `entries` entries and `products` products.
    #[inline(always)]
    pub(super) fn of(entries: usize, products: usize, width: usize, has_accumulator: bool) -> Self {
        if entries <= 1 || merge::is_small(products, width) {
            Self::Merge
        } else if has_accumulator {
            Self::Accumulator
        } else if entries <= 4 {
            Self::Merge
        } else {
            Self::Hash
        }
    }
}

/// What all threads read.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a, T, I> {
    pub a: CsrView<'a, T, I>,
    pub b: CsrView<'a, T, I>,
    pub kernel: SpgemmKernel,
    pub has_accumulator: bool,
    pub masks: Option<&'a Masks<I>>,
    /// Which rows of B repeat the one above (`block`), or run on from it (`diagonal`).
    pub follows: &'a [bool],
    /// The whole product, for `dense`.
    pub dense: Option<&'a [T]>,
}

impl<T: Scalar, I: SparseIndex> Shared<'_, T, I> {
    #[inline(always)]
    fn method(&self, row: Row<'_, T, I>, products: usize) -> Method {
        match self.kernel {
            SpgemmKernel::Merge => Method::Merge,
            SpgemmKernel::Hash => Method::Hash,
            SpgemmKernel::Accumulator => Method::Accumulator,
            _ => Method::of(
                row.cols.len(),
                products,
                self.b.shape().1,
                self.has_accumulator,
            ),
        }
    }

    /// Whether the pattern of the product's `row` follows from the one above.
    #[inline(always)]
    fn follows(&self, row: usize) -> bool {
        match self.kernel {
            SpgemmKernel::Block => is_shifted(self.a, row, 0),
            SpgemmKernel::Diagonal => diagonal::runs_on(self.a, row, |inner| self.follows[inner]),
            _ => false,
        }
    }

    /// Asks for the rows of B that the entries a little after `row`'s will need.
    #[inline(always)]
    fn prefetch<const VALUES: bool>(&self, row: usize) {
        /// A B of fewer entries than this stays in the cache.
        const MIN_ENTRIES: usize = 1 << 19;
        const DISTANCE: usize = 16;

        if self.b.indices().len() < MIN_ENTRIES {
            return;
        }
        let (span, inner) = (self.a.span(row..row + 1), self.a.indices());
        let ahead = |distance| {
            inner
                .get(span.start + distance..)
                .unwrap_or_default()
                .iter()
                .take(span.len().min(2 * DISTANCE))
        };
        for (near, far) in ahead(DISTANCE).zip(ahead(2 * DISTANCE)) {
            prefetch(self.b.offsets().as_ptr().wrapping_add(far.index()));
            let span = self.b.span(near.index()..near.index() + 1);
            for position in [span.start, span.end.saturating_sub(1)] {
                prefetch(self.b.indices().as_ptr().wrapping_add(position));
            }
            if VALUES {
                for position in [
                    span.start,
                    span.start + span.len() / 2,
                    span.end.saturating_sub(1),
                ] {
                    prefetch(self.b.values().as_ptr().wrapping_add(position));
                }
            }
        }
    }
}

/// One thread's scratch.
#[derive(Clone, Debug)]
pub(super) struct Worker<T: Scalar, I> {
    merger: Merger<T, I>,
    table: Table<T, I>,
    accumulator: Accumulator<T, I>,
    block_sums: AlignedVec<T>,
    stretch: Stretch<I>,
}

impl<T: Scalar, I: SparseIndex> Worker<T, I> {
    pub(super) fn new(shared: &Shared<'_, T, I>) -> Result<Self> {
        let width = shared.b.shape().1;
        Ok(Self {
            merger: Merger::new(),
            table: Table::default(),
            accumulator: if shared.has_accumulator {
                Accumulator::new(width)?
            } else {
                Accumulator::default()
            },
            block_sums: match shared.kernel {
                SpgemmKernel::Block => AlignedVec::zeroed(width.saturating_mul(block::HEIGHT))?,
                _ => AlignedVec::default(),
            },
            stretch: Stretch::default(),
        })
    }
}

/// The symbolic pass: writes the length of each of `rows`.
pub(super) struct Count<'a, T: Scalar, I> {
    pub shared: Shared<'a, T, I>,
    pub worker: &'a mut Worker<T, I>,
    pub rows: Range<usize>,
    pub lengths: &'a mut [I],
}

impl<T: Scalar, I: SparseIndex> Kernel for Count<'_, T, I> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Result<()> {
        let Self {
            shared,
            worker,
            rows,
            lengths,
        } = self;
        let mut count = 0;
        for (index, length) in rows.clone().zip(lengths) {
            if index == rows.start || !shared.follows(index) {
                shared.prefetch::<false>(index);
                let row = Row::new(shared.a, index, shared.b);
                let products = row.products();
                count = match shared.method(row, products) {
                    _ if products == 0 => 0,
                    Method::Merge => worker.merger.count(row, products)?,
                    Method::Hash => worker.table.count(row, products)?,
                    Method::Accumulator => worker.accumulator.count(row, shared.masks, products),
                };
            }
            *length = I::truncate(count);
        }
        Ok(())
    }
}

/// The numeric pass: writes a band's values, which start at zero, and its columns unless they are known.
pub(super) struct Fill<'a, T: Scalar, I> {
    pub shared: Shared<'a, T, I>,
    pub worker: &'a mut Worker<T, I>,
    pub offsets: &'a [I],
    pub band: Band<'a, T, I>,
    pub is_known: bool,
}

impl<T: Scalar, I: SparseIndex> Kernel for Fill<'_, T, I> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Result<()> {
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
        let origin = offsets[rows.start].index();
        let mut next = rows.start;
        while next < rows.end {
            // A run is a row and those whose patterns follow from it.
            let first = next;
            let longest = if shared.kernel == SpgemmKernel::Block {
                block::HEIGHT
            } else {
                256
            };
            next += 1;
            while next < rows.end && next - first < longest && shared.follows(next) {
                next += 1;
            }
            let span = offsets[first].index() - origin..offsets[next].index() - origin;
            if span.is_empty() {
                continue;
            }
            shared.prefetch::<true>(first);
            let (row, len) = (
                Row::new(shared.a, first, shared.b),
                offsets[first + 1].index() - offsets[first].index(),
            );
            let (cols, values) = (&mut indices[span.clone()], &mut values[span]);

            let is_block = shared.kernel == SpgemmKernel::Block && next - first > 1;
            let only_pattern = is_block || shared.dense.is_some();
            let out = Output {
                cols: &mut cols[..len],
                values: &mut values[..len],
            };
            let products = if is_known && shared.has_accumulator {
                usize::MAX
            } else {
                row.products()
            };
            let method = if only_pattern {
                Method::Accumulator
            } else {
                shared.method(row, products)
            };
            match method {
                Method::Merge => worker.merger.fill(
                    row,
                    if is_known { row.products() } else { products },
                    out,
                )?,
                Method::Hash => worker.table.fill(row, is_known, out)?,
                Method::Accumulator => {
                    if !is_known {
                        worker
                            .accumulator
                            .pattern(row, shared.masks, products, out.cols)?;
                    }
                    if !only_pattern {
                        worker.accumulator.values(row, out);
                    }
                }
            }

            if let Some(dense) = shared.dense {
                let sums = &dense[first * shared.b.shape().1..];
                cols.iter()
                    .zip(values)
                    .for_each(|(col, value)| *value = sums[col.index()]);
            } else if is_block {
                (len..cols.len())
                    .step_by(len)
                    .for_each(|start| cols.copy_within(..len, start));
                let (sums, out) = (&mut worker.block_sums, Output { cols, values });
                block::values(
                    [shared.a, shared.b],
                    (first, next - first),
                    shared.follows,
                    sums,
                    out,
                );
            } else if next - first > 1 {
                let (top, below) = cols.split_at_mut(len);
                worker.stretch.start(row, top)?;
                for (step, (cols, values)) in (1..).zip(
                    below
                        .chunks_exact_mut(len)
                        .zip(values[len..].chunks_exact_mut(len)),
                ) {
                    cols.iter_mut()
                        .zip(&*top)
                        .for_each(|(col, top)| *col = I::truncate(top.index() + step));
                    worker.stretch.values(
                        Row::new(shared.a, first + step, shared.b),
                        Output { cols, values },
                    );
                }
            }
        }
        Ok(())
    }
}
