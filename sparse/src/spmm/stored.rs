//! Products with no plan. Converting a matrix takes as long as several products with a vector,
//! and as much memory again, so it is read as it is stored, or converted a band of rows at a time.

use tilewise_core::simd::IS_MICROCONTROLLER;
use tilewise_core::{AlignedVec, Element, Epilogue, MatrixView, Scalar};

use super::call::SpmmCall;
use super::plan::{SpmmKernel, State, has_blocks, is_narrow, unpacked};
use super::rows::Repeats;
use super::scatter::{Batches, Summed};
use super::windows::longest_row;
use crate::assemble::check_size;
use crate::convert::{as_csr, cut_for_converting, rows_as_csr, transposed};
use crate::memory::{check_limit, zeroed};
use crate::scatter::{Transposed, may_repeat, must_sum_repeats};
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::spmv::SpmvCall;
use crate::structure::{Outline, is_shifted};
use crate::{
    CsrView, Result, SparseIndex, SparseOptions, SparseTensor, SparseView, microcontroller,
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
/// A scatter loads and stores a row of C for each entry. With more bytes than this in that row, it is
/// faster on Zen 3 to convert the matrix, a band of rows at a time.
const MOST_SCATTERED_BYTES: usize = 256;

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
        if as_vectors {
            let (isa, executor) = (self.isa, self.executor);
            return self.by_vectors(b, limit, &|y, x| {
                SpmvCall::new(y, a.shape(), x, &Epilogue::new(), isa, executor)?
                    .run_stored(a, limit)
                    .map(drop)
            });
        }
        if const { !IS_MICROCONTROLLER }
            && let Some(longest) = longest_row(a)
        {
            let buffer = (&mut AlignedVec::default(), limit);
            self.by_panels(b, false, buffer, &mut |call, b, left| {
                call.by_windows((a, longest), b, left);
            })?;
            let reason = "with no plan, the matrix is read a few rows at a time";
            return Ok(SpmmKernel::Rows.because(reason).erased());
        }
        let converted = || as_csr(a, limit);
        let is_wide = const { !IS_MICROCONTROLLER }
            && columns > MOST_SCATTERED_BYTES / size_of::<A>()
            && check_size::<T, I>(a.nnz().max(a.shape().0) as u64, limit).is_ok();
        let has_scattered = match a {
            // Each band would pack a strided B anew.
            SparseView::Csc(_) if is_wide && b.has_contiguous_rows() => {
                return self.by_bands(a, b, limit);
            }
            SparseView::Csc(csc) => self.scatter::<T, I>((&csc, None), b, limit)?,
            SparseView::Coo(coo) if !coo.is_canonical() && !must_sum_repeats(coo) => {
                if is_wide {
                    return self.by_bands(a, b, limit);
                }
                let summed = may_repeat(coo).then_some::<Summed<'_, T, I>>(&converted);
                self.scatter((&coo, summed), b, limit)?
            }
            _ => false,
        };
        match has_scattered {
            true => Ok(scattered()),
            false => self.run_once(converted()?.view(), b, limit),
        }
    }

    /// [`run_stored`](Self::run_stored) for the transpose of `a`.
    pub(super) fn run_transposed<T: Element<Acc = A>, I: SparseIndex>(
        mut self,
        a: SparseView<'_, T, I>,
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<Selected> {
        if let Some(transpose) = a.transposed() {
            return self.run_stored(transpose, b, limit);
        }
        if b.columns() <= MOST_VECTORS && self.epilogue.zero_points() == [A::ZERO; 2] {
            let ((rows, cols), isa, executor) = (a.shape(), self.isa, self.executor);
            return self.by_vectors(b, limit, &|y, x| {
                SpmvCall::new(y, (cols, rows), x, &Epilogue::new(), isa, executor)?
                    .run_transposed(a, limit)
                    .map(drop)
            });
        }
        let mut scatter = |a: &dyn Batches<T>| self.scatter::<T, I>((a, None), b, limit);
        let has_scattered = match a {
            SparseView::Bsr(bsr) => scatter(&Transposed(bsr))?,
            SparseView::Ell(ell) => scatter(&Transposed(ell))?,
            _ => false,
        };
        if has_scattered {
            return Ok(scattered());
        }
        let converted = transposed(a, self.executor, limit)?;
        self.run_once(converted.view(), b, limit)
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

    /// Converts and multiplies a band of rows at a time.
    fn by_bands<T: Element<Acc = A>, I: SparseIndex>(
        mut self,
        a: SparseView<'_, T, I>,
        b: MatrixView<'_, T>,
        limit: u64,
    ) -> Result<Selected> {
        let mut buffer = AlignedVec::default();
        for rows in cut_for_converting(a, 1)? {
            let band = rows_as_csr(&a, rows.clone(), self.executor, limit)?;
            let pattern = band.pattern().view();
            let repeats = |row| is_shifted(pattern, row, 0);
            let repeats = has_blocks(&Outline::of(pattern)).then_some::<Repeats<'_>>(&repeats);
            self.rows = rows;
            self.by_panels(b, false, (&mut buffer, limit), &mut |call, b, left| {
                call.by_rows(band.view(), repeats, b, left);
            })?;
        }
        let reason = "with no plan, the matrix is converted a band of rows at a time";
        Ok(SpmmKernel::Rows.because(reason).erased())
    }

    /// Lets `multiply` overwrite the sums for each column of B.
    fn by_vectors<T: Element<Acc = A>>(
        &mut self,
        b: MatrixView<'_, T>,
        limit: u64,
        multiply: &Multiply<'_, T>,
    ) -> Result<Selected> {
        let [rows, columns] = self.c.size();
        check_limit::<A>((rows * columns) as u64, limit)?;
        let (mut sums, mut spare) = (zeroed(rows * columns)?, AlignedVec::default());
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
        let reason = "B has so few columns that each is multiplied as a vector";
        Ok(StoredKernel::Vectors.because(reason).erased())
    }
}

fn scattered() -> Selected {
    let reason = "with no plan, each entry is added to its row as it is stored";
    StoredKernel::Scatter.because(reason).erased()
}

/// Overwrites its first argument with a matrix times its second.
type Multiply<'a, T> = dyn Fn(&mut [<T as Element>::Acc], &[T]) -> Result<()> + 'a;
