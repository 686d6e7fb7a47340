//! The micro-kernel: a few rows by a few vectors of C, summed in registers.
//!
//! Each step along k loads one row of B and multiplies it by one broadcast element of A for each
//! row of C. All strides are run-time values, so the same code reads packed panels and the
//! caller's own matrices. Every element of C sees the same operations in the same order whatever
//! the kernel's shape, which is why the split among threads cannot change a result.

use tilewise_core::Scalar;
use tilewise_core::simd::{Kernel, Simd, Vector, VectorOf, prefetch, prefetch_far};

use super::{Ahead, CACHE_LINE, enter};

/// The steps along k in one turn of an unrolled loop.
const ROUND: usize = 4;

/// An unrolled loop fetches a piece of its run once in this many steps.
pub(super) const STEPS_PER_FETCH: usize = 2;

/// Which parts of its [`Ahead`] an unrolled loop follows.
#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    Nothing,
    Run,
    RunAndRhs,
}

/// A strip of a product, as wide as a kernel, which takes rows off its top.
pub(super) struct Call<A> {
    pub(super) c: *mut A,
    pub(super) c_stride: isize,
    pub(super) a: *const A,
    pub(super) a_strides: [isize; 2],
    pub(super) b: *const A,
    pub(super) b_stride: isize,
    /// Where a copying kernel puts B's rows, end to end.
    pub(super) copy: *mut A,
    pub(super) rows: usize,
    pub(super) depth: usize,
    /// The lanes in use in the last vector of a ragged kernel.
    pub(super) tail: usize,
    pub(super) alpha: A,
    pub(super) beta: A,
    pub(super) ahead: Ahead,
}

pub(super) type Routine<A> = unsafe fn(&mut Call<A>);

/// Whether a kernel of this height should take the top of so many rows. Eight go as four and four,
/// since a kernel of two rows has too few sums to keep the multipliers busy.
#[inline(always)]
pub(super) fn suits(height: usize, rows: usize) -> bool {
    rows >= height && (height, rows) != (6, 8)
}

/// Computes rows of the strip for as long as the kernel [`suits`] them.
///
/// # Safety
///
/// The CPU must have `S`, and `call` must describe borrowed matrices of the kernel's width and at
/// least its height.
pub(super) unsafe fn routine<
    S: Simd,
    A: Scalar,
    const PAIRS: bool,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
>(
    call: &mut Call<A>,
) {
    // SAFETY: the caller's promise.
    unsafe { enter::<S, _>(Micro::<A, PAIRS, ROWS, WIDTH, RAGGED, COPY>(call)) }
}

/// Invariant: the call describes borrowed matrices of at least `ROWS` rows and of `WIDTH` vectors,
/// the last of them partial if `RAGGED`, and with `COPY`, room for B.
struct Micro<
    'a,
    A,
    const PAIRS: bool,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
>(&'a mut Call<A>);

impl<
    A: Scalar,
    const PAIRS: bool,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
> Kernel for Micro<'_, A, PAIRS, ROWS, WIDTH, RAGGED, COPY>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        loop {
            self.top_rows(simd);
            let call = &mut *self.0;
            call.rows -= ROWS;
            call.a = call
                .a
                .wrapping_offset(call.a_strides[0].wrapping_mul(ROWS as isize));
            call.c = call
                .c
                .wrapping_offset(call.c_stride.wrapping_mul(ROWS as isize));
            if COPY || !suits(ROWS, call.rows) {
                break;
            }
        }
    }
}

impl<
    A: Scalar,
    const PAIRS: bool,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
> Micro<'_, A, PAIRS, ROWS, WIDTH, RAGGED, COPY>
{
    #[inline(always)]
    fn top_rows<S: Simd>(&mut self, simd: S) {
        let mut sums = [[VectorOf::<A, S>::zero(simd); WIDTH]; ROWS];
        let Call {
            a_strides,
            b_stride,
            ahead,
            depth,
            ..
        } = *self.0;
        let width = (WIDTH * VectorOf::<A, S>::LANES) as isize;
        if !ahead.start.is_null() {
            self.fetch_output::<S>();
        }
        // Where two threads share a core, the count of instructions sets the speed. So the larger
        // kernels have unrolled loops, in which what can be is a constant.
        let unrolls = const { ROWS * WIDTH >= 4 && !RAGGED && !A::DTYPE.is_complex() };
        let is_large = const { ROWS * WIDTH >= 8 };
        let done = match (ahead.start.is_null(), ahead.rhs) {
            _ if !unrolls || a_strides[1] != 1 => 0,
            _ if COPY => self.rounds(simd, &mut sums, b_stride, Fetch::RunAndRhs),
            (false, 0) if is_large && b_stride == width => {
                self.rounds(simd, &mut sums, width, Fetch::Run)
            }
            (false, _) if is_large => self.rounds(simd, &mut sums, b_stride, Fetch::RunAndRhs),
            (_, 0) => self.rounds(simd, &mut sums, b_stride, Fetch::Nothing),
            _ => 0,
        };
        let rows = self.rows();
        for step in done as isize..depth as isize {
            let b = self.0.b.wrapping_offset(step * b_stride);
            Self::fetch_row::<S>(b.wrapping_offset(ahead.rhs));
            self.step(simd, &mut sums, rows, [step, step * a_strides[1]], b);
        }
        self.write(simd, sums);
    }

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
        &mut self,
        simd: S,
        sums: &mut [[VectorOf<A, S>; WIDTH]; ROWS],
        b_stride: isize,
        fetch: Fetch,
    ) -> usize {
        let (rows, mut b, steps) = (self.rows(), self.0.b, self.0.depth / ROUND * ROUND);
        let mut run = self.0.ahead;
        let mut first = 0;
        while first < steps {
            // A loop over the steps would be too long for the compiler to unroll.
            macro_rules! steps {
                ($($step:literal)*) => {$(
                    if fetch != Fetch::Nothing && $step % STEPS_PER_FETCH == 0 {
                        prefetch_far(run.start);
                        run.start = run.start.wrapping_add(run.step);
                    }
                    if fetch == Fetch::RunAndRhs {
                        Self::fetch_row::<S>(b.wrapping_offset(run.rhs));
                    }
                    self.step(simd, sums, rows, [first as isize + $step; 2], b);
                    b = b.wrapping_offset(b_stride);
                )*};
            }
            steps!(0 1 2 3);
            first += ROUND;
        }
        self.0.ahead.start = run.start;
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

    /// Adds the product of A's column, `offset` along its `rows`, and B's row `step`, at `b`.
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        simd: S,
        sums: &mut [[VectorOf<A, S>; WIDTH]; ROWS],
        rows: [*const A; ROWS],
        [step, offset]: [isize; 2],
        b: *const A,
    ) {
        let mut row = [VectorOf::<A, S>::zero(simd); WIDTH];
        for (nth, vector) in row.iter_mut().enumerate() {
            // SAFETY: `b` is the start of a row of B.
            *vector = unsafe { self.read(simd, b, nth) };
            if COPY {
                let place = (step as usize * WIDTH + nth) * VectorOf::<A, S>::LANES;
                // SAFETY: the copy has as many rows as B, each of `WIDTH` vectors.
                unsafe { vector.write(self.0.copy.add(place)) };
            }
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
                sum.pin();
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
