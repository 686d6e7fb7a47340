//! Sparse times dense on a microcontroller: a block of rows is summed on the stack, and goes
//! through the epilogue. There is no heap or workspace, and only the format in use is linked.
#![allow(unsafe_code)]

#[cfg(arm_dsp)]
mod dsp;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(arm_thumb1)]
mod thumb1;

use core::mem::MaybeUninit;

use tilewise_core::{DType, Element, Epilogue, Executor, MatrixView, MatrixViewMut};

use crate::error::{check_inner, check_operand};
use crate::selection::Selected;
use crate::{Result, SparseIndex, SparseView};

/// The columns of a row-major B that share a pass over the entries.
const TILE: usize = 4;

/// How many sums are collected before the epilogue is applied to them.
const SUMS: usize = 128;

/// The arrays of a valid CSR or BSR matrix. Those of CSR have blocks of 1×1.
#[derive(Clone, Copy)]
struct Rows<'a, T, I> {
    offsets: &'a [I],
    indices: &'a [I],
    values: &'a [T],
    block: (usize, usize),
}

impl<'a, T, I> Rows<'a, T, I> {
    #[inline(always)]
    fn new(offsets: &'a [I], indices: &'a [I], values: &'a [T], block: (usize, usize)) -> Self {
        Self {
            offsets,
            indices,
            values,
            block,
        }
    }
}

/// `C = epilogue(a·B)`, or `None` if there is no kernel here for the format. If `IS_VECTOR`, `b`
/// must be one contiguous column.
///
/// It is inlined so that the compiler sees the format and the executor, and drops what they rule
/// out.
#[inline(always)]
pub(crate) fn multiply<
    T: Element,
    I: SparseIndex,
    O: Element<Acc = T::Acc>,
    const IS_VECTOR: bool,
>(
    c: MatrixViewMut<'_, O>,
    a: &SparseView<'_, T, I>,
    b: MatrixView<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) -> Option<Result<()>> {
    let (shape, rows, kernel): (_, _, SumRows<T, I>) = match a {
        SparseView::Csr(a) => {
            let rows = Rows::new(a.offsets(), a.indices(), a.values(), (1, 1));
            (a.shape(), rows, csr::<T, I, IS_VECTOR>)
        }
        SparseView::Bsr(a) if T::DTYPE == DType::I8 => {
            let rows = Rows::new(a.offsets(), a.indices(), a.values(), a.block());
            (a.shape(), rows, portable::block_rows)
        }
        _ => return None,
    };
    let checked = check_inner(shape, b.size().into())
        .and_then(|()| check_operand("the output", c.size().into(), (shape.0, b.columns())))
        .and_then(|()| Ok(epilogue.check(c.rows(), c.columns())?));
    if checked.is_ok() {
        let is_wide = matches!(a, SparseView::Csr(_));
        let factors = CheckedFactors {
            a: rows,
            b,
            kernel,
            is_wide: is_wide && b.has_contiguous_rows(),
        };
        let threads = executor.threads();
        if threads <= 1 {
            factors.band(c, 0, epilogue);
        } else {
            let height = c.rows().div_ceil(threads);
            executor.for_each(c.row_chunks(height).enumerate(), |(index, c)| {
                factors.band(c, index * height, epilogue);
            });
        }
    }
    Some(checked)
}

/// Writes the sums of a matrix's rows from the given one on with each column of B, one column after
/// the other, given the zero points. The matrix must have those rows, and be as wide as B is tall.
type SumRows<T, I> = unsafe fn(
    &Rows<'_, T, I>,
    usize,
    &MatrixView<'_, T>,
    [<T as Element>::Acc; 2],
    &mut [MaybeUninit<<T as Element>::Acc>],
);

/// Operands whose shapes have been checked.
struct CheckedFactors<'a, T: Element, I> {
    a: Rows<'a, T, I>,
    b: MatrixView<'a, T>,
    kernel: SumRows<T, I>,
    /// Whether the kernel takes [`TILE`] columns as well as one.
    is_wide: bool,
}

impl<T: Element, I: SparseIndex> CheckedFactors<'_, T, I> {
    /// Computes the output's rows from `first_row` on.
    #[inline(never)]
    fn band<O: Element<Acc = T::Acc>>(
        &self,
        mut c: MatrixViewMut<'_, O>,
        first_row: usize,
        epilogue: &Epilogue<'_, T::Acc>,
    ) {
        let ([m, n], zero_points) = (c.size(), epilogue.zero_points());
        let mut buffer = [MaybeUninit::uninit(); SUMS];
        let mut left = 0;
        while left < n {
            let (width, tallest) = match has_wide_kernel::<T>() && self.is_wide && n - left >= TILE
            {
                true => (TILE, SUMS / TILE),
                false => (1, SUMS),
            };
            let b = self.b.block(0..usize::MAX, left..left + width);
            let mut top = 0;
            while top < m {
                let (rows, first) = (tallest.min(m - top), first_row + top);
                let sums = &mut buffer[..rows * width];
                // SAFETY: the shapes have been checked, and a kernel writes every sum.
                let sums = unsafe {
                    (self.kernel)(&self.a, first, &b, zero_points, sums);
                    sums.assume_init_ref()
                };
                let mut out = c.view_mut().block(top..top + rows, left..left + width);
                epilogue.write_columns(&mut out, (sums, rows), [first, left]);
                top += rows;
            }
            left += width;
        }
    }
}

/// Whether a kernel takes four columns at once. For `i8` on Arm none does, since assembly for one
/// column at a time is faster than the compiler's loop over four.
const fn has_wide_kernel<T: Element>() -> bool {
    !(cfg!(any(arm_dsp, arm_thumb1)) && matches!(T::DTYPE, DType::I8))
}

/// The [`SumRows`] of CSR, by the best loop that the core has.
unsafe fn csr<T: Element, I: SparseIndex, const IS_VECTOR: bool>(
    a: &Rows<'_, T, I>,
    first: usize,
    b: &MatrixView<'_, T>,
    zero_points: [T::Acc; 2],
    sums: &mut [MaybeUninit<T::Acc>],
) {
    // SAFETY: the caller's promises.
    unsafe {
        #[cfg(arm_dsp)]
        if const { matches!(T::DTYPE, DType::I8) && I::BITS <= 32 }
            && (IS_VECTOR || dsp::can_read(b))
        {
            return dsp::rows(a, first, b, zero_points, sums);
        }
        if !IS_VECTOR && has_wide_kernel::<T>() && b.columns() == TILE {
            portable::rows::<_, _, TILE>(a, first, b, zero_points, sums);
        } else {
            portable::rows::<_, _, 1>(a, first, b, zero_points, sums);
        }
    }
}

/// The record of a `product` that [`multiply`] has taken.
pub(crate) const fn selected(product: &'static str) -> Selected {
    Selected::only(product, "microcontroller", "the core has no vector unit")
}
