//! Sums that are taken apart from the output: because the micro-kernel cannot write it, or because
//! k is cut into slices.
//!
//! Each slice is summed from zero, and the slices' sums are added in order. The slices depend on
//! the shape alone, so the bits are the same whether one thread takes them in turn, as here, or
//! several take one each and then [`add_slices`].

use tilewise_core::simd::Isa;
use tilewise_core::{DType, Element, MatrixView, Scalar};

use super::long::{self, Totals};
use super::{ALIGNMENT, EpilogueOf, Product, aligned, corners, matrix, padded_stride, stack};
use crate::kernel::{Finish, Output};

/// How many sums of a row [`add_slices`] takes at a time.
pub(super) const PIECE: usize = if cfg!(target_os = "none") { 16 } else { 256 };

/// The block of C that a thread sums at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Apart {
    pub(crate) block: [usize; 2],
    pub(crate) slices: usize,
}

impl Apart {
    /// The workspace that it takes in a product of this type.
    pub(crate) fn bytes(&self, dtype: DType) -> usize {
        let size = dtype.accumulator().size();
        let block = padded_stride(self.block[1], size).saturating_mul(self.block[0]);
        let blocks = 1 + usize::from(self.slices > 1) * long::totals_room(dtype, self.slices);
        block
            .saturating_mul(blocks * size)
            .saturating_add(ALIGNMENT)
    }

    /// Computes a product in slices of `slice` steps. `sum` writes a part's plain sums to its C.
    #[inline(never)]
    pub(super) fn multiply<T: Element>(
        &self,
        mut product: Product<'_, T>,
        (isa, slice): (Isa, usize),
        epilogue: &EpilogueOf<'_, T>,
        workspace: &mut [u8],
        sum: &mut dyn FnMut(Product<'_, T>),
    ) {
        let stride = padded_stride(self.block[1], size_of::<T::Acc>());
        let (sums, totals) = aligned(workspace).split_at_mut(self.block[0] * stride);
        for corner in corners(product.c.size(), self.block) {
            let Product { c, a, b, origin } = product.block(corner, self.block);
            let sums = &mut sums[..c.size()[0] * stride];
            let mut totals =
                (self.slices > 1).then(|| Totals::new(totals, sums.len(), self.slices));
            for top in (0..a.depth().max(1)).step_by(slice) {
                let steps = top..top.saturating_add(slice);
                let sides = [a.rows(steps.clone()), b.rows(steps)];
                sum(Product::new(
                    Output::new(matrix(sums, c.size(), stride)),
                    sides,
                ));
                if let Some(totals) = &mut totals {
                    totals.add(isa, sums);
                }
            }
            let values = matrix(totals.map_or(sums, Totals::into_values), c.size(), stride);
            let finished = Finish {
                values,
                epilogue,
                origin,
            };
            c.write(isa, finished);
        }
    }
}

/// Writes a piece of a row of C from the sums of its slices, each of which is a row of `slices`.
pub(super) fn add_slices<A: Scalar>(
    c: Output<'_, A>,
    slices: MatrixView<'_, A>,
    isa: Isa,
    epilogue: &EpilogueOf<'_, A>,
    origin: [usize; 2],
) {
    let (mut c, length) = (Some(c), slices.columns());
    stack::with_zeros(
        length * long::totals_room(A::DTYPE, slices.rows()),
        &mut |room| {
            let mut totals = Totals::new(room, length, slices.rows());
            for slice in 0..slices.rows() {
                totals.add(isa, slices.row(slice).expect("its rows are contiguous"));
            }
            let finished = Finish {
                values: matrix(totals.into_values(), [1, length], length),
                epilogue,
                origin,
            };
            c.take().expect("it is called once").write(isa, finished);
        },
    );
}
