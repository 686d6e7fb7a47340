//! The micro-kernel for Intel's AMX.
//!
//! AMX has eight *tile* registers of up to 16 rows by 16 words. One instruction multiplies a tile
//! of A, whose rows run along k, by a tile of B, whose rows are steps along k. That is how the
//! stages hold words for every kernel, so nothing above this file is special to AMX.
//!
//! | Tiles | Hold |
//! |---|---|
//! | 0, 1 and 2, 3 | The upper and the lower half of a 32 × 32 block of C |
//! | 4 and 5 | The upper and the lower half of A |
//! | 6 and 7 | The left and the right half of B |
//!
//! Rust has no stable intrinsics for AMX, and the compiler never uses the tiles itself. So they
//! keep their contents from one piece of assembly to the next.

use core::arch::asm;
use core::mem::MaybeUninit;
use core::ops::Range;

use tilewise_core::simd::{Kernel, Simd, Vector, VectorOf, prefetch, prefetch_far};
use tilewise_core::{MatrixView, MatrixViewMut, Scalar};

use super::micro::STEPS_PER_FETCH;
use super::{Ahead, TileProduct, enter};

/// The most rows in a tile, and the most words in a row.
pub(super) const SIDE: usize = 16;

/// The rows and columns of the block of C that four tiles hold.
pub(super) const BLOCK: usize = 2 * SIDE;

/// Runs one instruction. It may read any memory that an operand points to.
macro_rules! tiles {
    ($instruction:literal $(, $operand:expr)*) => {
        asm!($instruction, $(in(reg) $operand,)* options(nostack, preserves_flags))
    };
}

/// Multiplies words of `i8` if `A` is `i32`, and of `bf16` if it is `f32`.
///
/// # Safety
///
/// The CPU must have `S` and AMX, and the process must be allowed to use AMX.
pub(super) unsafe fn multiply<S: Simd, A: Scalar>(product: TileProduct<'_, A>) {
    // SAFETY: the caller's promise.
    unsafe { enter::<S, _>(Amx(product)) }
}

/// Empties this thread's tiles, so that the system need not save them when it switches threads.
///
/// # Safety
///
/// As for [`multiply`].
pub(super) unsafe fn release() {
    // SAFETY: the caller's promise.
    unsafe { tiles!("tilerelease") }
}

/// The size of each tile, as `ldtilecfg` reads it.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(64))]
struct Configuration {
    /// The first byte selects the only kind of tiles that there is; the others must be zero.
    header: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Configuration {
    /// The tiles for a block of C of this size, and for this many words along k at a time.
    const fn new([rows, columns]: [usize; 2], depth: usize) -> Self {
        let [lower, right] = [rows.saturating_sub(SIDE), columns.saturating_sub(SIDE)];
        let [upper, left] = [rows - lower, columns - right];
        #[rustfmt::skip]
        let sizes = [
            [upper, left], [upper, right], [lower, left], [lower, right],
            [upper, depth], [lower, depth], [depth, left], [depth, right],
        ];
        let mut tiles = Self {
            header: 1u128.to_le_bytes(),
            row_bytes: [0; 16],
            rows: [0; 16],
        };
        repeat!(nth < sizes.len() => if let [rows @ 1..=SIDE, words @ 1..=SIDE] = sizes[nth] {
            (tiles.rows[nth], tiles.row_bytes[nth]) = (rows as u8, 4 * words as u16);
        });
        tiles
    }

    /// Configures this thread's tiles. That takes as long as several multiplications, so it is
    /// skipped if they have these sizes already. The CPU must have AMX.
    #[inline(always)]
    unsafe fn apply(&self) {
        let mut current = MaybeUninit::<Self>::uninit();
        // SAFETY: the caller's promise. The first instruction writes all of `current`.
        unsafe {
            tiles!("sttilecfg [{}]", current.as_mut_ptr());
            if current.assume_init() != *self {
                tiles!("ldtilecfg [{}]", core::ptr::from_ref(self));
            }
        }
    }
}

/// Room for a block of words on the stack.
#[repr(align(64))]
struct Block<A>([[A; BLOCK]; BLOCK]);

/// Where the tiles of a matrix of words lie, with the stride in bytes.
#[derive(Clone, Copy)]
struct Rows<A> {
    start: *const A,
    stride: isize,
}

impl<A: Scalar> Rows<A> {
    #[inline(always)]
    fn of(matrix: MatrixView<'_, A>) -> Self {
        assert!(matrix.has_contiguous_rows() && size_of::<A>() == 4);
        Self {
            start: matrix.as_ptr(),
            stride: matrix.strides()[0].wrapping_mul(4),
        }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *const A {
        let down = self.stride.wrapping_mul(row as isize);
        self.start.wrapping_byte_offset(down).wrapping_add(column)
    }

    #[inline(always)]
    fn from(self, row: usize, column: usize) -> Self {
        let start = self.at(row, column);
        Self { start, ..self }
    }
}

/// Invariant: the CPU has AMX, and the process may use it.
struct Amx<'a, A: Scalar>(TileProduct<'a, A>);

impl<A: Scalar> Kernel for Amx<'_, A> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut product = self.0;
        let ([rows, columns], all) = (product.c.size(), 0..usize::MAX);
        assert!(product.a.rows() == rows && product.b.size() == [product.a.columns(), columns]);
        // The size of the block that the tiles are known to be configured for.
        let mut configured = product.ahead.repeats.then_some([rows, columns]);
        for top in (0..rows).step_by(BLOCK) {
            for left in (0..columns).step_by(BLOCK) {
                let (down, across) = (top..top + BLOCK, left..left + BLOCK);
                let a = product.a.block(down.clone(), all.clone());
                let b = product.b.block(all.clone(), across.clone());
                let c = product.c.view_mut().block(down, across);
                // SAFETY: the invariant. The tiles are configured for this block of C.
                unsafe {
                    if configured.replace(c.size()) != Some(c.size()) {
                        configure(c.size(), a.columns());
                    }
                    sum(simd, a, b, Rows::of(c.view()), &mut product.ahead);
                    write(simd, c, product.alpha, product.beta);
                }
            }
        }
    }
}

/// Configures the tiles for a block of C of this size, and for `depth` words along k. The CPU must
/// have AMX.
#[inline(always)]
unsafe fn configure(size: [usize; 2], depth: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if size == [BLOCK; 2] && depth >= SIDE {
            const { &Configuration::new([BLOCK; 2], SIDE) }.apply();
        } else {
            Configuration::new(size, depth.clamp(1, SIDE)).apply();
        }
    }
}

/// Leaves `a · b` in the tiles of C, and meanwhile prefetches `c` and `ahead`.
///
/// # Safety
///
/// The CPU must have AMX. The sizes must agree, and the tiles must be configured for them.
#[inline(always)]
unsafe fn sum<S: Simd, A: Scalar>(
    simd: S,
    a: MatrixView<'_, A>,
    b: MatrixView<'_, A>,
    c: Rows<A>,
    ahead: &mut Ahead,
) {
    let (size, depth) = ([a.rows(), b.columns()], a.columns());
    let (steps, rest) = (depth / SIDE, depth % SIDE);
    // Changing the tiles' depth would clear the sums, so a last, shallower step runs on a copy that
    // is padded with zeros.
    let mut copies = [const { MaybeUninit::uninit() }; 2];
    let last = match (steps, rest) {
        (_, 0) => None,
        (0, _) => Some([Rows::of(a), Rows::of(b)]),
        _ => {
            let ([a_copy, b_copy], words) = (&mut copies, steps * SIDE..depth);
            let a = pad(
                simd,
                a_copy,
                a.block(0..BLOCK, words.clone()),
                [BLOCK, SIDE],
            );
            Some([
                a,
                pad(simd, b_copy, b.block(words, 0..BLOCK), [SIDE, BLOCK]),
            ])
        }
    };
    let (a, b) = (Rows::of(a), Rows::of(b));
    let rows_per_step = size[0].div_ceil(steps.max(1));
    // SAFETY: the caller's promise. The tiles are as large as the parts of the views that they load.
    unsafe {
        clear(size);
        for step in 0..steps {
            add(a.from(0, step * SIDE), b.from(step * SIDE, 0), size);
            if !ahead.start.is_null() && ahead.step > 0 {
                repeat!(nth < SIDE / STEPS_PER_FETCH => {
                    prefetch_far(ahead.start);
                    ahead.start = ahead.start.wrapping_add(ahead.step);
                });
            }
            fetch_output(c, size, step * rows_per_step..(step + 1) * rows_per_step);
        }
        if steps == 0 {
            fetch_output(c, size, 0..BLOCK);
        }
        if let Some([a, b]) = last {
            add(a, b, size);
        }
    }
}

/// Prefetches some rows of this block of C into the first-level cache, since storing a tile is slow
/// anywhere else.
#[inline(always)]
fn fetch_output<A: Scalar>(c: Rows<A>, [height, width]: [usize; 2], rows: Range<usize>) {
    for row in rows.start..rows.end.min(height) {
        prefetch(c.at(row, width.min(SIDE) - 1));
        if width > SIDE {
            prefetch(c.at(row, width - 1));
        }
    }
}

/// Copies `source` to the corner of a block of this size, whose other words are zero.
#[inline(always)]
fn pad<S: Simd, A: Scalar>(
    simd: S,
    room: &mut MaybeUninit<Block<A>>,
    source: MatrixView<'_, A>,
    [rows, columns]: [usize; 2],
) -> Rows<A> {
    let start = room.as_mut_ptr().cast::<A>();
    for row in 0..rows.min(BLOCK) {
        let words = source.row(row).unwrap_or_default();
        for left in (0..columns.min(BLOCK)).step_by(VectorOf::<A, S>::LANES) {
            let vector = VectorOf::<A, S>::load_partial(simd, words.get(left..).unwrap_or(&[]));
            // SAFETY: the vector lies within the block.
            unsafe { vector.write(start.add(row * BLOCK + left)) };
        }
    }
    let stride = size_of::<[A; BLOCK]>() as isize;
    Rows { start, stride }
}

/// Zeroes the tiles of C, which must be configured for a block of this size.
#[inline(always)]
unsafe fn clear([rows, columns]: [usize; 2]) {
    // SAFETY: the caller's promise; only the tiles that such a block has are named.
    unsafe {
        tiles!("tilezero tmm0");
        if columns > SIDE {
            tiles!("tilezero tmm1");
        }
        if rows > SIDE {
            tiles!("tilezero tmm2");
        }
        if rows > SIDE && columns > SIDE {
            tiles!("tilezero tmm3");
        }
    }
}

/// Takes one step along k. The tiles must be configured for a block of this size, and the rows of
/// `a` and `b` that they then load must be readable.
#[inline(always)]
unsafe fn add<A: Scalar>(a: Rows<A>, b: Rows<A>, [rows, columns]: [usize; 2]) {
    macro_rules! multiply {
        ($bytes:literal, $bf16:literal) => {
            if const { A::DTYPE.is_integer() } {
                tiles!($bytes)
            } else {
                tiles!($bf16)
            }
        };
    }
    // B passes through only once for each panel of A. Its loads say so, which keeps A in the
    // first-level cache.
    // SAFETY: the caller's promise; only the tiles that such a block has are named.
    unsafe {
        tiles!("tileloadd tmm4, [{} + {}]", a.start, a.stride);
        tiles!("tileloaddt1 tmm6, [{} + {}]", b.start, b.stride);
        multiply!("tdpbssd tmm0, tmm4, tmm6", "tdpbf16ps tmm0, tmm4, tmm6");
        if columns > SIDE {
            tiles!("tileloaddt1 tmm7, [{} + {}]", b.at(0, SIDE), b.stride);
            multiply!("tdpbssd tmm1, tmm4, tmm7", "tdpbf16ps tmm1, tmm4, tmm7");
        }
        if rows > SIDE {
            tiles!("tileloadd tmm5, [{} + {}]", a.at(SIDE, 0), a.stride);
            multiply!("tdpbssd tmm2, tmm5, tmm6", "tdpbf16ps tmm2, tmm5, tmm6");
        }
        if rows > SIDE && columns > SIDE {
            multiply!("tdpbssd tmm3, tmm5, tmm7", "tdpbf16ps tmm3, tmm5, tmm7");
        }
    }
}

/// Stores the tiles of C, which must be configured for a block of this size. The rows of `target`
/// must be writable.
#[inline(always)]
unsafe fn store<A: Scalar>(target: Rows<A>, [rows, columns]: [usize; 2]) {
    let stride = target.stride;
    // SAFETY: the caller's promise; only the tiles that such a block has are named.
    unsafe {
        tiles!("tilestored [{} + {}], tmm0", target.start, stride);
        if columns > SIDE {
            tiles!("tilestored [{} + {}], tmm1", target.at(0, SIDE), stride);
        }
        if rows > SIDE {
            tiles!("tilestored [{} + {}], tmm2", target.at(SIDE, 0), stride);
        }
        if rows > SIDE && columns > SIDE {
            tiles!("tilestored [{} + {}], tmm3", target.at(SIDE, SIDE), stride);
        }
    }
}

/// `c = alpha · sums + beta · c`, for tiles that are configured for the size of `c`. The old values
/// never enter a tile, where a subnormal would be flushed.
#[inline(always)]
unsafe fn write<S: Simd, A: Scalar>(simd: S, mut c: MatrixViewMut<'_, A>, alpha: A, beta: A) {
    let (size, lanes) = (c.size(), VectorOf::<A, S>::LANES);
    if alpha == A::ONE && beta == A::ZERO {
        // SAFETY: the caller's promise, and `c` is borrowed mutably.
        return unsafe { store(Rows::of(c.view()), size) };
    }
    let mut room = MaybeUninit::<Block<A>>::uninit();
    let sums = Rows {
        start: room.as_mut_ptr().cast::<A>(),
        stride: size_of::<[A; BLOCK]>() as isize,
    };
    // SAFETY: the caller's promise; a block has room for any such tiles.
    unsafe { store(sums, size) };
    let alpha = Vector::splat(simd, alpha);
    let (start, stride) = (c.as_mut_ptr(), c.strides()[0]);
    for row in 0..size[0] {
        repeat!(nth < BLOCK / lanes => if nth * lanes < size[1] {
            let (left, count) = (nth * lanes, lanes.min(size[1] - nth * lanes));
            // SAFETY: the tiles have stored that many sums there, and `c` has as many contiguous
            // elements.
            unsafe {
                let target = start.offset(row as isize * stride).add(left);
                let sum = VectorOf::<A, S>::read_partial(simd, sums.at(row, left), count);
                let mut value = sum * alpha;
                if beta != A::ZERO {
                    let old = VectorOf::<A, S>::read_partial(simd, target, count);
                    value = old.scaled_add(beta, value);
                }
                value.write_partial(target, count);
            }
        });
    }
}
