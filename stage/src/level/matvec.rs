//! A product with one row, whose sums fit on the stack.

use tilewise_core::{Element, MatrixViewMut};

use super::{EpilogueOf, Product, Source};
use crate::kernel::{Kernels, MatrixVector, Write};

/// Long pieces read the matrix in long runs, but take time and stack to clear.
pub(super) fn multiply<T: Element, O: Element<Acc = T::Acc>>(
    product: Product<'_, T, O>,
    kernels: (&Kernels<T>, &Kernels<O>),
    by_columns: bool,
    epilogue: &EpilogueOf<'_, T>,
) {
    if cfg!(target_os = "none") {
        in_pieces::<T, O, 32>(product, kernels, by_columns, epilogue);
    } else if by_columns || product.c.columns() <= 128 {
        in_pieces::<T, O, 128>(product, kernels, by_columns, epilogue);
    } else {
        in_pieces::<T, O, 4096>(product, kernels, by_columns, epilogue);
    }
}

#[inline(never)]
fn in_pieces<T: Element, O: Element<Acc = T::Acc>, const PIECE: usize>(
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
