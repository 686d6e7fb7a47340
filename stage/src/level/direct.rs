//! The smallest products: calls of the micro-kernels on the caller's own matrices.

use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut, Scalar};

use super::long;
use crate::kernel::{Ahead, Finish, Kernels, TileProduct};

/// Multiplies operands that are given as depth × width. B and C must have contiguous rows.
#[inline(always)]
pub(crate) fn direct<T: Element<Acc = A>, A: Scalar>(
    kernels: &Kernels<T>,
    mut c: MatrixViewMut<'_, A>,
    [mut a, mut b]: [MatrixView<'_, A>; 2],
    epilogue: &Epilogue<'_, A>,
    origin: [usize; 2],
    ahead: Ahead,
) {
    let (chain, mut beta) = (long::chain(A::DTYPE), epilogue.beta());
    loop {
        let ((a_top, a_rest), (b_top, b_rest)) = (a.split_rows(chain), b.split_rows(chain));
        kernels.micro.multiply(TileProduct {
            c: c.view_mut(),
            a: a_top.transposed(),
            b: b_top,
            alpha: epilogue.alpha(),
            beta,
            ahead,
        });
        if a.rows() <= chain {
            break;
        }
        (a, b, beta) = (a_rest, b_rest, A::ONE);
    }
    if !epilogue.is_linear() {
        kernels.finish(Finish {
            values: c,
            epilogue,
            origin,
        });
    }
}
