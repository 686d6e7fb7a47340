//! The micro-kernel: a few rows by a few vectors of C, summed in registers.
//!
//! A *step* along k loads one row of B into `WIDTH` vectors. Then, for each of `ROWS` rows of C, it
//! copies one word of A into every lane of a vector and multiplies it by that row of B. So
//! `WIDTH + ROWS` loads feed `WIDTH · ROWS` multiply-adds: 11 loads feed 24 in the largest kernel.
//!
//! All strides are run-time values, so the same code reads packed panels and the caller's own
//! matrices. Every element of C sees the same operations in the same order whatever the kernel's
//! shape, which is why the split among threads cannot change a result.

use core::marker::PhantomData;

use tilewise_core::Scalar;
use tilewise_core::simd::{Kernel, Simd, Vector, VectorOf, prefetch, prefetch_far};

use super::tile::is_slow;
use super::word::Word;
use super::{Ahead, CACHE_LINE, enter};

/// The steps along k in a *round*, which is one iteration of an unrolled loop.
const ROUND: usize = 4;

/// An unrolled loop issues one prefetch for a later kernel in every this many steps.
pub(super) const STEPS_PER_FETCH: usize = 2;

/// Which of the prefetches in its [`Ahead`] an unrolled loop issues.
#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    Nothing,
    /// The run of bytes that a later kernel will need.
    Run,
    /// That run, and also this kernel's own B, a little ahead of its loads.
    RunAndRhs,
}

/// The sums of a kernel. Each has the two parts of [`Vector::scaled_add_parts`], of which a real sum
/// uses only the first.
type Sums<A, S, const ROWS: usize, const WIDTH: usize> = [[[VectorOf<A, S>; 2]; WIDTH]; ROWS];

/// The arguments of a kernel: a strip of the product that is as wide as the kernel. The kernel
/// computes the strip's top rows, and advances the call past them.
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
    /// How many lanes of the last vector are in use, if the strip's width is not a whole number of
    /// vectors (a ragged kernel).
    pub(super) tail: usize,
    pub(super) alpha: A,
    pub(super) beta: A,
    pub(super) ahead: Ahead,
}

pub(super) type Routine<A> = unsafe fn(&mut Call<A>);

/// Whether a kernel of `height` rows should run next, when `rows` rows are left. Eight rows run as
/// four and four, not as six and two, since a kernel of two rows has too few independent sums to
/// keep the multipliers busy. Four complex rows run as two and two for the same reason.
#[inline(always)]
pub(super) fn suits(height: usize, rows: usize) -> bool {
    rows >= height && !matches!((height, rows), (6, 8) | (3, 4))
}

/// Computes rows of the strip for as long as the kernel [`suits`] them.
///
/// # Safety
///
/// The CPU must have `S` and any extension that `W` needs, and `call` must describe borrowed
/// matrices of the kernel's width and at least its height.
pub(super) unsafe fn routine<
    S: Simd,
    A: Scalar,
    W: Word,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
>(
    call: &mut Call<A>,
) {
    // SAFETY: the caller's promise.
    unsafe { enter::<S, _>(Micro::<A, W, ROWS, WIDTH, RAGGED, COPY>(call, PhantomData)) }
}

/// Invariant: the call describes borrowed matrices that have at least `ROWS` rows and are `WIDTH`
/// vectors wide. The last vector is partial if `RAGGED`. With `COPY`, the call also has room for a
/// copy of B. The CPU has any extension that `W` needs.
struct Micro<'a, A, W, const ROWS: usize, const WIDTH: usize, const RAGGED: bool, const COPY: bool>(
    &'a mut Call<A>,
    PhantomData<W>,
);

impl<
    A: Scalar,
    W: Word,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
> Kernel for Micro<'_, A, W, ROWS, WIDTH, RAGGED, COPY>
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
    W: Word,
    const ROWS: usize,
    const WIDTH: usize,
    const RAGGED: bool,
    const COPY: bool,
> Micro<'_, A, W, ROWS, WIDTH, RAGGED, COPY>
{
    /// The registers that hold the sums, which is also the multiply-adds in a step.
    const SUMS: usize = ROWS * WIDTH * if A::DTYPE.is_complex() { 2 } else { 1 };

    /// Computes the first `ROWS` rows of the strip.
    #[inline(always)]
    fn top_rows<S: Simd>(&mut self, simd: S) {
        let mut sums = [[[VectorOf::<A, S>::zero(simd); 2]; WIDTH]; ROWS];
        let Call {
            a_strides,
            b_stride,
            ahead,
            depth,
            ..
        } = *self.0;
        let width = (WIDTH * VectorOf::<A, S>::LANES) as isize;
        // Only a product that is too large for the nearest caches prefetches.
        let is_fetching = !ahead.start.is_null();
        if is_fetching {
            self.fetch_output::<S>();
        }
        // A loop's counting and testing take turns with its multiply-adds, most of all when two
        // threads share a core. So the larger kernels take four steps for each test. Each call of
        // `rounds` below is inlined into a loop of its own, in which the kind of prefetching is a
        // constant, and so is the stride of a packed B. `step` is how many steps that loop took.
        let mut step = if const { !Self::unrolls::<S>() } || a_strides[1] != 1 {
            0
        } else if COPY {
            self.rounds(simd, &mut sums, b_stride, Fetch::RunAndRhs)
        } else if const { Self::SUMS >= 8 } && is_fetching {
            if ahead.rhs == 0 && b_stride == width {
                self.rounds(simd, &mut sums, width, Fetch::Run)
            } else {
                self.rounds(simd, &mut sums, b_stride, Fetch::RunAndRhs)
            }
        } else if ahead.rhs == 0 {
            self.rounds(simd, &mut sums, b_stride, Fetch::Nothing)
        } else {
            0
        } as isize;
        // The plain loop takes the steps that are left: up to three, or else all of them.
        let rows = self.rows();
        while step < depth as isize {
            let b = self.0.b.wrapping_offset(step * b_stride);
            Self::fetch_row::<S>(b.wrapping_offset(ahead.rhs));
            self.step(simd, &mut sums, rows, [step, step * a_strides[1]], b);
            step += 1;
        }
        self.write(simd, sums);
    }

    /// Whether a step is quick enough for the loop's overhead to matter, so that unrolling pays.
    const fn unrolls<S: Simd>() -> bool {
        Self::SUMS >= 4 && !RAGGED && !is_slow::<A, W, S>()
    }

    /// Where each row of A starts.
    #[inline(always)]
    fn rows(&self) -> [*const A; ROWS] {
        let mut rows = [self.0.a; ROWS];
        repeat!(nth < ROWS - 1 => rows[nth + 1] = rows[nth].wrapping_offset(self.0.a_strides[0]));
        rows
    }

    /// Runs the unrolled loop for as many whole groups of `ROUND` steps as there are, and returns
    /// the number of steps taken. A must have contiguous rows.
    #[inline(always)]
    fn rounds<S: Simd>(
        &mut self,
        simd: S,
        sums: &mut Sums<A, S, ROWS, WIDTH>,
        b_stride: isize,
        fetch: Fetch,
    ) -> usize {
        let (rows, mut b, steps) = (self.rows(), self.0.b, self.0.depth / ROUND * ROUND);
        let mut run = self.0.ahead;
        let mut first = 0;
        while first < steps {
            // A macro unrolls the steps, since the compiler would find a loop over them too long to
            // unroll.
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

    /// Prefetches the kernel's rows of C, so that they arrive by the time the sums are done. A row
    /// that does not start on a cache line ends in one more.
    #[inline(always)]
    fn fetch_output<S: Simd>(&self) {
        let mut row = self.0.c.cast_const();
        repeat!(nth < ROWS => {
            Self::fetch_row::<S>(row);
            prefetch(row.wrapping_add(WIDTH * VectorOf::<A, S>::LANES - 1));
            row = row.wrapping_offset(self.0.c_stride);
        });
    }

    /// Prefetches the kernel's width of a row of B or C.
    #[inline(always)]
    fn fetch_row<S: Simd>(row: *const A) {
        let lines = const { size_of::<[VectorOf<A, S>; WIDTH]>().div_ceil(CACHE_LINE) };
        repeat!(line < lines => prefetch(row.wrapping_byte_add(line * CACHE_LINE)));
    }

    /// Takes one step along k: adds the outer product of A's column, which lies `offset` elements
    /// along each of `rows`, and B's row number `step`, which starts at `b`.
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        simd: S,
        sums: &mut Sums<A, S, ROWS, WIDTH>,
        rows: [*const A; ROWS],
        [step, offset]: [isize; 2],
        b: *const A,
    ) {
        let mut vectors = [VectorOf::<A, S>::zero(simd); WIDTH];
        repeat!(nth < WIDTH => {
            // SAFETY: `b` is the start of a row of B.
            vectors[nth] = unsafe { self.read(simd, b, nth) };
            if COPY {
                let place = (step as usize * WIDTH + nth) * VectorOf::<A, S>::LANES;
                // SAFETY: the copy has as many rows as B, each of `WIDTH` vectors.
                unsafe { vectors[nth].write(self.0.copy.add(place)) };
            }
        });
        repeat!(row < ROWS => {
            // SAFETY: the offset is that of a column of A.
            let factor = unsafe { *rows[row].offset(offset) };
            repeat!(nth < WIDTH => {
                let sum = &mut sums[row][nth];
                if const { A::DTYPE.is_complex() } {
                    *sum = vectors[nth].scaled_add_parts(factor, *sum);
                    sum[1].pin();
                } else {
                    let factor = Vector::splat(simd, factor);
                    // SAFETY: the invariant.
                    sum[0] = unsafe { W::add_products::<A, S>(sum[0], factor, vectors[nth]) };
                }
                sum[0].pin();
            });
        });
    }

    /// Stores `alpha · sums + beta · C`. Factors of one are skipped, because a complex
    /// multiplication by one turns an infinity into NaN.
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, parts: Sums<A, S, ROWS, WIDTH>) {
        let mut sums = [[parts[0][0][0]; WIDTH]; ROWS];
        repeat!(row < ROWS => repeat!(nth < WIDTH => sums[row][nth] = Vector::join_parts(parts[row][nth])));
        let Call {
            alpha,
            beta,
            c_stride,
            tail,
            ..
        } = *self.0;
        if alpha != A::ONE {
            let alpha = Vector::splat(simd, alpha);
            repeat!(row < ROWS => repeat!(nth < WIDTH => sums[row][nth] = sums[row][nth] * alpha));
        }
        if beta != A::ZERO {
            let mut c = self.0.c;
            repeat!(row < ROWS => {
                repeat!(nth < WIDTH => {
                    // SAFETY: `c` is the start of a row of C.
                    let (old, sum) = (unsafe { self.read(simd, c, nth) }, &mut sums[row][nth]);
                    *sum = if const { A::DTYPE.is_complex() } && beta == A::ONE {
                        old + *sum
                    } else {
                        old.scaled_add(beta, *sum)
                    };
                });
                c = c.wrapping_offset(c_stride);
            });
        }
        let mut c = self.0.c;
        repeat!(row < ROWS => {
            repeat!(nth < WIDTH => {
                // SAFETY: as above; the vector is cut to the row's width.
                unsafe {
                    let target = c.add(nth * VectorOf::<A, S>::LANES);
                    if RAGGED && nth == WIDTH - 1 {
                        sums[row][nth].write_partial(target, tail);
                    } else {
                        sums[row][nth].write(target);
                    }
                }
            });
            c = c.wrapping_offset(c_stride);
        });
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
