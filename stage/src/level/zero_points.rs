//! The zero points of `i8` operands whose bytes are multiplied as they are.
//!
//! The kernels then sum `(a − p)·b`, where p is what packing subtracts from A, in place of
//! `(a − zₐ)·(b − z_b)`. The difference is `(p − zₐ)·Σ(b − z_b)` for each column, plus
//! `−z_b·Σ(a − p)` for each row. Integer sums are exact in any order, so C simply starts from those.

use tilewise_core::simd::{Isa, MAX_LANES};
use tilewise_core::{Element, MatrixView, MatrixViewMut, Scalar};

use super::{EpilogueOf, Product, Side, Source, matvec};
use crate::kernel::{Conversion, Kernels, Output};

/// How many sums are taken at a time, and how many terms of each.
const PIECE: usize = 1024;

/// `C = alpha · difference + beta · C`, for operands whose A is packed with `packed`.
#[inline(never)]
pub(super) fn start<T: Element>(
    isa: Isa,
    kernels: &Kernels<T>,
    mut c: MatrixViewMut<'_, T::Acc>,
    [a, b]: [Side<'_, T>; 2],
    packed: Conversion<T::Acc>,
    [alpha, beta]: [T::Acc; 2],
) {
    let per_column = alpha.times(packed.zero_point.minus(a.conversion.zero_point));
    let per_row = alpha.times(T::Acc::ZERO.minus(b.conversion.zero_point));
    let (a, mut terms) = (a.converted(packed), [T::Acc::ZERO; PIECE]);
    for (nth, mut c) in c.view_mut().column_chunks(PIECE).enumerate() {
        let terms = &mut terms[..c.columns()];
        sum(isa, kernels, terms, b, nth * PIECE, per_column);
        for row in 0..c.rows() {
            let values = c.row_mut(row).expect("its rows are contiguous");
            if beta == T::Acc::ZERO {
                values.copy_from_slice(terms);
            } else {
                for (value, &term) in values.iter_mut().zip(&*terms) {
                    *value = value.times(beta).plus(term);
                }
            }
        }
    }
    if per_row == T::Acc::ZERO {
        return;
    }
    for (nth, mut c) in c.row_chunks(PIECE).enumerate() {
        let terms = &mut terms[..c.rows()];
        sum(isa, kernels, terms, a, nth * PIECE, per_row);
        for (row, &term) in terms.iter().enumerate() {
            for value in c.row_mut(row).expect("its rows are contiguous") {
                *value = value.plus(term);
            }
        }
    }
}

/// `factor` times the sums along k of the operand's columns from `first` on.
fn sum<T: Element>(
    isa: Isa,
    kernels: &Kernels<T>,
    sums: &mut [T::Acc],
    side: Side<'_, T>,
    first: usize,
    factor: T::Acc,
) {
    sums.fill(T::Acc::ZERO);
    if factor == T::Acc::ZERO {
        return;
    }
    let (mut side, mut skipped) = (side.columns(first, sums.len()), 0);
    let by_columns = match &mut side.source {
        Source::Panels(panels) => {
            // Panels are read in whole vectors, so a few columns to the left may have to be summed.
            skipped = panels.first_column % MAX_LANES;
            panels.first_column -= skipped;
            panels.columns += skipped;
            false
        }
        Source::Matrix(matrix) if matrix.transposed().has_contiguous_rows() => true,
        Source::Matrix(matrix) if matrix.has_contiguous_rows() => false,
        Source::Matrix(matrix) => {
            for (column, sum) in sums.iter_mut().enumerate() {
                let terms = (0..matrix.rows()).filter_map(|row| matrix.get(row, column));
                let terms = terms.map(|term| side.conversion.apply(term.widen()));
                *sum = terms.fold(T::Acc::ZERO, Scalar::plus).times(factor);
            }
            return;
        }
    };
    let mut room = [T::Acc::ZERO; PIECE + MAX_LANES];
    let room = &mut room[..skipped + sums.len()];
    let (ones, adding) = (
        [T::ONE; PIECE],
        EpilogueOf::<T>::linear(factor, T::Acc::ONE),
    );
    for top in (0..side.depth()).step_by(PIECE) {
        let side = side.rows(top..top + PIECE);
        let ones = Side {
            source: Source::Matrix(MatrixView::column_vector(&ones[..side.depth()])),
            conversion: Conversion::NONE,
        };
        let sums = Output::new(MatrixViewMut::row_vector(&mut *room));
        let product = Product::new(sums, [ones, side]);
        matvec::multiply(product.into(), isa, kernels, by_columns, &adding);
    }
    sums.copy_from_slice(&room[skipped..]);
}
