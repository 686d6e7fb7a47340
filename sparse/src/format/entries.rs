//! One walk over the stored entries of any format.

use core::ops::Range;

use tilewise_core::Element;

use super::{SparseView, column_on_diagonal};
use crate::index::SparseIndex;
use crate::lanes::centred;

/// The stored entries of a matrix, as (row, column, value).
///
/// COO yields its triplets as they are stored, duplicates included, and CSC goes column by column. The other
/// formats go row by row, with columns increasing.
#[derive(Clone, Debug)]
pub struct Entries<'a, T, I = u32> {
    matrix: SparseView<'a, T, I>,
    rows: Range<usize>,
    /// The lanes not yet begun. A lane is a row, a CSC column, or all of a COO matrix.
    lanes: Range<usize>,
    lane: usize,
    steps: Range<usize>,
}

impl<'a, T: Element, I: SparseIndex> Entries<'a, T, I> {
    /// The entries that lie in `rows`.
    pub(crate) fn new(matrix: SparseView<'a, T, I>, rows: Range<usize>) -> Self {
        let lanes = match matrix {
            SparseView::Coo(_) => 0..1,
            SparseView::Csc(csc) => 0..csc.shape().1,
            _ => rows.clone(),
        };
        Self {
            matrix,
            rows,
            lanes,
            lane: 0,
            steps: 0..0,
        }
    }

    /// The entries with their values less `zero_point`. Repeated triplets make one entry, so only the
    /// first of them loses it.
    pub(crate) fn centred(
        self,
        zero_point: T::Acc,
    ) -> impl Iterator<Item = (usize, usize, T::Acc)> {
        let may_repeat = T::DTYPE.is_integer()
            && zero_point != T::Acc::ZERO
            && matches!(self.matrix, SparseView::Coo(coo)
                if !coo.is_canonical() && !coo.transposed().is_canonical());
        let all = self.clone();
        self.enumerate().map(move |(position, (row, col, value))| {
            let is_here = |other: (usize, usize, T)| (other.0, other.1) == (row, col);
            match may_repeat && all.clone().take(position).any(is_here) {
                true => (row, col, value.widen()),
                false => (row, col, centred(value, zero_point)),
            }
        })
    }

    fn begin_lane(&mut self) -> Option<()> {
        self.lane = self.lanes.next()?;
        self.steps = self.steps_of(self.lane);
        // Only DIA can have far more rows than its arrays have elements, so its empty rows are
        // skipped in one step.
        if let SparseView::Dia(dia) = self.matrix
            && self.steps.is_empty()
        {
            self.lanes.start = dia.next_row(self.lane);
        }
        Some(())
    }

    fn steps_of(&self, lane: usize) -> Range<usize> {
        match self.matrix {
            SparseView::Coo(coo) => coo.span(self.rows.clone()),
            SparseView::Csr(csr) => csr.span(lane..lane + 1),
            SparseView::Csc(csc) => csc
                .transposed()
                .pattern()
                .span_within(lane, self.rows.clone()),
            SparseView::Bsr(bsr) => {
                let (blocks, width) = (bsr.span(lane / bsr.block().0), bsr.block().1);
                blocks.start * width..blocks.end * width
            }
            SparseView::Dia(dia) => dia.span(lane),
            SparseView::Ell(ell) => 0..ell.lengths()[lane].index(),
        }
    }

    #[inline]
    fn entry(&self, step: usize) -> (usize, usize, T) {
        let lane = self.lane;
        match &self.matrix {
            SparseView::Coo(coo) => (
                coo.row_indices()[step].index(),
                coo.column_indices()[step].index(),
                coo.values()[step],
            ),
            SparseView::Csr(csr) => (lane, csr.indices()[step].index(), csr.values()[step]),
            SparseView::Csc(csc) => (csc.indices()[step].index(), lane, csc.values()[step]),
            SparseView::Bsr(bsr) => {
                let (height, width) = bsr.block();
                let (block, within) = (step / width, step % width);
                let slot = (block * height + lane % height) * width + within;
                (
                    lane,
                    bsr.indices()[block].index() * width + within,
                    bsr.values()[slot],
                )
            }
            SparseView::Dia(dia) => {
                let col = column_on_diagonal(dia.offsets()[step], lane);
                (lane, col, dia.values()[step * dia.shape().1 + col])
            }
            SparseView::Ell(ell) => {
                let slot = ell.slot(lane, step);
                (lane, ell.indices()[slot].index(), ell.values()[slot])
            }
        }
    }
}

impl<T: Element, I: SparseIndex> Iterator for Entries<'_, T, I> {
    type Item = (usize, usize, T);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            while let Some(step) = self.steps.next() {
                let entry = self.entry(step);
                if self.rows.contains(&entry.0) {
                    return Some(entry);
                }
            }
            self.begin_lane()?;
        }
    }
}
