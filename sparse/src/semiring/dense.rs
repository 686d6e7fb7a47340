//! A sparse matrix times a dense one, row by row. Positions that the mask leaves out cost nothing
//! but writing the identity.

use alloc::vec::Vec;

use tilewise_core::{Element, MatrixView, MatrixViewMut};

use super::{Algebra, Factor, Loops, Mask};
use crate::error::{check_inner, check_operand};
use crate::memory::{check_limit, zeroed};
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::split::{Bands, try_share, with_rows};
use crate::{Result, SparseIndex, SparseOptions};

kernel_set! {
    /// The kernels for a dense result.
    DenseKernel of "SpMM over a semiring" {
        Rows = "rows",
    }
}

/// Overwrites `c` with `a · b` over a semiring, on the threads of the options' executor. A vector is
/// a view of one column. It returns the kernel that ran.
///
/// `c` gets the sum's identity where no term arises, and where the mask leaves a position out.
/// `a` is copied unless it is stored by rows, and `b` unless it is contiguous and row-major.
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
    let choice = options.select(|| DenseKernel::Rows.because("the other factor is dense"))?;
    if c.is_empty() {
        return Ok(choice.erased());
    }

    let (a, copy) = (a.rows(options)?, row_major_copy(b, options.memory_limit)?);
    let (a, elements) = (a.lines(), b.as_slice().unwrap_or(&copy));
    let b = Dense { elements, width };
    let work_before = |row| a.pattern.work_before(row).saturating_mul(width as u64);
    let bands = Bands::new(height, options.executor, &work_before);
    try_share(options.executor, &mut with_rows(bands, c), &|(
        rows,
        mut c,
    )| {
        if let Mask::All = mask {
            return loops.multiply_dense(c, (a, rows), (b, 0..width));
        }
        let identity = loops.value(loops.empty_sum(), rows.start, 0)?;
        for (nth, row) in rows.enumerate() {
            for column in 0..width {
                c.get_mut(nth, column)
                    .into_iter()
                    .for_each(|x| *x = identity);
            }
            mask.try_for_each_stretch(row, 0..width, |columns| {
                let part = c.view_mut().block(nth..nth + 1, columns.clone());
                loops.multiply_dense(part, (a, row..row + 1), (b, columns))
            })?;
        }
        Ok(())
    })?;
    Ok(choice.erased())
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
    width: usize,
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
