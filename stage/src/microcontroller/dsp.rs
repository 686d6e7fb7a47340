//! `i8` kernels for Arm's DSP extension, which the Cortex-M4, M7 and M33 have.
//!
//! `SXTB16` widens bytes 0 and 2 of a word, or bytes 1 and 3, to a pair of `i16`, and `SMLAD` adds
//! the two products of two pairs to a sum. So the kernels go through the depth in steps of four,
//! and the panel holds B as such pairs. The loops are assembly because they need every register,
//! whatever the build's level of optimisation. Words are loaded from any address, which these cores
//! allow unless `UNALIGN_TRP` is set.

use core::arch::asm;
use core::mem::MaybeUninit;

use tilewise_core::{Element, MatrixView};

use super::{Factor, Panel, TILE};

/// How far one step advances along k: the four bytes of a word.
const STEP: usize = 4;

const WORDS: usize = 128;

/// A panel of B as pairs of `i16`. For each step it holds every column's pair of even elements, and
/// then every column's pair of odd elements.
///
/// If the depth is no multiple of four, the last step goes back to overlap the one before it, so
/// that no load passes the end of a row. The panel has zeros for the elements that come twice.
pub(super) struct Pairs {
    words: [MaybeUninit<u32>; WORDS],
    zero_point: i32,
}

impl<T: Element> Panel<T> for Pairs {
    const CAPACITY: usize = 2 * WORDS;

    #[inline(always)]
    fn new() -> Self {
        Self {
            words: [MaybeUninit::uninit(); WORDS],
            zero_point: 0,
        }
    }

    #[inline(always)]
    fn can_be_wide(a: MatrixView<'_, T>) -> bool {
        a.has_contiguous_rows()
    }

    #[inline(always)]
    unsafe fn load(&mut self, b: &Factor<'_, T>, zero_point: T::Acc) {
        self.zero_point = bytemuck::cast(zero_point);
        // SAFETY: the caller's promises.
        unsafe { self.widen(&bytes(b)) }
    }

    #[inline(always)]
    unsafe fn multiply(&self, a: &Factor<'_, T>, b: &Factor<'_, T>, sums: &mut [T::Acc]) {
        // SAFETY: the caller's promises.
        unsafe { self.add_products(&bytes(a), &bytes(b), bytemuck::cast_slice_mut(sums)) }
    }
}

#[inline(always)]
fn bytes<'a, T: Element>(factor: &Factor<'a, T>) -> MatrixView<'a, i8> {
    let Ok(matrix) = factor.matrix.downcast() else {
        unreachable!("only products of `i8` come here");
    };
    matrix
}

impl Pairs {
    /// [`Panel::load`]. A panel less than a step deep is never read.
    #[inline(never)]
    unsafe fn widen(&mut self, b: &MatrixView<'_, i8>) {
        let ([width, depth], [across, down]) = (b.size(), b.strides());
        if depth < STEP {
            return;
        }
        let negated = u32::from(self.zero_point.wrapping_neg() as u16) * 0x1_0001;
        let zeros = u32::from(self.zero_point as u8) * 0x0101_0101;
        for column in 0..width {
            let mut from = b.as_ptr().wrapping_offset(column as isize * across);
            let mut to = self.words.as_mut_ptr().cast::<u32>().wrapping_add(column);
            // SAFETY: every step's bytes are inside `b`, which fits the panel.
            unsafe {
                let mut store = |word| {
                    let [even, odd] = add_to_pairs(negated, word);
                    to.write(even);
                    to.add(width).write(odd);
                    to = to.wrapping_add(2 * width);
                };
                if down == 1 {
                    for _ in 0..depth / STEP {
                        store(from.cast::<u32>().read_unaligned());
                        from = from.add(STEP);
                    }
                } else {
                    for _ in 0..depth / STEP {
                        store(gather(from, down));
                        from = from.wrapping_offset(STEP as isize * down);
                    }
                }
                if depth % STEP != 0 {
                    let repeats = STEP - depth % STEP;
                    let word = gather(from.wrapping_offset(-(repeats as isize) * down), down);
                    let fresh = u32::MAX << (8 * repeats);
                    store(word & fresh | zeros & !fresh);
                }
            }
        }
    }

    /// [`Panel::multiply`], by the kernel that suits the layout of `a`.
    #[inline(never)]
    unsafe fn add_products(
        &self,
        a: &MatrixView<'_, i8>,
        b: &MatrixView<'_, i8>,
        sums: &mut [i32],
    ) {
        let ([rows, depth], [down, along], width) = (a.size(), a.strides(), b.rows());
        let height = if width == 1 { 0 } else { sums.len() / TILE };
        let (kernel, done): (Kernel, _) = match (depth >= STEP, along, width, down) {
            (true, 1, 1, _) => (four_rows, rows),
            (true, 1, _, _) => (four_columns, rows),
            (true, _, 1, 1) => (four_adjacent_rows, rows / TILE * TILE),
            _ => (four_rows, 0),
        };
        let mut pass = Pass {
            a: a.as_ptr(),
            strides: [down, along],
            rows: done,
            panel: self.words.as_ptr().cast(),
            steps: depth / STEP,
            sums: sums.as_mut_ptr(),
            height,
        };
        // SAFETY: each kernel has the layout that it needs, and the caller vouches for the sizes.
        unsafe {
            if done > 0 {
                kernel(&pass);
                if depth % STEP != 0 {
                    pass.a = pass.a.offset((depth - STEP) as isize * along);
                    pass.panel = pass.panel.add(2 * width * pass.steps);
                    pass.steps = 1;
                    kernel(&pass);
                }
            }
            // The rows that no kernel took are summed one product at a time.
            for row in done..rows {
                for column in 0..width {
                    let mut left = a.as_ptr().offset(row as isize * down);
                    let mut right = b.as_ptr().offset(column as isize * b.strides()[0]);
                    let sum = &mut *pass.sums.add(column * height + row);
                    for _ in 0..depth {
                        let term = i32::from(*left) * (i32::from(*right) - self.zero_point);
                        *sum = sum.wrapping_add(term);
                        left = left.wrapping_offset(along);
                        right = right.wrapping_offset(b.strides()[1]);
                    }
                }
            }
        }
    }
}

/// The word of four bytes that lie `stride` apart.
#[inline(always)]
unsafe fn gather(from: *const i8, stride: isize) -> u32 {
    // SAFETY: the caller passes four elements of a matrix.
    let byte = |index: isize| u32::from(unsafe { *from.offset(index * stride) } as u8);
    byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24
}

/// `pair` added to the even bytes of `word`, and to the odd ones.
#[inline(always)]
fn add_to_pairs(pair: u32, word: u32) -> [u32; 2] {
    let (even, odd);
    // SAFETY: the core has the instruction, which touches only these registers.
    unsafe {
        asm!(
            "sxtab16 {even}, {pair}, {word}",
            "sxtab16 {odd}, {pair}, {word}, ror #8",
            even = out(reg) even, odd = lateout(reg) odd, pair = in(reg) pair, word = in(reg) word,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    [even, odd]
}

/// Whole steps of some rows of A, whose products with the panel are to be added to their sums.
/// There is at least one row and one step.
struct Pass {
    a: *const i8,
    strides: [isize; 2],
    rows: usize,
    panel: *const u32,
    steps: usize,
    sums: *mut i32,
    /// The distance between the columns of `sums`.
    height: usize,
}

type Kernel = unsafe fn(&Pass);

/// Assembly that runs the given lines `lr` times, unrolled by four while enough are left.
macro_rules! for_each_step {
    ($($line:literal),* $(,)?) => {
        concat!(
            "subs lr, #4\n blo 3f\n",
            "2:\n .rept 4\n", $($line, "\n",)* ".endr\n subs lr, #4\n bhs 2b\n",
            "3:\n adds lr, #4\n beq 5f\n",
            "4:\n", $($line, "\n",)* "subs lr, #1\n bne 4b\n",
            "5:",
        )
    };
}

/// Contiguous rows times one column: 21 instructions for 16 products.
unsafe fn four_rows(pass: &Pass) {
    let (mut top, last) = (0, pass.rows - 1);
    while top <= last {
        // SAFETY: a tile that overhangs A repeats its last row, and the sums are padded to whole
        // tiles. Rust cannot name r6 and r7 as operands, so they are saved.
        unsafe {
            let row = |i: usize| {
                pass.a
                    .offset((top + i).min(last) as isize * pass.strides[0])
            };
            let [s0, s1, s2, s3] = &mut *pass.sums.add(top).cast::<[i32; TILE]>();
            asm!(
                "push {{r6, r7}}",
                for_each_step!(
                    "ldrd r6, r7, [r4], #8",
                    "ldr r5, [r0], #4",
                    "sxtb16 r12, r5",
                    "sxtb16 r5, r5, ror #8",
                    "smlad r8, r12, r6, r8",
                    "smlad r8, r5, r7, r8",
                    "ldr r5, [r1], #4",
                    "sxtb16 r12, r5",
                    "sxtb16 r5, r5, ror #8",
                    "smlad r9, r12, r6, r9",
                    "smlad r9, r5, r7, r9",
                    "ldr r5, [r2], #4",
                    "sxtb16 r12, r5",
                    "sxtb16 r5, r5, ror #8",
                    "smlad r10, r12, r6, r10",
                    "smlad r10, r5, r7, r10",
                    "ldr r5, [r3], #4",
                    "sxtb16 r12, r5",
                    "sxtb16 r5, r5, ror #8",
                    "smlad r11, r12, r6, r11",
                    "smlad r11, r5, r7, r11",
                ),
                "pop {{r6, r7}}",
                inout("lr") pass.steps => _,
                inout("r0") row(0) => _, inout("r1") row(1) => _,
                inout("r2") row(2) => _, inout("r3") row(3) => _,
                inout("r4") pass.panel => _, out("r5") _, out("r12") _,
                inout("r8") *s0, inout("r9") *s1, inout("r10") *s2, inout("r11") *s3,
            );
        }
        top += TILE;
    }
}

/// A contiguous row times four columns: 13 instructions for 16 products.
unsafe fn four_columns(pass: &Pass) {
    let (mut row, mut sums) = (pass.a, pass.sums);
    for _ in 0..pass.rows {
        // SAFETY: the row has a sum in each column. Rust cannot name r6 as an operand, so it is
        // saved, with r7 to keep the stack aligned.
        unsafe {
            let sum = |column: usize| &mut *sums.add(column * pass.height);
            asm!(
                "push {{r6, r7}}",
                for_each_step!(
                    "ldr r6, [r5], #4",
                    "ldm r4!, {{r0-r3}}",
                    "sxtb16 r12, r6",
                    "smlad r8, r12, r0, r8",
                    "smlad r9, r12, r1, r9",
                    "smlad r10, r12, r2, r10",
                    "smlad r11, r12, r3, r11",
                    "ldm r4!, {{r0-r3}}",
                    "sxtb16 r12, r6, ror #8",
                    "smlad r8, r12, r0, r8",
                    "smlad r9, r12, r1, r9",
                    "smlad r10, r12, r2, r10",
                    "smlad r11, r12, r3, r11",
                ),
                "pop {{r6, r7}}",
                inout("lr") pass.steps => _, inout("r4") pass.panel => _, inout("r5") row => _,
                out("r0") _, out("r1") _, out("r2") _, out("r3") _, out("r12") _,
                inout("r8") *sum(0), inout("r9") *sum(1),
                inout("r10") *sum(2), inout("r11") *sum(3),
            );
        }
        (row, sums) = (row.wrapping_offset(pass.strides[0]), sums.wrapping_add(1));
    }
}

/// Contiguous columns times one column: 29 instructions for 16 products. A word holds four rows,
/// so two words that are two apart in depth are interleaved into pairs.
unsafe fn four_adjacent_rows(pass: &Pass) {
    for tile in 0..pass.rows / TILE {
        // SAFETY: the tile's four rows are inside A.
        unsafe {
            let [s0, s1, s2, s3] = &mut *pass.sums.cast::<[i32; TILE]>().add(tile);
            asm!(
                "2:",
                ".rept 2",
                "ldr r2, [r0]",
                "ldr r3, [r0, r1, lsl #1]",
                "ldr r5, [r4], #4",
                "pkhbt r12, r2, r3, lsl #16",
                "pkhtb r3, r3, r2, asr #16",
                "sxtb16 r2, r12",
                "smlad r8, r2, r5, r8",
                "sxtb16 r2, r12, ror #8",
                "smlad r9, r2, r5, r9",
                "sxtb16 r2, r3",
                "smlad r10, r2, r5, r10",
                "sxtb16 r2, r3, ror #8",
                "smlad r11, r2, r5, r11",
                "add r0, r1",
                ".endr",
                "add r0, r0, r1, lsl #1",
                "subs lr, #1",
                "bne 2b",
                inout("lr") pass.steps => _, inout("r4") pass.panel => _,
                inout("r0") pass.a.add(tile * TILE) => _, in("r1") pass.strides[1],
                out("r2") _, out("r3") _, out("r5") _, out("r12") _,
                inout("r8") *s0, inout("r9") *s1, inout("r10") *s2, inout("r11") *s3,
                options(nostack, readonly),
            );
        }
    }
}
