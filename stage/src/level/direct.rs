//! Products with a small B: calls of the micro-kernels on the caller's own matrices, or on copies on
//! the stack.

use tilewise_core::simd::Isa;
use tilewise_core::{DType, Element, Epilogue, MatrixView, MatrixViewMut, Mnk, Scalar};

use super::{ALIGNMENT, EpilogueOf, Product, Side, Source, matrix, stack};
use crate::kernel::{Ahead, Finish, Kernels, LeastExponent, Pack, TileProduct};

/// A tall A is taken this many rows at a time. They then stay in the first-level cache for every
/// strip of B. It is a multiple of each kernel's height.
pub(crate) const BAND: usize = 96;

/// Multiplies operands that are given as depth × width, and that one pass along k covers. B and C
/// must have contiguous rows.
#[inline(always)]
pub(crate) fn direct<T: Element<Acc = A>, A: Scalar>(
    kernels: &Kernels<T>,
    mut c: MatrixViewMut<'_, A>,
    [a, b]: [MatrixView<'_, A>; 2],
    epilogue: &Epilogue<'_, A>,
    origin: [usize; 2],
    ahead: Ahead,
) {
    kernels.micro.multiply(TileProduct {
        c: c.view_mut(),
        a: a.transposed(),
        b,
        alpha: epilogue.alpha(),
        beta: epilogue.beta(),
        ahead,
    });
    if !epilogue.is_linear() {
        kernels.finish(Finish {
            values: c,
            epilogue,
            origin,
        });
    }
}

/// Which of A, B and C the micro-kernel cannot use where they lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Copies(pub(crate) [bool; 3]);

impl Copies {
    /// Whether the copies of a small B, and of one band of A and C, fit on the stack.
    pub(crate) fn fit(self, Mnk { m, n, k }: Mnk, dtype: DType) -> bool {
        let words = if dtype == DType::I8 { k.div_ceil(2) } else { k };
        let size = dtype.accumulator().size();
        let lengths = self.lengths(Mnk::new(m, n, words), size);
        lengths.iter().sum::<usize>() * size <= stack::BYTES
    }

    /// The elements in each copy, whose rows start on cache lines. `k` counts words.
    fn lengths(self, Mnk { m, n, k }: Mnk, size: usize) -> [usize; 3] {
        let [n_stride, k_stride] = [n, k].map(|side| side.next_multiple_of(ALIGNMENT / size));
        let m = m.min(BAND);
        let lengths = [m * k_stride, k * n_stride, m * n_stride];
        [0, 1, 2].map(|nth| if self.0[nth] { lengths[nth] } else { 0 })
    }

    /// Multiplies the copies. The kernels must be able to apply the operands' conversions. A band
    /// in which they could flush a subnormal is left to those that have no extension.
    pub(super) fn multiply<T: Element>(
        self,
        mut product: Product<'_, T>,
        isa: Isa,
        kernels: &Kernels<T>,
        epilogue: &EpilogueOf<'_, T>,
    ) {
        let ([m, n], mut top) = (product.c.size(), 0);
        while top < m {
            top += self.bands(product.block([top, 0], [m, n]), isa, kernels, epilogue);
            if top < m {
                let band = product.block([top, 0], [BAND, n]);
                top += self.bands(band, isa, Kernels::on(isa), epilogue);
            }
        }
    }

    /// Copies B and multiplies each band by it, until the kernels could flush a subnormal. Returns
    /// the number of rows that are done.
    #[inline(never)]
    fn bands<T: Element>(
        self,
        mut product: Product<'_, T>,
        isa: Isa,
        kernels: &Kernels<T>,
        epilogue: &EpilogueOf<'_, T>,
    ) -> usize {
        let ([m, n], words) = (product.c.size(), product.a.depth().div_ceil(kernels.terms));
        let lengths = self.lengths(Mnk::new(m, n, words), size_of::<T::Acc>());
        let mut top = 0;
        stack::with_zeros(lengths.iter().sum(), &mut |room| {
            let (a_room, room) = room.split_at_mut(lengths[0]);
            let (b_room, c_room) = room.split_at_mut(lengths[1]);
            let mut b_copy = self.0[1].then(|| lines(b_room, [words, n]));
            let (b, b_least) = load(kernels, product.b, b_copy.as_mut());
            while top < m {
                let Product { c, a, origin, .. } = product.block([top, 0], [BAND, n]);
                let size @ [rows, _] = c.size();
                let mut a_copy = self.0[0].then(|| lines(a_room, [rows, words]).transposed());
                let in_place = a.scanned_words(0..words, kernels);
                let (a, a_least) = in_place.unwrap_or_else(|| load(kernels, a, a_copy.as_mut()));
                if kernels.flushes() && a_least.may_flush(b_least) {
                    return;
                }
                let multiply =
                    |c, epilogue| direct(kernels, c, [a, b], epilogue, origin, Ahead::NOTHING);
                if self.0[2] {
                    multiply(lines(c_room, size), &Epilogue::new());
                    let finished = Finish {
                        values: lines(c_room, size),
                        epilogue,
                        origin,
                    };
                    c.write(isa, finished);
                } else {
                    multiply(c.into_sums(), epilogue);
                }
                top += rows;
            }
        });
        top
    }
}

/// A matrix of this size whose rows start on cache lines.
fn lines<A: Scalar>(room: &mut [A], size: [usize; 2]) -> MatrixViewMut<'_, A> {
    matrix(
        room,
        size,
        size[1].next_multiple_of(ALIGNMENT / size_of::<A>()),
    )
}

/// The operand's words, which are packed into `copy` if there is one.
fn load<'a, T: Element>(
    kernels: &Kernels<T>,
    side: Side<'a, T>,
    copy: Option<&'a mut MatrixViewMut<'_, T::Acc>>,
) -> (MatrixView<'a, T::Acc>, LeastExponent) {
    let (Some(copy), Source::Matrix(source)) = (copy, side.source) else {
        let ready = side
            .ready()
            .expect("the schedule was made for this operand");
        return (ready, LeastExponent::NONE);
    };
    let least = kernels.pack(Pack {
        target: copy.view_mut(),
        source,
        conversion: side.conversion,
    });
    (copy.view(), least)
}
