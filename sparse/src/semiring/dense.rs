//! A sparse matrix times a dense one.
//!
//! `rows` pulls each result through a row of the sparse factor, so positions that the mask leaves out cost
//! nothing but writing the identity. `columns` pushes each row of the dense factor along a column of the
//! sparse one. It serves a factor that is stored by columns, since transposing that would take several
//! times as long as a narrow product.

use alloc::vec::Vec;
use core::iter::repeat_n;
use core::ops::Range;

use tilewise_core::{Element, Executor, MatrixView, MatrixViewMut};

use super::factor::Lines;
use super::{Algebra, Factor, Loops, Mask};
use crate::error::{check_inner, check_operand};
use crate::memory::{check_limit, collect, zeroed};
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::split::{Bands, try_share, with_rows};
use crate::{Result, SparseIndex, SparseOptions};

kernel_set! {
    /// The kernels for a dense result.
    DenseKernel of "SpMM over a semiring" {
        Rows = "rows",
        Columns = "columns",
    }
}

/// The most dense columns for which pushing beats transposing. It is lower for several threads, which
/// can always share a pull, but a push only if the sparse columns are long.
fn widest_pushed(executor: &dyn Executor) -> usize {
    if executor.threads() > 1 { 2 } else { 8 }
}

/// Overwrites `c` with `a · b` over a semiring, on the threads of the options' executor. A vector is
/// a view of one column. It returns the kernel that ran.
///
/// `c` gets the sum's identity where no term arises, and where the mask leaves a position out.
/// `a` is copied unless it is stored by rows, or by columns beside a narrow `b`. `b` is copied unless it is
/// contiguous and row-major.
///
/// # Errors
/// If the shapes do not fit, a forced kernel is unknown, or a copy is over the memory limit. Also if
/// a sum does not fit `T`, and `c` may then have been written in part.
pub fn spmm<T: Element, I: SparseIndex>(
    semiring: &impl Algebra<T>,
    c: MatrixViewMut<'_, T>,
    a: Factor<'_, T, I>,
    b: MatrixView<'_, T>,
    mask: Mask<'_, I>,
    options: SparseOptions<'_>,
) -> Result<Selected> {
    spmm_by(semiring.loops(), c, a, b, mask, &options)
}

/// [`spmm`], compiled once for all the semirings with one type of sums.
pub(crate) fn spmm_by<T: Element, I: SparseIndex, S: Copy>(
    loops: &dyn Loops<T, I, S>,
    c: MatrixViewMut<'_, T>,
    a: Factor<'_, T, I>,
    b: MatrixView<'_, T>,
    mask: Mask<'_, I>,
    options: &SparseOptions<'_>,
) -> Result<Selected> {
    let (height, width) = (a.shape().0, b.columns());
    check_inner(a.shape(), b.size().into())?;
    check_operand("the output", c.size().into(), (height, width))?;
    mask.check((height, width))?;
    let sums = (height as u64).saturating_mul(width as u64);
    let is_pushed = a.has_columns()
        && width <= widest_pushed(options.executor)
        && sums <= options.room(size_of::<S>());
    let choice = options.select(|| match is_pushed {
        true => {
            DenseKernel::Columns.because("transposing would cost more than so narrow a product")
        }
        false => DenseKernel::Rows.because("the other factor is dense"),
    })?;
    if c.is_empty() {
        return Ok(choice.erased());
    }

    let copy = row_major_copy(b, options.memory_limit)?;
    let elements = b.as_slice().unwrap_or(&copy);
    let product = Product {
        loops,
        b: Dense { elements, width },
        mask,
        executor: options.executor,
    };
    match choice.kernel {
        DenseKernel::Rows => product.pull(c, a.rows(options)?.lines())?,
        DenseKernel::Columns => {
            check_limit::<S>(sums, options.memory_limit)?;
            product.push(c, a.transposed().rows(options)?.lines())?;
        }
    }
    Ok(choice.erased())
}

/// All of a product but its output and its sparse factor.
struct Product<'a, T: Element, I, S> {
    loops: &'a dyn Loops<T, I, S>,
    b: Dense<'a, T>,
    mask: Mask<'a, I>,
    executor: &'a dyn Executor,
}

impl<T: Element, I: SparseIndex, S: Copy> Product<'_, T, I, S> {
    fn pull(&self, c: MatrixViewMut<'_, T>, a: Lines<'_, T, I>) -> Result<()> {
        let Self { loops, b, .. } = *self;
        let work_before = |row| a.pattern.work_before(row).saturating_mul(b.width as u64);
        let bands = Bands::new(c.rows(), self.executor, &work_before);
        try_share(self.executor, &mut with_rows(bands, c), &|(rows, c)| {
            self.write_wanted(c, rows, |part, rows, columns| {
                loops.multiply_dense(part, (a, rows), (b, columns))
            })
        })
    }

    /// Each thread takes from every column the entries in its band of rows, so terms are still added in order.
    fn push(&self, c: MatrixViewMut<'_, T>, columns: Lines<'_, T, I>) -> Result<()> {
        let (Self { loops, b, .. }, pattern) = (self, columns.pattern);
        let bands = Bands::of_columns(pattern.shape(), pattern.nnz(), self.executor, &|row| {
            row as u64
        });
        try_share(self.executor, &mut with_rows(bands, c), &|(band, c)| {
            let mut sums = collect(repeat_n(loops.empty_sum(), band.len() * b.width))?;
            loops.push_dense(&mut sums, (columns, band.clone()), *b);
            self.write_wanted(c, band.clone(), |mut part, rows, columns| {
                for (down, row) in rows.enumerate() {
                    let sums = &sums[(row - band.start) * b.width..];
                    for (across, column) in columns.clone().enumerate() {
                        let value = loops.value(sums[column], row, column)?;
                        part.get_mut(down, across)
                            .into_iter()
                            .for_each(|x| *x = value);
                    }
                }
                Ok(())
            })
        })
    }

    /// Lets `write` fill each wanted part of `c`, given the part's rows and columns in the result. `c` holds
    /// these `rows`, and gets the identity elsewhere.
    fn write_wanted(
        &self,
        mut c: MatrixViewMut<'_, T>,
        rows: Range<usize>,
        write: impl Fn(MatrixViewMut<'_, T>, Range<usize>, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let width = self.b.width;
        if let Mask::All = self.mask {
            return write(c, rows, 0..width);
        }
        let identity = self.loops.value(self.loops.empty_sum(), rows.start, 0)?;
        for (nth, row) in rows.enumerate() {
            for column in 0..width {
                c.get_mut(nth, column)
                    .into_iter()
                    .for_each(|x| *x = identity);
            }
            self.mask.try_for_each_stretch(row, 0..width, |columns| {
                let part = c.view_mut().block(nth..nth + 1, columns.clone());
                write(part, row..row + 1, columns)
            })?;
        }
        Ok(())
    }
}

/// The elements in row-major order, or none if they lie so already.
fn row_major_copy<T: Element>(b: MatrixView<'_, T>, limit: u64) -> Result<Vec<T>> {
    let len = match b.as_slice() {
        Some(_) => 0,
        None => b.rows().saturating_mul(b.columns()),
    };
    check_limit::<T>(len as u64, limit)?;
    let mut copy = zeroed(len)?;
    for (row, elements) in copy.chunks_mut(b.columns()).enumerate() {
        for (column, element) in elements.iter_mut().enumerate() {
            *element = b.get(row, column).unwrap_or_default();
        }
    }
    Ok(copy)
}

/// A dense factor, in row-major order without gaps.
#[derive(Clone, Copy, Debug)]
pub struct Dense<'a, T> {
    elements: &'a [T],
    pub(super) width: usize,
}

impl<'a, T: Element> Dense<'a, T> {
    #[inline(always)]
    pub(super) fn get(&self, row: usize, column: usize) -> T {
        self.elements[row * self.width + column]
    }

    /// The elements from this position on.
    #[inline(always)]
    pub(super) fn row_from(&self, row: usize, column: usize) -> &'a [T] {
        &self.elements[row * self.width + column..]
    }
}
