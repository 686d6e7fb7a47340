//! A thin product: a few rows times a large matrix, in pieces whose sums fit on the stack.

use tilewise_core::simd::{Isa, MAX_LANES};
use tilewise_core::{DType, Element};

use super::{EpilogueOf, Product, Side, Source, even_piece, long, matrix, padded_stride, stack};
use crate::kernel::{
    FewRows, Finish, Kernels, Output, THIN_DEPTH_UNIT, ThinProduct, Traversal, stored_terms,
};

const IS_BARE_METAL: bool = cfg!(target_os = "none");

/// The most rows that a thin product can have.
pub(crate) const MOST_ROWS: usize = if IS_BARE_METAL { 1 } else { 32 };

/// The bytes of converted factors, and of sums, that are worked on at a time. A kernel goes over
/// one or the other again and again, so each should fit the first-level cache.
const FACTOR_BYTES: usize = if IS_BARE_METAL { 512 } else { 32 << 10 };
const SUM_BYTES: usize = FACTOR_BYTES;

/// The words of a panel that are read at a time. The next panels are prefetched meanwhile, and so
/// both must fit the second-level cache with room to spare.
const PANEL_WORDS: usize = 512;

/// Weights of up to this many bytes are likely to be in a cache, and are not prefetched.
const NEAR: usize = 1 << 20;

/// A [`Product`] whose A is a few rows.
pub(super) struct Thin<'a, T: Element> {
    pub(super) c: Output<'a, T::Acc>,
    pub(super) rows: FewRows<'a, T>,
    pub(super) b: Side<'a, T>,
    pub(super) origin: [usize; 2],
}

impl<'a, T: Element> From<Product<'a, T>> for Thin<'a, T> {
    #[inline(always)]
    fn from(Product { c, a, b, origin }: Product<'a, T>) -> Self {
        let Source::Matrix(columns) = a.source else {
            unreachable!("panels are never the few rows");
        };
        let rows = FewRows::Stored(columns.transposed(), a.conversion);
        Self { c, rows, b, origin }
    }
}

/// Multiplies, reading B by its columns or else by its rows or panels.
pub(super) fn multiply<T: Element>(
    mut product: Thin<'_, T>,
    isa: Isa,
    kernels: &Kernels<T>,
    by_columns: bool,
    epilogue: &EpilogueOf<'_, T>,
) {
    let ([rows, columns], depth) = (product.c.size(), product.b.depth());
    let size = size_of::<T::Acc>();
    // Converted `i8` take at most two bytes each.
    let per_factor = if T::DTYPE == DType::I8 { 2 } else { size };
    // Each lane of a column has a chain of its own.
    let lanes = if by_columns { kernels.micro.lanes() } else { 1 };
    let chain = long::chain(T::DTYPE).saturating_mul(lanes);
    let mut pass = (FACTOR_BYTES / per_factor / rows).min(chain);
    if let Source::Panels(_) = product.b.source {
        pass = pass.min(PANEL_WORDS * stored_terms(T::DTYPE));
    }
    let pass = even_piece(depth, pass, THIN_DEPTH_UNIT);
    let is_long = long::is_single(T::DTYPE) && depth > chain;
    // Wider pieces make longer runs of the weights. A long sum needs half the room for its totals.
    let piece = even_piece(
        columns,
        (SUM_BYTES >> u8::from(is_long)) / size / rows,
        MAX_LANES,
    );
    let stride = padded_stride(piece, size);
    // One row of wide elements has so little to compute that the hardware keeps ahead by itself.
    let bytes = columns.saturating_mul(depth).saturating_mul(size_of::<T>());
    let is_far = bytes > NEAR && (rows > 1 || size_of::<T>() < size);

    let (factor_room, sum_room) = (rows * pass * per_factor / size, rows * stride);
    let (whole_b, length) = (product.b, factor_room + (sum_room << u8::from(is_long)));
    stack::with_zeros(length, &mut |room| {
        let (room, all_sums) = room.split_at_mut(factor_room);
        for left in (0..columns).step_by(piece) {
            if left > 0 {
                all_sums.fill(Element::ZERO);
            }
            let (sums, totals) = all_sums.split_at_mut(sum_room);
            let c = product.c.block(0..rows, left..left + piece);
            let (b, origin) = (
                whole_b.columns(left, c.size()[1]),
                [product.origin[0], product.origin[1] + left],
            );
            for top in (0..depth).step_by(pass) {
                let next = match top + pass {
                    below if below < depth => [below, left],
                    _ => [0, (left + piece).min(columns - 1)],
                };
                kernels.thin(ThinProduct {
                    sums,
                    stride,
                    factors: product.rows.steps(top..top + pass),
                    room,
                    weights: traversal(b.rows(top..top + pass), by_columns),
                    conversion: b.conversion,
                    next: is_far.then(|| whole_b.address(next)),
                });
                if is_long {
                    long::carry(isa, totals, sums);
                }
            }
            let values = matrix(if is_long { totals } else { sums }, c.size(), stride);
            let finished = Finish {
                values,
                epilogue,
                origin,
            };
            c.write(isa, finished);
        }
    });
}

fn traversal<T: Element>(weights: Side<'_, T>, by_columns: bool) -> Traversal<'_, T> {
    match weights.source {
        Source::Panels(panels) => Traversal::Panels(panels),
        Source::Matrix(matrix) if by_columns => Traversal::Columns(matrix),
        Source::Matrix(matrix) => Traversal::Rows(matrix),
    }
}
