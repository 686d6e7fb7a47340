//! Products with no plan. Converting a matrix takes as long as several products with a vector, so
//! it is read as it is stored wherever that is faster.

use tilewise_core::simd::IS_MICROCONTROLLER;
use tilewise_core::{Element, Epilogue, MatrixView, Scalar};

use super::call::SpmmCall;
use super::plan::{SpmmKernel, State, is_narrow, unpacked};
use super::windows::longest_row;
use crate::convert::{as_csr, transposed};
use crate::lanes::centred;
use crate::memory::{check_limit, zeroed};
use crate::scatter::sum_terms;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::spmv::{Columns, SpmvCall};
use crate::{
    CscView, CsrView, PatternView, Result, SparseIndex, SparseOptions, SparseView, microcontroller,
};

kernel_set! {
    /// The kernels that take a matrix as it is stored.
    StoredKernel of "SpMM" {
        Vectors = "vectors",
        Scatter = "scatter",
    }
}

/// Up to this many columns of B are each multiplied as a vector.
const MOST_VECTORS: usize = 4;
/// CSC takes this many columns of B in one pass.
const PANEL: usize = 8;

/// The most passes over a CSC matrix that are faster than converting it. Converting is slow if the entries
/// of a column lie so far apart that their rows miss the cache. The middle entry's column stands for
/// all of them.
fn most_panels<I: SparseIndex>(columns: PatternView<'_, I>) -> usize {
    const NEAR_ROWS: usize = 1 << 14;

    if columns.nnz() == 0 {
        return 1;
    }
    let rows = columns.lane(columns.row_of(columns.nnz() / 2));
    let reach = rows[rows.len() - 1].index() - rows[0].index();
    1 + usize::from(reach > NEAR_ROWS.max(columns.shape().1 / 4))
}

impl<A: Scalar> SpmmCall<'_, A> {
    pub(super) fn run_stored<T: Element<Acc = A>, I: SparseIndex>(
        mut self,
        a: SparseView<'_, T, I>,
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<Selected> {
        let columns = b.columns();
        let as_vectors = match a {
            _ if self.epilogue.zero_points() != [A::ZERO; 2] => false,
            SparseView::Csr(_) => false,
            // Sorted COO lacks only its offsets, and CSC has a kernel of its own.
            SparseView::Coo(coo) if coo.is_canonical() => columns == 1,
            SparseView::Csc(_) => columns == 1,
            _ => columns <= MOST_VECTORS,
        };
        if const { !IS_MICROCONTROLLER }
            && !as_vectors
            && b.has_contiguous_rows()
            && let Some(longest) = longest_row(a)
        {
            self.by_windows((a, longest), b);
            let reason = "with no plan, the matrix is read a few rows at a time";
            return Ok(SpmmKernel::Rows.because(reason).erased());
        }
        let kernel = match a {
            _ if as_vectors => {
                let (isa, executor) = (self.isa, self.executor);
                self.by_vectors(b, limit, &|y, x| {
                    SpmvCall::new(y, a.shape(), x, &Epilogue::new(), isa, executor)?
                        .run_stored(a, limit)
                        .map(drop)
                })?
            }
            SparseView::Csc(csc)
                if columns <= most_panels(*csc.transposed().pattern()) * PANEL
                    && check_limit::<[A; PANEL]>(a.shape().0 as u64, limit).is_ok() =>
            {
                self.by_panels(csc, b, limit)?
            }
            _ => return self.run_once(as_csr(a, limit)?.view(), b, limit),
        };
        Ok(kernel.because(AS_STORED).erased())
    }

    /// [`run_stored`](Self::run_stored) for the transpose of `a`.
    pub(super) fn run_transposed<T: Element<Acc = A>, I: SparseIndex>(
        mut self,
        a: SparseView<'_, T, I>,
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<Selected> {
        let transpose = match a {
            SparseView::Csr(csr) => SparseView::Csc(csr.transposed()),
            SparseView::Csc(csc) => SparseView::Csr(csc.transposed()),
            SparseView::Coo(coo) => SparseView::Coo(coo.transposed()),
            _ if b.columns() <= MOST_VECTORS && self.epilogue.zero_points() == [A::ZERO; 2] => {
                let ((rows, cols), isa, executor) = (a.shape(), self.isa, self.executor);
                let kernel = self.by_vectors(b, limit, &|y, x| {
                    SpmvCall::new(y, (cols, rows), x, &Epilogue::new(), isa, executor)?
                        .run_transposed(a, limit)
                        .map(drop)
                })?;
                return Ok(kernel.because(AS_STORED).erased());
            }
            _ => {
                let converted = transposed(a, self.executor, limit)?;
                return self.run_once(converted.view(), b, limit);
            }
        };
        self.run_stored(transpose, b, limit)
    }

    fn run_once<T: Element<Acc = A>, I: SparseIndex>(
        mut self,
        a: CsrView<'_, T, I>,
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<Selected> {
        // A plan would link every kernel, the dense ones too.
        if const { IS_MICROCONTROLLER } {
            match b.has_contiguous_rows() {
                true => self.by_rows(a, None, b, 0),
                false => self.by_entries(SparseView::Csr(a), b, 0),
            }
            return Ok(microcontroller::selected("SpMM"));
        }
        if is_narrow::<T>(b.columns()) && b.has_contiguous_rows() {
            self.by_rows(a, None, b, 0);
            return Ok(unpacked().erased());
        }
        let options = SparseOptions::new()
            .with_expected_runs(1)
            .with_memory_limit(limit);
        let mut state = State::new(a, b.columns(), &options)?;
        state.run(self, a, b)?;
        Ok(state.selected.erased())
    }

    /// Lets `multiply` overwrite the sums for each column of B.
    fn by_vectors<T: Element<Acc = A>>(
        &mut self,
        b: MatrixView<'_, T>,
        limit: u64,
        multiply: &Multiply<'_, T>,
    ) -> Result<StoredKernel> {
        let [rows, columns] = self.c.size();
        check_limit::<A>((rows * columns) as u64, limit)?;
        let (mut sums, mut spare) = (
            zeroed(rows * columns)?,
            tilewise_core::AlignedVec::default(),
        );
        for column in 0..columns {
            let mut x = b.block(0..usize::MAX, column..column + 1).transposed();
            if !x.has_contiguous_rows() {
                x = crate::pack::pack(x, &mut spare, self.executor, limit)?;
            }
            multiply(
                &mut sums[column * rows..][..rows],
                x.row(0).unwrap_or_default(),
            )?;
        }
        self.write(0..columns, &sums, [1, rows]);
        Ok(StoredKernel::Vectors)
    }

    fn by_panels<T: Element<Acc = A>, I: SparseIndex>(
        &mut self,
        a: CscView<'_, T, I>,
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<StoredKernel> {
        let [a_zero, b_zero] = self.epilogue.zero_points();
        let mut sums = zeroed(a.shape().0.saturating_mul(PANEL))?;
        for left in (0..b.columns()).step_by(PANEL) {
            let terms = Columns::new(a, a_zero, |row| panel_row(b, (row, left), b_zero));
            sum_terms((&mut sums, PANEL), &terms, self.executor, limit)?;
            self.write(left..b.columns().min(left + PANEL), &sums, [PANEL, 1]);
        }
        Ok(StoredKernel::Scatter)
    }

    /// Writes some columns of C from `sums`, which have these strides.
    fn write(&mut self, columns: core::ops::Range<usize>, sums: &[A], [down, across]: [usize; 2]) {
        let (first, width) = (columns.start, columns.len());
        self.run_tiles(
            columns,
            &|row| (row * width / 4) as u64,
            &|top, left, mut tile| {
                for row in 0..tile.rows() {
                    let start = (top + row) * down + (left - first) * across;
                    let slots = tile.row_mut(row).unwrap_or_default();
                    if across == 1
                        && let Ok(panel) = <&mut [A; PANEL]>::try_from(&mut *slots)
                    {
                        panel.copy_from_slice(&sums[start..][..PANEL]);
                        continue;
                    }
                    for (column, slot) in slots.iter_mut().enumerate() {
                        *slot = sums[start + column * across];
                    }
                }
            },
        );
    }
}

const AS_STORED: &str = "B has too few columns to repay converting the matrix";

/// Overwrites its first argument with a matrix times its second.
type Multiply<'a, T> = dyn Fn(&mut [<T as Element>::Acc], &[T]) -> Result<()> + 'a;

/// The elements of a row of B from the column `left` on, and zeros past its end.
#[inline(always)]
fn panel_row<T: Element>(
    b: MatrixView<'_, T>,
    (row, left): (usize, usize),
    zero_point: T::Acc,
) -> [T::Acc; PANEL] {
    if let Some(whole) = b.row(row).and_then(|row| row[left..].first_chunk()) {
        return whole.map(|value| centred(value, zero_point));
    }
    let mut factors = [T::Acc::ZERO; PANEL];
    for (lane, factor) in factors.iter_mut().enumerate() {
        if let Some(value) = b.get(row, left + lane) {
            *factor = centred(value, zero_point);
        }
    }
    factors
}
