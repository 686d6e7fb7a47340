//! The micro-kernel: a few rows by a few vectors of C, summed in registers.
//!
//! Each step along k loads one row of B and multiplies it by one broadcast element of A for each
//! row of C. All strides are run-time values, so the same code reads packed panels and the
//! caller's own matrices. Every element of C sees the same operations in the same order whatever
//! the kernel's shape, which is why the split among threads cannot change a result.

use core::ptr;

use tilewise_core::simd::{Kernel, Portable, Simd, Vector, VectorOf, prefetch, prefetch_far};
use tilewise_core::{MatrixView, MatrixViewMut, Scalar};

use super::{CACHE_LINE, enter};

/// The steps along k in one turn of an unrolled loop.
const ROUND: usize = 4;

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

/// Memory that a kernel fetches while it computes.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    /// Where it starts a run for the sake of a later kernel, and its bytes from round to round.
    start: *const u8,
    step: usize,
    /// How many elements beyond each load of an unpacked B to fetch, if any.
    pub(crate) rhs: isize,
}

impl Ahead {
    pub(crate) const NOTHING: Self = Self {
        start: ptr::null(),
        step: 0,
        rhs: 0,
    };

    /// Spreads a run over kernels that take this many steps in all, as far as it goes.
    #[inline(always)]
    pub(crate) fn new(run: Run, steps: usize, rhs: isize) -> Self {
        let step = run.bytes.div_ceil((steps / ROUND).max(1));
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
    ahead: Ahead,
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
    #[inline(always)]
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
        let (tallest, widths) = self.heights[0];
        let widest = widths.len();
        if rows == tallest && columns == widest * self.lanes {
            // SAFETY: the CPU has the instructions, and the kernel has the views' size.
            return unsafe { widths[widest - 1][0](&call) };
        }
        let mut vectors_left = (columns + self.lanes - 1) >> self.lanes.trailing_zeros();
        let (mut column, fetched) = (0, call.ahead.step * (call.depth / ROUND));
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
                    call.ahead.start = call.ahead.start.wrapping_add(fetched);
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
        let width = (WIDTH * VectorOf::<A, S>::LANES) as isize;
        if !call.ahead.start.is_null() {
            self.fetch_output::<S>();
        }
        // Where two threads share a core, the count of instructions sets the speed. So the large
        // kernels have unrolled loops in which most strides are constants.
        let unrolls = const { ROWS * WIDTH >= 8 && !RAGGED && !A::DTYPE.is_complex() };
        let done = match call.a_strides[1] {
            1 if unrolls && call.b_stride == width => self.rounds(simd, &mut sums, width, 0),
            1 if unrolls && call.ahead.rhs == 0 => self.rounds(simd, &mut sums, call.b_stride, 0),
            1 if unrolls => self.rounds(simd, &mut sums, call.b_stride, call.ahead.rhs),
            _ => 0,
        };
        let rows = self.rows();
        for step in done as isize..call.depth as isize {
            let b = call.b.wrapping_offset(step * call.b_stride);
            Self::fetch_row::<S>(b.wrapping_offset(call.ahead.rhs));
            self.step(simd, &mut sums, rows, step * call.a_strides[1], b);
        }
        self.write(simd, sums);
    }
}

impl<A: Scalar, const PAIRS: bool, const ROWS: usize, const WIDTH: usize, const RAGGED: bool>
    Micro<'_, A, PAIRS, ROWS, WIDTH, RAGGED>
{
    /// Where each row of A starts.
    #[inline(always)]
    fn rows(&self) -> [*const A; ROWS] {
        let mut rows = [self.0.a; ROWS];
        for nth in 1..ROWS {
            rows[nth] = rows[nth - 1].wrapping_offset(self.0.a_strides[0]);
        }
        rows
    }

    /// Takes as many steps as fill whole rounds, for an A with contiguous rows, and counts them.
    #[inline(always)]
    fn rounds<S: Simd>(
        &self,
        simd: S,
        sums: &mut [[VectorOf<A, S>; WIDTH]; ROWS],
        b_stride: isize,
        b_ahead: isize,
    ) -> usize {
        let (rows, mut b, steps) = (self.rows(), self.0.b, self.0.depth / ROUND * ROUND);
        let Ahead {
            start,
            step: run_step,
            ..
        } = self.0.ahead;
        // Prefetching an address that is not mapped is slow.
        let mut run = if start.is_null() { b.cast() } else { start };
        let mut first = 0;
        while first < steps {
            prefetch_far(run);
            run = run.wrapping_add(run_step);
            for step in 0..ROUND {
                if b_ahead != 0 {
                    Self::fetch_row::<S>(b.wrapping_offset(b_ahead));
                }
                self.step(simd, sums, rows, (first + step) as isize, b);
                b = b.wrapping_offset(b_stride);
            }
            first += ROUND;
        }
        steps
    }

    #[inline(always)]
    fn fetch_output<S: Simd>(&self) {
        let mut row = self.0.c.cast_const();
        for _ in 0..ROWS {
            Self::fetch_row::<S>(row);
            prefetch(row.wrapping_add(WIDTH * VectorOf::<A, S>::LANES - 1));
            row = row.wrapping_offset(self.0.c_stride);
        }
    }

    #[inline(always)]
    fn fetch_row<S: Simd>(row: *const A) {
        for line in 0..size_of::<[VectorOf<A, S>; WIDTH]>().div_ceil(CACHE_LINE) {
            prefetch(row.wrapping_byte_add(line * CACHE_LINE));
        }
    }

    /// Adds the product of A's column, `offset` along its `rows`, and B's row at `b`.
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        simd: S,
        sums: &mut [[VectorOf<A, S>; WIDTH]; ROWS],
        rows: [*const A; ROWS],
        offset: isize,
        b: *const A,
    ) {
        let mut row = [VectorOf::<A, S>::zero(simd); WIDTH];
        for (nth, vector) in row.iter_mut().enumerate() {
            // SAFETY: `b` is the start of a row of B.
            *vector = unsafe { self.read(simd, b, nth) };
        }
        for nth in 0..ROWS {
            // SAFETY: the offset is that of a column of A.
            let factor = unsafe { *rows[nth].offset(offset) };
            for (sum, &vector) in sums[nth].iter_mut().zip(&row) {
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
