//! The dense product on a microcontroller: no vectors, no caches, and little RAM or flash.
//!
//! One operand is read in place, so it may be in flash. The other is converted into a panel on the
//! stack, one or four columns at a time, and every row of the first operand reuses that panel. A
//! panel and a block of sums take 1 KiB together for `i8` and `f32`, and there is no workspace.
//!
//! With `b` the panel's values less their zero point, `Σ (a − z)·b = Σ a·b − z·Σ b`. So the zero
//! point of the operand that stays in place only changes where a sum starts.
#![allow(unsafe_code)]

#[cfg(arm_dsp)]
mod dsp;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(arm_thumb1)]
mod thumb1;

use core::mem::MaybeUninit;
use core::ops::Range;

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar};

use crate::level::{Side, Source, long};

/// The columns of a wide panel, and the most rows that a kernel takes at a time.
const TILE: usize = 4;

/// How many sums are collected before the epilogue is applied to them.
const SUMS: usize = 128;

/// An operand, with the depth along its rows: A, or the transpose of B.
#[derive(Clone, Copy)]
pub(crate) struct Factor<'a, T: Element> {
    matrix: MatrixView<'a, T>,
    conjugate: bool,
}

impl<'a, T: Element> Factor<'a, T> {
    /// The operand, unless it is packed.
    #[inline(always)]
    pub(crate) fn of(side: &Side<'a, T>) -> Option<Self> {
        let Source::Matrix(matrix) = side.source else {
            return None;
        };
        Some(Self {
            matrix: matrix.transposed(),
            conjugate: side.conversion.conjugate,
        })
    }

    #[inline(always)]
    fn block(self, rows: Range<usize>, depth: Range<usize>) -> Self {
        let matrix = self.matrix.block(rows, depth);
        Self { matrix, ..self }
    }

    /// Whether to leave this operand in place rather than `other`.
    #[inline(always)]
    fn stays_before(&self, other: &Self) -> bool {
        let merit = |matrix: MatrixView<'_, T>| {
            let is_in_order = matrix.has_contiguous_rows();
            (matrix.rows().min(2 * TILE), is_in_order, matrix.rows())
        };
        merit(self.matrix) >= merit(other.matrix)
    }

    /// The element at `at`, as it is summed.
    ///
    /// # Safety
    ///
    /// It must be one of this operand's.
    #[inline(always)]
    unsafe fn read(&self, at: *const T) -> T::Acc {
        // SAFETY: the caller's promise.
        let value = unsafe { *at };
        let is_conjugated = T::DTYPE.is_complex() && self.conjugate;
        if is_conjugated { value.conj() } else { value }.widen()
    }
}

/// A few columns of B, in the form that a core's kernels want.
trait Panel<T: Element> {
    /// The most elements that it holds.
    const CAPACITY: usize;

    fn new() -> Self;

    /// Whether a panel of [`TILE`] columns suits this A.
    fn can_be_wide(_a: MatrixView<'_, T>) -> bool {
        true
    }

    /// Takes in `b` less its zero point.
    ///
    /// # Safety
    ///
    /// `b` must have either one row or [`TILE`] rows, must not be empty, and must have at most
    /// `CAPACITY` elements.
    unsafe fn load(&mut self, b: &Factor<'_, T>, zero_point: T::Acc);

    /// Adds `a · bᵀ` to `sums`, which has a column of equal length for each row of `b`.
    ///
    /// # Safety
    ///
    /// The panel must have been loaded with `b`, and `a` must be as deep and not empty. The columns
    /// of `sums` must hold the rows of `a`, rounded up to a multiple of [`TILE`].
    unsafe fn multiply(&self, a: &Factor<'_, T>, b: &Factor<'_, T>, sums: &mut [T::Acc]);
}

/// `C = epilogue(A·B)`, for sizes that have been checked.
///
/// It is inlined so that the compiler sees the executor, and links nothing for threads if there are
/// none.
#[inline(always)]
pub(crate) fn gemm<T: Element, O: Element<Acc = T::Acc>>(
    c: MatrixViewMut<'_, O>,
    [a, b]: [Factor<'_, T>; 2],
    epilogue: &Epilogue<'_, T::Acc>,
    executor: &dyn Executor,
) {
    let transposed;
    let (mut c, a, b, epilogue) = if a.stays_before(&b) {
        (c, a, b, epilogue)
    } else {
        transposed = epilogue.transposed();
        (c.transposed(), b, a, &transposed)
    };
    let threads = executor.threads();
    if threads <= 1 {
        return band(&mut c, 0, &a, &b, epilogue);
    }
    let height = c.rows().div_ceil(threads).max(TILE);
    executor.for_each(c.row_chunks(height).enumerate(), |(index, mut c)| {
        let top = index * height;
        let a = a.block(top..top + c.rows(), 0..usize::MAX);
        band(&mut c, top, &a, &b, epilogue);
    });
}

/// Computes the output's rows from `first_row` on, with the kernels that suit the core and the type.
#[inline(always)]
fn band<T: Element, O: Element<Acc = T::Acc>>(
    c: &mut MatrixViewMut<'_, O>,
    first_row: usize,
    a: &Factor<'_, T>,
    b: &Factor<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
) {
    #[cfg(arm_dsp)]
    if const { matches!(T::DTYPE, tilewise_core::DType::I8) } {
        return by_panels::<T, O, dsp::Pairs>(c, first_row, a, b, epilogue);
    }
    by_panels::<T, O, portable::Values<T::Acc>>(c, first_row, a, b, epilogue);
}

#[inline(never)]
fn by_panels<T: Element, O: Element<Acc = T::Acc>, P: Panel<T>>(
    c: &mut MatrixViewMut<'_, O>,
    first_row: usize,
    a: &Factor<'_, T>,
    b: &Factor<'_, T>,
    epilogue: &Epilogue<'_, T::Acc>,
) {
    let ([m, n], k) = (c.size(), a.matrix.columns());
    let [a_zero, b_zero] = epilogue.zero_points();
    let (mut panel, mut buffer) = (P::new(), [MaybeUninit::uninit(); SUMS]);
    let mut left = 0;
    while left < n {
        let (width, deepest, tallest) = match n - left >= TILE && P::can_be_wide(a.matrix) {
            true => (TILE, P::CAPACITY / TILE, SUMS / TILE),
            false => (1, P::CAPACITY, SUMS),
        };
        let b = b.block(left..left + width, 0..k);
        let mut starts = [T::Acc::ZERO; TILE];
        if a_zero != T::Acc::ZERO {
            for (column, start) in starts[..width].iter_mut().enumerate() {
                *start = start.minus(a_zero.times(row_sum(b.matrix, column, b_zero)));
            }
        }
        let mut top = 0;
        while top < m {
            let rows = tallest.min(m - top);
            let height = rows.next_multiple_of(TILE);
            let sums = filled(&mut buffer, &starts[..width], height);
            let mut add_terms = |depth: Range<usize>, sums: &mut [T::Acc]| {
                let mut start = depth.start;
                while start < depth.end {
                    let part = start..depth.end.min(start + deepest);
                    let (a, b) = (
                        a.block(top..top + rows, part.clone()),
                        b.block(0..width, part),
                    );
                    // SAFETY: the sizes were chosen to fit. A panel of the whole depth is still
                    // loaded from the first block of rows.
                    unsafe {
                        if top == 0 || k > deepest {
                            panel.load(&b, b_zero);
                        }
                        panel.multiply(&a, &b, sums);
                    }
                    start += deepest;
                }
            };
            if k > const { long::chain(T::DTYPE) } {
                sum_in_chains(sums, k, &mut add_terms);
            } else {
                add_terms(0..k, sums);
            }
            let mut out = c.view_mut().block(top..top + rows, left..left + width);
            epilogue.write_columns(&mut out, (sums, height), [first_row + top, left]);
            top += rows;
        }
        left += width;
    }
}

/// Fills the start of `buffer` with `height` copies of each of `values`, and returns that part.
/// `height` is a multiple of [`TILE`].
#[inline(always)]
fn filled<'a, A: Copy>(
    buffer: &'a mut [MaybeUninit<A>],
    values: &[A],
    height: usize,
) -> &'a mut [A] {
    let buffer = &mut buffer[..values.len() * height];
    for (column, &value) in values.iter().enumerate() {
        for tile in buffer[column * height..][..height].as_chunks_mut().0 {
            *tile = [MaybeUninit::new(value); TILE];
        }
    }
    // SAFETY: every element has just been written.
    unsafe { buffer.assume_init_mut() }
}

/// The sum of a row's elements, each less `zero_point`.
fn row_sum<T: Element>(matrix: MatrixView<'_, T>, row: usize, zero_point: T::Acc) -> T::Acc {
    let values = (0..matrix.columns()).filter_map(|column| matrix.get(row, column));
    values.fold(T::Acc::ZERO, |sum, value| {
        sum.plus(value.widen().minus(zero_point))
    })
}

/// Takes long sums a chain at a time, and carries each chain into `totals`, which start at zero.
#[inline(never)]
fn sum_in_chains<A: Scalar>(
    totals: &mut [A],
    depth: usize,
    add_terms: &mut dyn FnMut(Range<usize>, &mut [A]),
) {
    let (chains, len) = (&mut [A::ZERO; SUMS][..totals.len()], long::chain(A::DTYPE));
    for start in (0..depth).step_by(len) {
        add_terms(start..start + len.min(depth - start), chains);
        long::carry(Isa::PORTABLE, totals, chains);
    }
}
