//! A product that is taken one row at a time, whose sums fit on the stack.

use tilewise_core::simd::Isa;
use tilewise_core::{Element, MatrixViewMut, Scalar};

use super::{EpilogueOf, Product, Source, corners, long};
use crate::kernel::{Finish, Kernels, MatrixVector, STRIPS, Traversal};

const IS_BARE_METAL: bool = cfg!(target_os = "none");

/// How many columns are summed at a time. A matrix that is read by rows takes `MANY`, so that it is
/// read in long runs. Any other takes `FEW`, since the sums take stack, and time to clear.
const FEW: usize = if IS_BARE_METAL { 32 } else { 256 };
const MANY: usize = if IS_BARE_METAL { FEW } else { 4096 };

pub(super) fn multiply<T: Element>(
    mut product: Product<'_, T>,
    isa: Isa,
    kernels: &Kernels<T>,
    by_columns: bool,
    epilogue: &EpilogueOf<'_, T>,
) {
    let ([rows, columns], depth) = (product.c.size(), product.a.depth());
    // Panels are summed in whole strips, the padding included.
    let (unit, piece) = match product.b.source {
        Source::Panels(_) => {
            let strip = kernels.micro.largest()[1];
            (strip, STRIPS * strip)
        }
        Source::Matrix(_) => (1, if by_columns { FEW } else { MANY }),
    };
    let lanes = if by_columns { kernels.micro.lanes() } else { 1 };
    let chain = long::chain(T::DTYPE).saturating_mul(lanes);
    let is_long = long::is_single(T::DTYPE) && depth > chain;
    let mut multiply = |room: &mut [T::Acc]| {
        // Every row of A is multiplied by one piece of B in turn, while that piece is in the cache.
        for (nth, [left, row]) in corners([columns, rows], [piece, 1]).enumerate() {
            if nth > 0 {
                room.fill(Element::ZERO);
            }
            let Product { c, a, b, origin } = product.block([row, left], [1, piece]);
            let Source::Matrix(vector) = a.source else {
                unreachable!("panels are never a vector");
            };
            let (sums, totals) = room.split_at_mut(room.len() >> u8::from(is_long));
            let sums = &mut sums[..c.size()[1].next_multiple_of(unit)];
            for top in (0..depth).step_by(chain) {
                kernels.matrix_vector(MatrixVector {
                    sums,
                    vector: vector
                        .transposed()
                        .block(0..1, top..top.saturating_add(chain)),
                    matrix: match b.source {
                        Source::Panels(panels) => Traversal::Panels(panels),
                        Source::Matrix(matrix) if by_columns => Traversal::Columns(matrix),
                        Source::Matrix(matrix) => Traversal::Rows(matrix),
                    },
                    top,
                    conversions: [a.conversion, b.conversion],
                });
                if is_long {
                    long::carry(totals, sums);
                }
            }
            let values = &mut if is_long { totals } else { sums }[..c.size()[1]];
            let values = MatrixViewMut::row_vector(values);
            c.write(
                isa,
                Finish {
                    values,
                    epilogue,
                    origin,
                },
            );
        }
    };
    match piece.min(columns.next_multiple_of(unit)) << u8::from(is_long) {
        length if IS_BARE_METAL && !is_long => on_stack::<_, FEW>(length, &mut multiply),
        length if IS_BARE_METAL => on_stack::<_, { 2 * FEW }>(length, &mut multiply),
        length @ ..=64 => on_stack::<_, 64>(length, &mut multiply),
        length @ ..=256 => on_stack::<_, 256>(length, &mut multiply),
        length @ ..=1024 => on_stack::<_, 1024>(length, &mut multiply),
        length if length <= MANY => on_stack::<_, MANY>(length, &mut multiply),
        length => on_stack::<_, { 2 * MANY }>(length, &mut multiply),
    }
}

/// Calls `work` with `length` zeros, of at most `N`.
#[inline(never)]
fn on_stack<A: Scalar, const N: usize>(length: usize, work: &mut dyn FnMut(&mut [A])) {
    work(&mut [A::ZERO; N][..length]);
}
