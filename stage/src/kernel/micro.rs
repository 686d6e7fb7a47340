//! The micro-kernel: a few rows by a few vectors of C, summed in registers.
//!
//! Each step along k loads one row of B and multiplies it by one broadcast element of A for each
//! row of C. All strides are run-time values, so the same code reads packed panels and the
//! caller's own matrices. Every element of C sees the same operations in the same order whatever
//! the kernel's shape, which is why the split among threads cannot change a result.

use core::ptr;

use tilewise_core::simd::{Kernel, Portable, Simd, Vector, VectorOf, prefetch, prefetch_far};
use tilewise_core::{MatrixView, MatrixViewMut, Scalar};

use super::enter;

const CACHE_LINE: usize = 64;

/// The steps along k between two rounds of prefetches.
const ROUND: usize = 16;

/// Memory that a kernel fetches while it computes, for the sake of later ones.
#[derive(Clone, Copy)]
pub(crate) struct Ahead<A> {
    /// The first of `runs` runs, each as long as the product is deep and `stride` from the last.
    pub(crate) start: *const A,
    pub(crate) stride: isize,
    pub(crate) runs: usize,
    /// How many elements beyond each load of B to fetch.
    pub(crate) rhs: isize,
}

impl<A> Ahead<A> {
    pub(crate) const NOTHING: Self = Self {
        start: ptr::null(),
        stride: 0,
        runs: 0,
        rhs: 0,
    };

    /// Splits off the first `runs` runs, or all if there are fewer.
    #[inline(always)]
    pub(crate) fn take(&mut self, runs: usize) -> Self {
        let taken = Self {
            runs: runs.min(self.runs),
            ..*self
        };
        self.start = self
            .start
            .wrapping_offset(self.stride.wrapping_mul(runs as isize));
        self.runs -= taken.runs;
        taken
    }
}

/// `C = alpha · A·B + beta · C`, for a C and a B whose rows are contiguous.
pub(crate) struct TileProduct<'a, A: Scalar> {
    pub(crate) c: MatrixViewMut<'a, A>,
    pub(crate) a: MatrixView<'a, A>,
    pub(crate) b: MatrixView<'a, A>,
    pub(crate) alpha: A,
    pub(crate) beta: A,
    pub(crate) ahead: Ahead<A>,
}

/// One kernel's share of a [`TileProduct`].
struct Call<A> {
    c: *mut A,
    c_stride: isize,
    a: *const A,
    a_strides: [isize; 2],
    b: *const A,
    b_stride: isize,
    depth: usize,
    /// The lanes in use in the last vector of a ragged kernel.
    tail: usize,
    alpha: A,
    beta: A,
    ahead: Ahead<A>,
}

/// The kernels of one height, by width in vectors less one: whole, then ragged.
type Widths<A> = &'static [[unsafe fn(&Call<A>); 2]];

/// The most rows, and bytes in a row, of any kernel on any of the target's instruction sets.
pub(crate) const fn largest_tile() -> [usize; 2] {
    match Portable::REGISTERS {
        _ if cfg!(any(target_arch = "x86", target_arch = "x86_64")) => [8, 3 * 64],
        32.. => [8, 3 * 16],
        16.. => [6, 2 * 16],
        _ => [2, 16],
    }
}

/// The micro-kernels of one arithmetic on one instruction set, which the CPU has.
pub(crate) struct MicroKernels<A: 'static> {
    lanes: usize,
    /// Tallest first, down to one row.
    heights: &'static [(usize, Widths<A>)],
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
                    routine::<S, A, PAIRS, $rows, $vectors, false>,
                    routine::<S, A, PAIRS, $rows, $vectors, true>,
                ]),*]
            };
        }
        // The sums, a row of B and one broadcast must fit the registers. A complex kernel also
        // holds that row times i, and two broadcasts.
        let heights: &[(usize, Widths<A>)] = match (S::REGISTERS, A::DTYPE.is_complex()) {
            (32.., false) => kernels!([8, 4, 2, 1] x [1, 2, 3]),
            (32.., true) => kernels!([6, 2, 1] x [1, 2, 3]),
            (16.., false) => kernels!([6, 4, 2, 1] x [1, 2]),
            (16.., true) => kernels!([4, 1] x [1, 2]),
            _ => kernels!([2, 1] x [1]),
        };
        Self {
            lanes: VectorOf::<A, S>::LANES,
            heights,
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

    /// Covers a product of any size with the largest kernels that fit.
    #[inline]
    pub(crate) fn multiply(&self, mut product: TileProduct<'_, A>) {
        let TileProduct { a, b, .. } = product;
        let [rows, columns] = product.c.size();
        assert!(a.rows() == rows && b.size() == [a.columns(), columns]);
        assert!(b.has_contiguous_rows() && product.c.has_contiguous_rows());
        let c = product.c.as_mut_ptr();
        let mut call = Call {
            c,
            c_stride: product.c.strides()[0],
            a: a.as_ptr(),
            a_strides: a.strides(),
            b: b.as_ptr(),
            b_stride: b.strides()[0],
            depth: a.columns(),
            tail: columns & (self.lanes - 1),
            alpha: product.alpha,
            beta: product.beta,
            ahead: product.ahead,
        };
        let widest = self.heights[0].1.len();
        let mut vectors_left = (columns + self.lanes - 1) >> self.lanes.trailing_zeros();
        let mut column = 0;
        while vectors_left > 0 {
            // Two and two beat three and one: a kernel one vector wide waits on its loads.
            let vectors = vectors_left.min(if vectors_left == 4 { 2 } else { 3 }.min(widest));
            vectors_left -= vectors;
            let ragged = vectors_left == 0 && call.tail > 0;
            (call.a, call.b) = (a.as_ptr(), b.as_ptr().wrapping_add(column));
            call.c = c.wrapping_add(column);
            let mut rows_left = rows;
            for &(height, widths) in self.heights {
                while rows_left >= height {
                    // SAFETY: the CPU has the instructions, and the kernel's rows and columns lie
                    // within the views, whose sizes and strides were checked above.
                    unsafe { widths[vectors - 1][usize::from(ragged)](&call) };
                    call.a = call
                        .a
                        .wrapping_offset(call.a_strides[0].wrapping_mul(height as isize));
                    call.c = call
                        .c
                        .wrapping_offset(call.c_stride.wrapping_mul(height as isize));
                    rows_left -= height;
                }
                if rows_left == 0 {
                    break;
                }
            }
            column += vectors * self.lanes;
        }
    }
}

/// # Safety
///
/// The CPU must have `S`, and `call` must describe borrowed matrices of the kernel's size.
unsafe fn routine<
    S,
    A,
    const PAIRS: bool,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
>(
    call: &Call<A>,
) where
    S: Simd,
    A: Scalar,
{
    // SAFETY: the caller's promise.
    unsafe { enter::<S, _>(Micro::<A, PAIRS, ROWS, WIDTH, RAGGED>(call)) }
}

/// Invariant: the call describes borrowed matrices of `ROWS` rows and `WIDTH` vectors, the last of
/// them partial if `RAGGED`.
struct Micro<'a, A, const PAIRS: bool, const ROWS: usize, const WIDTH: usize, const RAGGED: bool>(
    &'a Call<A>,
);

impl<A: Scalar, const PAIRS: bool, const ROWS: usize, const WIDTH: usize, const RAGGED: bool> Kernel
    for Micro<'_, A, PAIRS, ROWS, WIDTH, RAGGED>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let call = self.0;
        let mut sums = [[VectorOf::<A, S>::zero(simd); WIDTH]; ROWS];
        let (mut a, mut b) = (call.a, call.b);
        let mut done = 0;
        while done < call.depth {
            if call.ahead.rhs != 0 {
                self.fetch_ahead::<S>(done);
            }
            let steps = ROUND.min(call.depth - done);
            for _ in 0..steps {
                self.step(simd, &mut sums, a, b);
                a = a.wrapping_offset(call.a_strides[1]);
                b = b.wrapping_offset(call.b_stride);
            }
            done += steps;
        }
        self.write(simd, sums);
    }
}

impl<A: Scalar, const PAIRS: bool, const ROWS: usize, const WIDTH: usize, const RAGGED: bool>
    Micro<'_, A, PAIRS, ROWS, WIDTH, RAGGED>
{
    /// Asks for one row of C and a piece of each run: few lines at a time, so that the requests
    /// never queue up in front of the kernel's own loads.
    #[inline(always)]
    fn fetch_ahead<S: Simd>(&self, done: usize) {
        let (call, line) = (self.0, CACHE_LINE / size_of::<A>());
        if done / ROUND < ROWS {
            let row = call
                .c
                .wrapping_offset(call.c_stride.wrapping_mul((done / ROUND) as isize));
            let width = WIDTH * VectorOf::<A, S>::LANES;
            for piece in 0..width.div_ceil(line) {
                prefetch_far(row.wrapping_add(piece * line));
            }
            prefetch_far(row.wrapping_add(width - 1));
        }
        let mut run = call.ahead.start.wrapping_add(done);
        for _ in 0..call.ahead.runs {
            for piece in 0..ROUND / line {
                prefetch_far(run.wrapping_add(piece * line));
            }
            run = run.wrapping_offset(call.ahead.stride);
        }
    }

    /// Adds the product of A's column at `a` and B's row at `b`.
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        simd: S,
        sums: &mut [[VectorOf<A, S>; WIDTH]; ROWS],
        a: *const A,
        b: *const A,
    ) {
        let lanes = VectorOf::<A, S>::LANES;
        let mut row = [VectorOf::<A, S>::zero(simd); WIDTH];
        for (nth, vector) in row.iter_mut().enumerate() {
            // SAFETY: `b` is the start of a row of B.
            *vector = unsafe { self.read(simd, b, nth) };
            if (nth * lanes * size_of::<A>()).is_multiple_of(CACHE_LINE) {
                prefetch(
                    b.wrapping_add(nth * lanes)
                        .wrapping_offset(self.0.ahead.rhs),
                );
            }
        }
        for (nth, sums) in sums.iter_mut().enumerate() {
            // SAFETY: `a` is the top of a column of A, which has `ROWS` rows.
            let factor = unsafe { *a.offset(nth as isize * self.0.a_strides[0]) };
            for (sum, &vector) in sums.iter_mut().zip(&row) {
                *sum = if PAIRS {
                    *sum + dot_pairs::<A, S>(vector, Vector::splat(simd, factor))
                } else {
                    vector.scaled_add(factor, *sum)
                };
            }
        }
    }

    /// Factors of one are skipped: a complex multiplication by one turns an infinity into NaN.
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, mut sums: [[VectorOf<A, S>; WIDTH]; ROWS]) {
        let Call { alpha, beta, .. } = *self.0;
        if alpha != A::ONE {
            for sum in sums.as_flattened_mut() {
                *sum = *sum * Vector::splat(simd, alpha);
            }
        }
        let mut c = self.0.c;
        for mut sums in sums {
            if beta != A::ZERO {
                for (nth, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `c` is the start of a row of C.
                    let old = unsafe { self.read(simd, c, nth) };
                    *sum = if A::DTYPE.is_complex() && beta == A::ONE {
                        old + *sum
                    } else {
                        old.scaled_add(beta, *sum)
                    };
                }
            }
            for (nth, sum) in sums.into_iter().enumerate() {
                // SAFETY: as above; the vector is cut to the row's width.
                unsafe {
                    let target = c.add(nth * VectorOf::<A, S>::LANES);
                    if RAGGED && nth == WIDTH - 1 {
                        sum.write_partial(target, self.0.tail);
                    } else {
                        sum.write(target);
                    }
                }
            }
            c = c.wrapping_offset(self.0.c_stride);
        }
    }

    /// The `nth` vector of a row.
    ///
    /// # Safety
    ///
    /// `row` must be the start of a row of B or C, and `nth` below `WIDTH`.
    #[inline(always)]
    unsafe fn read<S: Simd>(&self, simd: S, row: *const A, nth: usize) -> VectorOf<A, S> {
        // SAFETY: the caller's promise; the vector is cut to the row's width.
        unsafe {
            let source = row.add(nth * VectorOf::<A, S>::LANES);
            if RAGGED && nth == WIDTH - 1 {
                Vector::read_partial(simd, source, self.0.tail)
            } else {
                Vector::read(simd, source)
            }
        }
    }
}

/// [`Simd::dot_pairs`], for an `A` that is `i32`.
#[inline(always)]
fn dot_pairs<A: Scalar, S: Simd>(a: VectorOf<A, S>, b: VectorOf<A, S>) -> VectorOf<A, S> {
    let (simd, a, b) = (a.simd(), a.lanes(), b.lanes());
    let sums = S::dot_pairs(
        Vector::load(simd, bytemuck::cast_slice(&a)),
        Vector::load(simd, bytemuck::cast_slice(&b)),
    );
    Vector::load(simd, bytemuck::cast_slice(&sums.lanes()))
}
