//! How large the elements of an operand are, and so how large the sums of a product can be.

use spin::Once;
use spin::mutex::SpinMutex;
use tilewise_core::{Element, MatrixView, TensorView};

use super::extremes::{magnitude, peak_of};
use super::{Exact, PIECE, Result, largest, vectorized};
use crate::{SparseIndex, SparseTensor, SparseView, memory};

impl Exact<'_> {
    /// The largest of `measure` over `items`.
    pub(super) fn largest_of<I: Iterator + Send>(
        self,
        items: I,
        measure: impl Fn(I::Item) -> u128 + Sync,
    ) -> u128 {
        let most = SpinMutex::<_>::new(0);
        self.executor.for_each(items, |item| {
            let size = measure(item);
            let mut most = most.lock();
            *most = size.max(*most);
        });
        most.into_inner()
    }

    /// The largest magnitude.
    pub(super) fn peak<T: Element>(self, values: &[T]) -> u128 {
        match values.len() <= PIECE {
            true => peak_of(values),
            false => self.largest_of(values.chunks(PIECE), peak_of),
        }
    }

    /// The largest magnitude in a view with any strides.
    pub(super) fn dense_peak<T: Element>(self, view: TensorView<'_, T>) -> u128 {
        if let Some(values) = view.as_slice().or_else(|| view.transposed().as_slice()) {
            return self.peak(values);
        }
        let bands = view.into_matrices().flat_map(|matrix| {
            let matrix = match matrix.has_contiguous_rows() {
                true => matrix,
                false => matrix.transposed(),
            };
            matrix.row_chunks(PIECE.div_ceil(matrix.columns().max(1)))
        });
        self.largest_of(bands, |band: MatrixView<'_, T>| {
            let peak = match band.has_contiguous_rows() {
                true => (0..band.rows())
                    .filter_map(|row| band.row(row).map(peak_of))
                    .max(),
                false => TensorView::from(band).iter().map(magnitude).max(),
            };
            peak.unwrap_or(0)
        })
    }

    /// The most entries in any lane of a compressed matrix.
    pub(super) fn longest<I: SparseIndex>(self, offsets: &[I]) -> u128 {
        let pieces = offsets.chunks(PIECE).zip(offsets[1..].chunks(PIECE));
        self.largest_of(pieces, |(starts, ends)| {
            vectorized(
                #[inline(always)]
                || {
                    let lanes = starts.iter().zip(ends);
                    let lengths = lanes.map(|(start, end)| end.index() - start.index());
                    lengths.fold(0, usize::max) as u128
                },
            )
        })
    }
}

/// A limit on how often any of some sorted `rows` is repeated, from a sample of them.
fn most_repeats<I: SparseIndex>(rows: &[I]) -> u128 {
    const STEP: usize = 256;

    let (mut last, mut run, mut most) = (None, 0, 0);
    for row in rows.iter().step_by(STEP) {
        run = if last == Some(row) { run + 1 } else { 1 };
        (last, most) = (Some(row), most.max(run));
    }
    // A run that has `most` samples ends before the next sample on either side.
    ((most + 1) * STEP as u128).min(rows.len() as u128)
}

/// Upper limits on a factor's lines, which are the rows of A and the columns of B.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    /// The limit on the magnitude of an entry.
    pub(super) peak: u128,
    /// The limit on the number of entries in a line.
    terms: u128,
    /// The limit on the sum of a line's magnitudes. It may saturate at 2⁶⁴, which is already too
    /// large for any result type.
    weight: u128,
    /// Whether a position may have several entries, whose sum `peak` does not limit.
    may_repeat: bool,
}

impl Bound {
    pub(super) fn new(peak: u128, terms: u128) -> Self {
        Self {
            peak,
            terms,
            weight: peak * terms,
            may_repeat: false,
        }
    }

    /// The bound once a zero point is subtracted from each entry.
    pub(super) fn centred<A: Element>(self, zero_point: A) -> Self {
        let shift = magnitude(zero_point);
        Self {
            peak: self.peak + shift,
            weight: self.weight + shift * self.terms,
            ..self
        }
    }

    /// A limit on the magnitude of any sum in the product of two factors.
    pub(super) fn times(self, other: Self) -> u128 {
        let by = |lines: Self, entries: Self| match entries.may_repeat {
            true => lines.weight.saturating_mul(entries.weight),
            false => lines.weight.saturating_mul(entries.peak),
        };
        by(self, other).min(by(other, self))
    }
}

/// How closely a factor is measured.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Only its largest magnitude, which is found as fast as memory can be read.
    Peak,
    /// The sum of the magnitudes in each of its lines, which is found one entry at a time.
    Lines,
}

/// What has been measured of an operand whose values do not change, by side and [`Effort`].
#[derive(Debug, Default)]
pub(crate) struct Memo([[Once<Bound>; 2]; 2]);

impl Memo {
    /// The closest bound that has been measured.
    pub(super) fn closest(&self, side: usize) -> Option<Bound> {
        self.0[side].iter().rev().find_map(Once::get).copied()
    }
}

/// A sparse matrix, or a batch of dense ones with at least two axes.
#[derive(Clone, Copy)]
pub(crate) enum Matrix<'a, T: Element, I> {
    Dense(TensorView<'a, T>),
    Sparse(SparseView<'a, T, I>),
}

/// One of the two factors of a product. Its `side` is 0 for A and 1 for B.
#[derive(Clone, Copy)]
pub(crate) struct Factor<'a, T: Element, I = u32> {
    pub(crate) matrix: Matrix<'a, T, I>,
    /// Where a plan keeps the bounds of its fixed operand.
    pub(crate) memo: Option<&'a Memo>,
}

impl<T: Element, I: SparseIndex> Factor<'_, T, I> {
    /// The rows and columns.
    fn size(&self) -> [usize; 2] {
        match &self.matrix {
            Matrix::Dense(view) => view.shape().last_chunk().copied().unwrap_or_default(),
            Matrix::Sparse(view) => view.shape().into(),
        }
    }

    /// How many elements must be read to measure the factor. A plan's factor counts as free, since
    /// it is measured once for all runs.
    pub(super) fn cost(&self) -> usize {
        match &self.matrix {
            _ if self.memo.is_some() => 0,
            Matrix::Dense(view) => view.layout().len(),
            Matrix::Sparse(view) => view.values().len(),
        }
    }

    /// The bound that follows from the element type and the shape alone, without reading a value.
    pub(super) fn type_bound(&self, side: usize) -> Bound {
        let (depth, peak) = (self.size()[1 - side], largest::<T>() + 1);
        let terms = match &self.matrix {
            Matrix::Dense(_) => depth,
            // With duplicates, a line can have more entries than the product's depth.
            Matrix::Sparse(SparseView::Coo(coo)) if !coo.is_canonical() => coo.values().len(),
            Matrix::Sparse(SparseView::Dia(dia)) => depth.min(dia.offsets().len()),
            Matrix::Sparse(view) => depth.min(view.values().len()),
        };
        self.marked(Bound::new(peak, terms as u128))
    }

    fn marked(&self, bound: Bound) -> Bound {
        let may_repeat =
            matches!(self.matrix, Matrix::Sparse(SparseView::Coo(coo)) if !coo.is_canonical());
        Bound {
            may_repeat,
            ..bound
        }
    }

    /// A memo that has the bound of this left factor, and can outlive it.
    pub(crate) fn measured(self, effort: Effort, exact: Exact<'_>) -> Result<Memo> {
        let memo = Memo::default();
        if const { T::DTYPE.is_integer() } {
            let bound = self.bound(0, effort, exact)?;
            memo.0[0][effort as usize].call_once(|| bound);
        }
        Ok(memo)
    }

    pub(super) fn bound(&self, side: usize, effort: Effort, exact: Exact<'_>) -> Result<Bound> {
        let measure = || match effort {
            Effort::Peak => Ok(self.measure_peak(side, exact)),
            Effort::Lines => self.measure_lines(side, exact),
        };
        let Some(memo) = self.memo else {
            return measure();
        };
        // Measuring twice is better than spinning while another thread does.
        let kept = &memo.0[side][effort as usize];
        let bound = kept.get().copied().map_or_else(measure, Ok)?;
        Ok(*kept.call_once(|| bound))
    }

    fn measure_peak(&self, side: usize, exact: Exact<'_>) -> Bound {
        let terms = match (&self.matrix, side) {
            (Matrix::Sparse(SparseView::Csr(csr)), 0) => exact.longest(csr.offsets()),
            (Matrix::Sparse(SparseView::Csc(csc)), 1) => exact.longest(csc.offsets()),
            (Matrix::Sparse(SparseView::Ell(ell)), 0) => ell
                .lengths()
                .iter()
                .max()
                .map_or(0, |most| most.index() as u128),
            (Matrix::Sparse(SparseView::Bsr(bsr)), 0) => {
                exact.longest(bsr.offsets()) * bsr.block().1 as u128
            }
            (Matrix::Sparse(SparseView::Coo(coo)), 0) if coo.is_canonical() => {
                most_repeats(coo.row_indices())
            }
            _ => u128::MAX,
        };
        let peak = match &self.matrix {
            Matrix::Dense(view) => exact.dense_peak(*view),
            Matrix::Sparse(view) => exact.peak(view.values()),
        };
        self.marked(Bound::new(peak, terms.min(self.type_bound(side).terms)))
    }

    fn measure_lines(&self, side: usize, exact: Exact<'_>) -> Result<Bound> {
        let count = self.size()[side];
        exact.check_room::<[u64; 2]>(count)?;
        let mut bound = Bound::new(0, 0);
        let mut lines = memory::zeroed::<[u64; 2]>(count)?;
        let mut add = |lines: &mut [[u64; 2]], position: [usize; 2], value: T| {
            let ([terms, weight], size) = (&mut lines[position[side]], magnitude(value));
            (*terms, *weight) = (*terms + 1, weight.saturating_add(size as u64));
            bound.peak = bound.peak.max(size);
            bound.terms = bound.terms.max((*terms).into());
            bound.weight = bound.weight.max((*weight).into());
        };
        match &self.matrix {
            Matrix::Sparse(view) => view
                .entries()
                .for_each(|(row, column, value)| add(&mut lines, [row, column], value)),
            Matrix::Dense(view) => view.into_matrices().for_each(|matrix| {
                lines.fill([0; 2]);
                for row in 0..matrix.rows() {
                    for column in 0..matrix.columns() {
                        let value = matrix.get(row, column).unwrap_or_default();
                        add(&mut lines, [row, column], value);
                    }
                }
            }),
        }
        Ok(self.marked(bound))
    }
}
