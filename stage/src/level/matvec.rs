//! A product with one row, whose sums fit on the stack.

use tilewise_core::{Element, MatrixViewMut};

use super::{EpilogueOf, Product, Source};
use crate::kernel::{Kernels, MatrixVector, Write};

/// The elements of the output that are summed at a time.
const PIECE: usize = if cfg!(target_os = "none") { 32 } else { 2048 };

pub(super) fn multiply<T: Element, O: Element<Acc = T::Acc>>(
    product: Product<'_, T, O>,
    (kernels, writer): (&Kernels<T>, &Kernels<O>),
    by_columns: bool,
    epilogue: &EpilogueOf<'_, T>,
) {
    for Product {
        c: out,
        a,
        b,
        origin,
    } in product.blocks([1, PIECE])
    {
        let (Source::Matrix(vector), Source::Matrix(matrix)) = (a.source, b.source) else {
            unreachable!("packed operands take another method");
        };
        let sums = &mut [Element::ZERO; PIECE][..out.columns()];
        kernels.matrix_vector(MatrixVector {
            sums,
            vector: vector.transposed(),
            matrix,
            conversions: [a.conversion, b.conversion],
            by_columns,
        });
        writer.write(Write {
            out,
            sums: MatrixViewMut::row_vector(sums),
            epilogue,
            origin,
        });
    }
}
