//! Covering a tile of C with micro-kernels.

use core::ptr;

use tilewise_core::simd::{Portable, Simd, Vector, VectorOf};
use tilewise_core::{DType, MatrixView, MatrixViewMut, Scalar};

use super::CACHE_LINE;
use super::micro::{Call, Routine, STEPS_PER_FETCH, routine, suits};

/// Consecutive bytes, which are only ever prefetched.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) start: *const u8,
    pub(crate) bytes: usize,
}

impl Run {
    pub(crate) const NONE: Self = Self {
        start: ptr::null(),
        bytes: 0,
    };
}

/// The memory that a kernel prefetches while it computes.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    /// The start of the bytes that are prefetched for a later kernel. `step` is the distance in
    /// bytes from one prefetch to the next.
    pub(super) start: *const u8,
    pub(super) step: usize,
    /// How many elements beyond each load of an unpacked B to fetch, if any.
    pub(crate) rhs: isize,
}

impl Ahead {
    pub(crate) const NOTHING: Self = Self {
        start: ptr::null(),
        step: 0,
        rhs: 0,
    };

    /// The most bytes that a kernel fetches in this many steps.
    pub(crate) const fn reach(steps: usize) -> usize {
        steps.div_ceil(STEPS_PER_FETCH) * CACHE_LINE
    }

    /// Spreads the prefetches of `run` evenly over `steps` steps along k. A prefetch covers at most
    /// a cache line, so the end of a long run may not be reached.
    #[inline(always)]
    pub(crate) fn new(run: Run, steps: usize, rhs: isize) -> Self {
        let step = run.bytes.div_ceil((steps / STEPS_PER_FETCH).max(1));
        Self {
            start: run.start,
            step: step.min(CACHE_LINE),
            rhs,
        }
    }
}

/// `C = alpha · A·B + beta · C`, for a C and a B whose rows are contiguous.
pub(crate) struct TileProduct<'a, A: Scalar> {
    pub(crate) c: MatrixViewMut<'a, A>,
    pub(crate) a: MatrixView<'a, A>,
    pub(crate) b: MatrixView<'a, A>,
    pub(crate) alpha: A,
    pub(crate) beta: A,
    pub(crate) ahead: Ahead,
}

impl<A: Scalar> TileProduct<'_, A> {
    /// A call for its first columns.
    #[inline(always)]
    fn call(&mut self) -> Call<A> {
        let Self { a, b, .. } = *self;
        let [rows, columns] = self.c.size();
        assert!(a.rows() == rows && b.size() == [a.columns(), columns]);
        assert!(b.has_contiguous_rows() && self.c.has_contiguous_rows());
        Call {
            c: self.c.as_mut_ptr(),
            c_stride: self.c.strides()[0],
            a: a.as_ptr(),
            a_strides: a.strides(),
            b: b.as_ptr(),
            b_stride: b.strides()[0],
            copy: ptr::null_mut(),
            rows,
            depth: a.columns(),
            tail: 0,
            alpha: self.alpha,
            beta: self.beta,
            ahead: self.ahead,
        }
    }
}

/// The kernels of one height. The index is the width in vectors minus one, and each entry has the
/// kernel for whole vectors and then the one whose last vector is partial.
type Widths<A> = &'static [[Routine<A>; 2]];

/// The most rows, and bytes in a row, of any kernel on any of the target's instruction sets.
pub(crate) const fn largest_tile() -> [usize; 2] {
    match Portable::REGISTERS {
        _ if cfg!(any(target_arch = "x86", target_arch = "x86_64")) => [8, 3 * 64],
        32.. => [8, 3 * 16],
        16.. => [6, 2 * 16],
        _ => [2, 16],
    }
}

/// Whether multiplying takes so long that larger kernels and unrolled loops would save nothing.
/// That is the case for integers other than `i8` in pairs, and on SSE2, which has no fused
/// multiply-add.
pub(super) const fn is_slow<A: Scalar, S: Simd>(pairs: bool) -> bool {
    let is_sse2 = cfg!(target_feature = "sse2") && size_of::<VectorOf<A, S>>() == 16;
    is_sse2 || (A::DTYPE.is_integer() && !pairs)
}

/// The vectors in a row of the widest kernel for sums of type `A`.
pub(super) const fn widest<A: Scalar, S: Simd>() -> usize {
    match S::REGISTERS {
        32.. if !matches!(A::DTYPE, DType::I64) => 3,
        16.. => 2,
        _ => 1,
    }
}

/// How the micro-kernels fill the registers.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    /// The elements in a vector.
    pub(crate) lanes: usize,
    /// The rows and columns of the largest kernel.
    pub(crate) largest: [usize; 2],
}

/// The micro-kernels of one arithmetic on one instruction set, which the CPU has.
pub(crate) struct MicroKernels<A: 'static> {
    lanes: usize,
    /// Tallest first, down to one row.
    heights: &'static [(usize, Widths<A>)],
    /// The largest kernel, if there is one that also copies B.
    copying: Option<Routine<A>>,
}

impl<A: Scalar> MicroKernels<A> {
    /// With `PAIRS`, each `i32` lane holds two `i16` that are consecutive along k.
    pub(super) const fn new<S: Simd, const PAIRS: bool>() -> Self {
        macro_rules! kernels {
            ([$($rows:literal),*] x $vectors:tt) => {
                const { &[$(($rows, kernels!($rows, $vectors))),*] }
            };
            ($rows:literal, [$($vectors:literal),*]) => {
                &[$([
                    routine::<S, A, PAIRS, $rows, $vectors, false, false>,
                    routine::<S, A, PAIRS, $rows, $vectors, true, false>,
                ]),*]
            };
        }
        // The sums, a row of B and one broadcast must fit the registers. A complex kernel also
        // holds that row times i, and two broadcasts.
        let heights: &[(usize, Widths<A>)] = match (S::REGISTERS, A::DTYPE.is_complex()) {
            (32.., _) if is_slow::<A, S>(PAIRS) && widest::<A, S>() == 3 => {
                kernels!([4, 1] x [1, 2, 3])
            }
            (16.., _) if is_slow::<A, S>(PAIRS) => kernels!([4, 1] x [1, 2]),
            (32.., false) => kernels!([8, 4, 2, 1] x [1, 2, 3]),
            (32.., true) => kernels!([6, 2, 1] x [1, 2, 3]),
            (16.., false) => kernels!([6, 4, 2, 1] x [1, 2]),
            (16.., true) => kernels!([4, 1] x [1, 2]),
            _ => kernels!([2, 1] x [1]),
        };
        assert!(heights[0].1.len() == widest::<A, S>());
        let copying: Option<Routine<A>> = match S::REGISTERS {
            _ if A::DTYPE.is_complex() || A::DTYPE.is_integer() || is_slow::<A, S>(PAIRS) => None,
            32.. => Some(routine::<S, A, false, 8, 3, false, true>),
            16.. => Some(routine::<S, A, false, 6, 2, false, true>),
            _ => None,
        };
        Self {
            lanes: VectorOf::<A, S>::LANES,
            heights,
            copying,
        }
    }

    /// The elements in a vector.
    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    /// The rows and columns of the largest kernel.
    pub(crate) fn largest(&self) -> [usize; 2] {
        let (rows, widths) = self.heights[0];
        [rows, widths.len() * self.lanes]
    }

    pub(crate) fn registers(&self) -> Registers {
        Registers {
            lanes: self.lanes,
            largest: self.largest(),
        }
    }

    /// Covers a product of any size with the largest kernels that fit.
    #[inline(always)]
    pub(crate) fn multiply(&self, mut product: TileProduct<'_, A>) {
        let (mut call, [rows, columns]) = (product.call(), product.c.size());
        let (tallest, widths) = self.heights[0];
        let widest = widths.len();
        if rows == tallest && columns == widest * self.lanes {
            // SAFETY: the CPU has the instructions, and the kernel has the views' size.
            return unsafe { widths[widest - 1][0](&mut call) };
        }
        let (a, mut c) = (call.a, call.c);
        call.tail = columns & (self.lanes - 1);
        let mut vectors_left = (columns + self.lanes - 1) >> self.lanes.trailing_zeros();
        while vectors_left > 0 {
            // Four vectors run as two and two, not as three and one, because a kernel that is one
            // vector wide waits on its loads.
            let vectors = vectors_left.min(if vectors_left == 4 { 2 } else { 3 }.min(widest));
            vectors_left -= vectors;
            let ragged = vectors_left == 0 && call.tail > 0;
            (call.a, call.c, call.rows) = (a, c, rows);
            for &(height, widths) in self.heights {
                if suits(height, call.rows) {
                    // SAFETY: the CPU has the instructions, and the call's rows and the kernel's
                    // columns lie within the views.
                    unsafe { widths[vectors - 1][usize::from(ragged)](&mut call) };
                }
                if call.rows == 0 {
                    break;
                }
            }
            c = c.wrapping_add(vectors * self.lanes);
            call.b = call.b.wrapping_add(vectors * self.lanes);
        }
    }

    /// Whether [`multiply_and_copy`](Self::multiply_and_copy) does both at once for this size of C.
    pub(crate) fn copies(&self, size: [usize; 2]) -> bool {
        self.copying.is_some() && size == self.largest()
    }

    /// Multiplies, and leaves a copy of B in `copy`, which has its size and contiguous rows.
    #[inline(always)]
    pub(crate) fn multiply_and_copy(
        &self,
        mut product: TileProduct<'_, A>,
        mut copy: MatrixViewMut<'_, A>,
    ) {
        let b = product.b;
        assert!(copy.size() == b.size() && copy.has_contiguous_rows());
        let fits = self.copies(product.c.size()) && copy.strides()[0] == b.columns() as isize;
        if let Some(kernel) = self.copying.filter(|_| fits) {
            let mut call = product.call();
            call.copy = copy.as_mut_ptr();
            // SAFETY: the CPU has the instructions, and the kernel has the views' size.
            return unsafe { kernel(&mut call) };
        }
        self.multiply(product);
        for row in 0..b.rows() {
            if let (Some(target), Some(source)) = (copy.row_mut(row), b.row(row)) {
                target.copy_from_slice(source);
            }
        }
    }
}
