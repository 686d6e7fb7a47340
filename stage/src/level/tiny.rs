//! Runs of products so small that finding each one's matrices would take longer than multiplying.
#![allow(unsafe_code)]

use tilewise_core::simd::Isa;
use tilewise_core::{Element, MatrixViewMut, Scalar};

use super::batch::BatchAxis;
use super::{EpilogueOf, Product, Source, corners, direct};
use crate::kernel::{Ahead, Finish, Kernels};

/// How many products are worked on side by side.
const SIDE_BY_SIDE: usize = if cfg!(target_os = "none") { 8 } else { 128 };

/// Computes the same element of many products at a time, for matrices too small to fill a vector.
/// The epilogue must be linear, since it is not told where the elements lie.
///
/// # Safety
///
/// Stepping along `run` from `first` must lead to products that are borrowed in the same way, and
/// that nothing else writes.
#[inline(never)]
pub(super) unsafe fn side_by_side<T: Element>(
    first: Product<'_, T>,
    run: BatchAxis,
    isa: Isa,
    epilogue: &EpilogueOf<'_, T>,
) {
    let ([c_step, a_step, b_step], mut room) = (run.strides, [T::Acc::ZERO; SIDE_BY_SIDE]);
    for start in (0..run.size).step_by(SIDE_BY_SIDE) {
        // SAFETY: the caller's promise.
        let mut product = unsafe { first.shifted(run.strides.map(|step| step * start as isize)) };
        let (Source::Matrix(a), Source::Matrix(b)) = (product.a.source, product.b.source) else {
            unreachable!("panels are never so small");
        };
        let conversions = [product.a.conversion, product.b.conversion];
        let sums = &mut room[..SIDE_BY_SIDE.min(run.size - start)];
        for position @ [row, column] in corners(product.c.size(), [1, 1]) {
            sums.fill(Element::ZERO);
            for step in 0..a.rows() {
                let mut x = a.block(step..step + 1, row..row + 1).as_ptr();
                let mut y = b.block(step..step + 1, column..column + 1).as_ptr();
                for sum in &mut *sums {
                    // SAFETY: each points at an element of one of the run's products.
                    let (left, right) = unsafe { ((*x).widen(), (*y).widen()) };
                    *sum = sum.plus(
                        conversions[0]
                            .apply(left)
                            .times(conversions[1].apply(right)),
                    );
                    (x, y) = (
                        x.wrapping_byte_offset(a_step),
                        y.wrapping_byte_offset(b_step),
                    );
                }
            }
            // SAFETY: the caller's promise.
            let out = unsafe { product.c.across(position, sums.len(), c_step) };
            let finished = Finish {
                values: MatrixViewMut::row_vector(&mut *sums),
                epilogue,
                origin: [0, 0],
            };
            out.write(isa, finished);
        }
    }
}

/// Calls the micro-kernels on each product in turn. They must be able to use its matrices in place.
///
/// # Safety
///
/// As for [`side_by_side`].
#[inline(never)]
pub(super) unsafe fn in_turn<T: Element>(
    first: Product<'_, T>,
    run: BatchAxis,
    kernels: &Kernels<T>,
    epilogue: &EpilogueOf<'_, T>,
) {
    for nth in 0..run.size as isize {
        // SAFETY: the caller's promise.
        let Product { c, a, b, .. } = unsafe { first.shifted(run.strides.map(|step| step * nth)) };
        let (Some(a), Some(b)) = (a.ready(), b.ready()) else {
            unreachable!("the schedule was made for these operands");
        };
        direct(
            kernels,
            c.into_sums(),
            [a, b],
            epilogue,
            [0, 0],
            Ahead::NOTHING,
        );
    }
}
