//! Covering a tile of C with micro-kernels.

use core::ptr;

use tilewise_core::simd::{Extension, Portable, Simd, Vector, VectorOf};
use tilewise_core::{DType, MatrixView, MatrixViewMut, Scalar};

use super::CACHE_LINE;
use super::micro::{Call, Routine, STEPS_PER_FETCH, routine, suits};
use super::word::{Single, WidePair, Word};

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

/// What a kernel knows of the calls around it, and so what it prefetches while it computes.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    /// The start of the bytes that are prefetched for a later kernel. `step` is the distance in
    /// bytes from one prefetch to the next.
    pub(super) start: *const u8,
    pub(super) step: usize,
    /// How many elements beyond each load of an unpacked B to fetch, if any.
    pub(crate) rhs: isize,
    /// See [`repeating`](Self::repeating).
    #[cfg_attr(
        not(all(target_arch = "x86_64", target_feature = "sse2")),
        expect(dead_code, reason = "only AMX reads it")
    )]
    pub(super) repeats: bool,
}

impl Ahead {
    pub(crate) const NOTHING: Self = Self {
        start: ptr::null(),
        step: 0,
        rhs: 0,
        repeats: false,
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
            repeats: false,
        }
    }

    /// Spares AMX a look at how its tiles are configured, which waits for the last call's stores.
    ///
    /// # Safety
    ///
    /// This thread's last call must have had the same kernel and sizes, and no code may have used
    /// AMX since.
    #[inline(always)]
    pub(crate) unsafe fn repeating(self) -> Self {
        Self {
            repeats: true,
            ..self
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

/// The most rows, and bytes in a row, of any kernel for this type that the target can have.
pub(crate) const fn largest_tile(dtype: DType) -> [usize; 2] {
    match Portable::REGISTERS {
        _ if cfg!(target_arch = "x86_64") && Extension::Amx.serves(dtype) => [32, 3 * 64],
        _ if cfg!(any(target_arch = "x86", target_arch = "x86_64")) => [8, 3 * 64],
        32.. => [8, 3 * 16],
        16.. => [6, 2 * 16],
        _ => [2, 16],
    }
}

/// Whether multiplying takes so long that larger kernels and unrolled loops would save nothing.
/// That is the case for integers that fill a word each, and on SSE2, which has no fused
/// multiply-add.
pub(super) const fn is_slow<A: Scalar, W: Word, S: Simd>() -> bool {
    let is_sse2 = cfg!(target_feature = "sse2") && size_of::<VectorOf<A, S>>() == 16;
    is_sse2 || (A::DTYPE.is_integer() && W::TERMS == 1)
}

/// The vectors in a row of the widest kernel for sums of type `A`.
pub(super) const fn widest<A: Scalar, S: Simd>() -> usize {
    match S::REGISTERS {
        32.. if !matches!(A::DTYPE, DType::I64) => 3,
        16.. => 2,
        _ => 1,
    }
}

/// The micro-kernels of one kind of word on one instruction set, which the CPU has.
pub(crate) struct MicroKernels<A: Scalar> {
    lanes: usize,
    largest: [usize; 2],
    /// Tallest first, down to one row.
    heights: &'static [(usize, Widths<A>)],
    /// The largest kernel, if there is one that also copies B.
    copying: Option<Routine<A>>,
    /// The kernel that takes the place of all those if the sums are kept in tile registers.
    tiled: Option<Tiled<A>>,
}

/// A kernel for products of any size, and the routine that gives its registers back.
#[allow(dead_code, reason = "only x86-64 has such registers")]
struct Tiled<A: Scalar> {
    multiply: for<'a> unsafe fn(TileProduct<'a, A>),
    release: unsafe fn(),
}

impl<A: Scalar> MicroKernels<A> {
    /// The kernels that multiply words of kind `W` in vectors.
    pub(super) const fn new<S: Simd, W: Word>() -> Self {
        macro_rules! kernels {
            ([$($rows:literal),*] x $vectors:tt) => {
                const { &[$(($rows, kernels!($rows, $vectors))),*] }
            };
            ($rows:literal, [$($vectors:literal),*]) => {
                &[$([
                    routine::<S, A, W, $rows, $vectors, false, false>,
                    routine::<S, A, W, $rows, $vectors, true, false>,
                ]),*]
            };
        }
        let (is_complex, is_slow) = (A::DTYPE.is_complex(), is_slow::<A, W, S>());
        // An extension never gets the few rows that would need a kernel of two.
        let is_extension = W::TERMS > WidePair::TERMS || (W::TERMS > 1 && !A::DTYPE.is_integer());
        // The sums, a row of B and one broadcast must fit the registers. A complex sum takes two.
        let heights: &[(usize, Widths<A>)] = match S::REGISTERS {
            32.. if is_complex => kernels!([4, 2, 1] x [1, 2, 3]),
            16.. if is_complex && is_slow => kernels!([2, 1] x [1, 2]),
            16.. if is_complex => kernels!([3, 2, 1] x [1, 2]),
            32.. if is_slow && widest::<A, S>() == 3 => kernels!([4, 1] x [1, 2, 3]),
            16.. if is_slow => kernels!([4, 1] x [1, 2]),
            32.. if is_extension => kernels!([8, 4, 1] x [1, 2, 3]),
            32.. => kernels!([8, 4, 2, 1] x [1, 2, 3]),
            16.. => kernels!([6, 4, 2, 1] x [1, 2]),
            _ => kernels!([2, 1] x [1]),
        };
        assert!(heights[0].1.len() == widest::<A, S>());
        let copying: Option<Routine<A>> = match S::REGISTERS {
            _ if W::TERMS > 1 || is_slow => None,
            32.. if is_complex => Some(routine::<S, A, Single, 4, 3, false, true>),
            16.. if is_complex => Some(routine::<S, A, Single, 3, 2, false, true>),
            32.. => Some(routine::<S, A, Single, 8, 3, false, true>),
            16.. => Some(routine::<S, A, Single, 6, 2, false, true>),
            _ => None,
        };
        let lanes = VectorOf::<A, S>::LANES;
        Self {
            lanes,
            largest: [heights[0].0, widest::<A, S>() * lanes],
            heights,
            copying,
            tiled: None,
        }
    }

    /// The kernel that multiplies in AMX's tiles.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    pub(super) const fn amx<S: Simd>() -> Self {
        use super::amx;

        Self {
            lanes: amx::SIDE,
            largest: [amx::BLOCK; 2],
            heights: &[],
            copying: None,
            tiled: Some(Tiled {
                multiply: amx::multiply::<S, A>,
                release: amx::release,
            }),
        }
    }

    /// Tells the kernels that this thread has finished with them for now.
    #[inline(always)]
    pub(crate) fn release(&self) {
        if let Some(tiled) = self.tiled() {
            // SAFETY: the CPU has the instructions.
            unsafe { (tiled.release)() }
        }
    }

    #[inline(always)]
    fn tiled(&self) -> Option<&Tiled<A>> {
        let is_possible = cfg!(target_arch = "x86_64") && size_of::<A>() == 4;
        self.tiled.as_ref().filter(|_| is_possible)
    }

    /// The elements in a vector.
    pub(crate) fn lanes(&self) -> usize {
        self.lanes
    }

    /// The words along k that one instruction multiplies.
    pub(crate) fn depth_unit(&self) -> usize {
        self.tiled().map_or(1, |_| self.lanes)
    }

    /// The rows and columns of the largest kernel.
    pub(crate) fn largest(&self) -> [usize; 2] {
        self.largest
    }

    /// Covers a product of any size with the largest kernels that fit.
    #[inline(always)]
    pub(crate) fn multiply(&self, mut product: TileProduct<'_, A>) {
        if let Some(tiled) = self.tiled() {
            // SAFETY: the CPU has the instructions.
            return unsafe { (tiled.multiply)(product) };
        }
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
            let vectors = vectors_left.min(if vectors_left == widest + 1 && widest > 2 {
                widest - 1
            } else {
                widest
            });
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
