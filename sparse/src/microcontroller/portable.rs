//! Kernels in plain Rust, for every type and core.

use core::mem::MaybeUninit;
use core::ops::Range;

use tilewise_core::{Element, MatrixView, Scalar};

use super::Rows;
use crate::SparseIndex;
use crate::lanes::centred;
use crate::long_sum::{self, longest_chain};

/// Writes the sums of a CSR matrix's rows from `first` on with the `WIDTH` columns of `b`, one
/// column after the other.
///
/// # Safety
///
/// `a` must have those rows, and as many columns as `b` has rows. The rows of `b` must be
/// contiguous.
#[inline(never)]
pub(super) unsafe fn rows<T: Element, I: SparseIndex, const WIDTH: usize>(
    a: &Rows<'_, T, I>,
    first: usize,
    b: &MatrixView<'_, T>,
    zero_points: [T::Acc; 2],
    sums: &mut [MaybeUninit<T::Acc>],
) {
    let height = sums.len() / WIDTH;
    for row in 0..height {
        // SAFETY: the caller's promises, and a valid matrix's offsets are among its entries.
        unsafe {
            let offset = |row: usize| a.offsets.get_unchecked(first + row).index();
            let span = offset(row)..offset(row + 1);
            let totals: [_; WIDTH] = if span.len() > longest_chain::<T::Acc>() {
                long_row(a, span, b, zero_points)
            } else {
                chain(a, span, b, zero_points)
            };
            each_column::<WIDTH>(
                #[inline(always)]
                |j| _ = sums.get_unchecked_mut(j * height + row).write(totals[j]),
            );
        }
    }
}

/// Calls `step` for each of up to four columns. A build for size does not unroll a loop, and an
/// array that a loop indexes cannot live in registers.
#[inline(always)]
fn each_column<const WIDTH: usize>(mut step: impl FnMut(usize)) {
    const { assert!(WIDTH == 1 || WIDTH == 4) };
    step(0);
    if WIDTH == 4 {
        step(1);
        step(2);
        step(3);
    }
}

/// The products of the entries in `span` with each column of `b`, added one after another.
#[inline(always)]
unsafe fn chain<T: Element, I: SparseIndex, const WIDTH: usize>(
    a: &Rows<'_, T, I>,
    span: Range<usize>,
    b: &MatrixView<'_, T>,
    [a_zero, b_zero]: [T::Acc; 2],
) -> [T::Acc; WIDTH] {
    let (mut sums, stride) = ([T::Acc::ZERO; WIDTH], b.strides()[0]);
    // SAFETY: the caller's promises, and a valid matrix's columns are below its width.
    unsafe {
        let mut value = a.values.as_ptr().add(span.start);
        #[cfg(arm_thumb1)]
        if const { matches!(T::DTYPE, tilewise_core::DType::I8) && I::BITS <= 32 && WIDTH == 1 } {
            let (indices, x) = (a.indices.get_unchecked(span), (b.as_ptr().cast(), stride));
            let zero_points = [bytemuck::cast(a_zero), bytemuck::cast(b_zero)];
            return [bytemuck::cast(super::thumb1::row(indices, value.cast(), x, zero_points));
                WIDTH];
        }
        for column in a.indices.get_unchecked(span) {
            let row = b.as_ptr().offset(column.index() as isize * stride);
            let factor = centred(*value, a_zero);
            each_column::<WIDTH>(
                #[inline(always)]
                |j| sums[j] = sums[j].plus(factor.times(centred(*row.add(j), b_zero))),
            );
            value = value.add(1);
        }
    }
    sums
}

/// [`chain`] for a row whose terms single precision would lose.
#[cold]
unsafe fn long_row<T: Element, I: SparseIndex, const WIDTH: usize>(
    a: &Rows<'_, T, I>,
    span: Range<usize>,
    b: &MatrixView<'_, T>,
    zero_points: [T::Acc; 2],
) -> [T::Acc; WIDTH] {
    let [mut totals, mut lost] = [[T::Acc::ZERO; WIDTH]; 2];
    for block in long_sum::blocks(span, longest_chain::<T::Acc>()) {
        // SAFETY: the caller's promises.
        let sums: [_; WIDTH] = unsafe { chain(a, block, b, zero_points) };
        for j in 0..WIDTH {
            long_sum::add(&mut totals[j], &mut lost[j], sums[j]);
        }
    }
    totals
}

/// Writes the sums of a BSR matrix's rows from `first` on with the one column `x`. They are single
/// chains, which suits integers.
///
/// # Safety
///
/// `a` must have those rows, and as many columns as `x` has rows.
#[inline(never)]
pub(super) unsafe fn block_rows<T: Element, I: SparseIndex>(
    a: &Rows<'_, T, I>,
    first: usize,
    x: &MatrixView<'_, T>,
    [a_zero, x_zero]: [T::Acc; 2],
    sums: &mut [MaybeUninit<T::Acc>],
) {
    let ((height, width), stride) = (a.block, x.strides()[0]);
    #[cfg(arm_dsp)]
    if T::DTYPE == tilewise_core::DType::I8 && I::BITS <= 32 && height == 1 && stride == 1 {
        let zero_points = [a_zero, x_zero];
        // SAFETY: the caller's promises.
        unsafe {
            match width {
                4 => return super::dsp::runs::<_, _, 4>(a, first, x, zero_points, sums),
                16 => return super::dsp::runs::<_, _, 16>(a, first, x, zero_points, sums),
                _ => {}
            }
        }
    }
    let (mut lane, mut line) = (first / height, first % height);
    for out in sums {
        let mut sum = T::Acc::ZERO;
        for block in a.offsets[lane].index()..a.offsets[lane + 1].index() {
            // SAFETY: a valid matrix has each block's index and values, within its width.
            unsafe {
                let left = a.indices.get_unchecked(block).index() * width;
                let mut at = x.as_ptr().offset(left as isize * stride);
                let start = (block * height + line) * width;
                for &value in a.values.get_unchecked(start..start + width) {
                    sum = sum.plus(centred(value, a_zero).times(centred(*at, x_zero)));
                    at = at.wrapping_offset(stride);
                }
            }
        }
        out.write(sum);
        line += 1;
        if line == height {
            (lane, line) = (lane + 1, 0);
        }
    }
}
