//! `i8` kernels for Arm's DSP extension, which the Cortex-M4, M7 and M33 have.
//!
//! `SXTAB16` widens bytes 0 and 2 of a word, or bytes 1 and 3, to a pair of `i16` and takes the zero
//! point off both. Words are loaded from any address, which these cores allow unless `UNALIGN_TRP`
//! is set.

use core::arch::asm;
use core::mem::MaybeUninit;

use tilewise_core::{Element, MatrixView};

use super::Rows;
use crate::SparseIndex;

/// The longest vector that is copied to the stack, at two bytes for each element.
const LONGEST_COPY: usize = 512;

/// The negated zero point in both halves of a word.
#[inline(always)]
fn negated_pair<A: Element>(zero_point: A) -> u32 {
    u32::from(bytemuck::cast::<_, i32>(zero_point).wrapping_neg() as u16) * 0x1_0001
}

/// Whether [`rows`] takes this column.
#[inline(always)]
pub(super) fn can_read<T: Element>(x: &MatrixView<'_, T>) -> bool {
    x.rows() <= LONGEST_COPY || x.strides()[0] == 1
}

/// The [`Kernel`](super::Kernel) of CSR for one column of `i8`, with indices of 16 or 32 bits.
#[inline(always)]
pub(super) unsafe fn rows<T: Element, I: SparseIndex>(
    a: &Rows<'_, T, I>,
    first: usize,
    x: &MatrixView<'_, T>,
    zero_points: [T::Acc; 2],
    sums: &mut [MaybeUninit<T::Acc>],
) {
    let (len, stride, mut from) = (x.rows(), x.strides()[0], x.as_ptr().cast::<i8>());
    let [a_pair, x_pair] = [negated_pair(zero_points[0]), negated_pair(zero_points[1])];
    // SAFETY: the caller's promises; the copy has every element of `x`.
    unsafe {
        if len > LONGEST_COPY {
            return sum_rows::<_, _, false>(a, first, from.cast(), [a_pair, x_pair], sums);
        }
        let mut copy = [MaybeUninit::<u32>::uninit(); LONGEST_COPY / 2];
        let (mut to, mut rest) = (copy.as_mut_ptr().cast::<i16>(), len);
        if stride == 1 && len >= 8 {
            asm!(
                "2:",
                ".rept 2",
                "ldr {word}, [{from}], #4",
                "sxtab16 {even}, {pair}, {word}",
                "sxtab16 {odd}, {pair}, {word}, ror #8",
                "pkhbt {word}, {even}, {odd}, lsl #16",
                "pkhtb {odd}, {odd}, {even}, asr #16",
                "strd {word}, {odd}, [{to}], #8",
                ".endr",
                "subs {turns}, #1",
                "bne 2b",
                from = inout(reg) from, to = inout(reg) to, pair = in(reg) x_pair,
                turns = inout(reg) len / 8 => _,
                word = out(reg) _, even = out(reg) _, odd = out(reg) _,
                options(nostack),
            );
            rest %= 8;
        }
        for _ in 0..rest {
            to.write(i16::from(*from) + x_pair as i16);
            (from, to) = (from.wrapping_offset(stride), to.add(1));
        }
        sum_rows::<_, _, true>(a, first, copy.as_ptr().cast(), [a_pair, 0], sums);
    }
}

/// Sums rows of a CSR matrix, given both negated zero points as pairs.
///
/// If `COPIED`, `x` holds `i16` that are already less their zero point, and four entries take 15
/// instructions. Otherwise it holds `i8`, and two more add the values times the negated zero point.
///
/// A row first takes unrolled runs of 1, 2, 4 and 8 entries, one for each of the low bits that is
/// set in its length. A loop then takes the rest, 16 at a time.
#[inline(never)]
unsafe fn sum_rows<T: Element, I: SparseIndex, const COPIED: bool>(
    a: &Rows<'_, T, I>,
    first: usize,
    x: *const u8,
    [a_pair, x_pair]: [u32; 2],
    sums: &mut [MaybeUninit<T::Acc>],
) {
    macro_rules! gather {
        ($register:literal) => {
            concat!(
                ".if {COPIED}\n ldrsh ",
                $register,
                ", [r5, ",
                $register,
                ", lsl #1]\n",
                ".else\n ldrsb ",
                $register,
                ", [r5, ",
                $register,
                "]\n.endif\n",
            )
        };
    }
    macro_rules! one_entry {
        () => {
            concat!(
                ".if {WIDE}\n ldr r0, [r4], #4\n.else\n ldrh r0, [r4], #2\n.endif\n",
                gather!("r0"),
                "ldrsb r1, [r8], #1\n",
                "add r1, r9\n",
                "smlabb r10, r1, r0, r10\n",
                ".if !{COPIED}\n smlabb r10, r1, r11, r10\n.endif\n",
            )
        };
    }
    macro_rules! four_entries {
        () => {
            concat!(
                ".if {WIDE}\n ldm r4!, {{r0-r3}}\n.else\n",
                "ldrh r1, [r4, #2]\n ldrh r2, [r4, #4]\n ldrh r3, [r4, #6]\n ldrh r0, [r4], #8\n",
                ".endif\n",
                gather!("r0"),
                gather!("r1"),
                gather!("r2"),
                gather!("r3"),
                "ldr r6, [r8], #4\n",
                "sxtab16 r7, r9, r6\n",
                "sxtab16 r6, r9, r6, ror #8\n",
                "smlabb r10, r7, r0, r10\n",
                "smlabb r10, r6, r1, r10\n",
                "smlatb r10, r7, r2, r10\n",
                "smlatb r10, r6, r3, r10\n",
                ".if !{COPIED}\n smlad r10, r7, r11, r10\n smlad r10, r6, r11, r10\n.endif\n",
            )
        };
    }
    // SAFETY: the caller's promises, and a valid matrix's offsets are among its entries and its
    // columns below its width. There is at least one row. Rust cannot name r6 and r7 as operands,
    // so they are saved.
    unsafe {
        let offsets = a.offsets.as_ptr().add(first);
        let start = (*offsets).index();
        asm!(
            "push {{r6, r7}}",
            // The registers are full, so the next offset's address and the end of the sums are kept
            // on the stack.
            "push {{r2, r3}}",
            "2:",
            ".if {WIDE}\n ldrd r0, r1, [r2], #4\n.else\n ldrh r0, [r2]\n ldrh r1, [r2, #2]!\n.endif",
            "str r2, [sp]",
            "sub lr, r1, r0",
            "mov r10, #0",
            "lsls r0, lr, #31",
            "bpl 3f",
            one_entry!(),
            "3: bcc 4f",
            one_entry!(), one_entry!(),
            "4: lsls r0, lr, #29",
            "bpl 5f",
            four_entries!(),
            "5: bcc 6f",
            four_entries!(), four_entries!(),
            "6: lsrs lr, lr, #4",
            "beq 8f",
            "7:",
            four_entries!(), four_entries!(), four_entries!(), four_entries!(),
            "subs lr, #1",
            "bne 7b",
            "8: str r10, [r12], #4",
            "ldrd r2, r3, [sp]",
            "cmp r12, r3",
            "bne 2b",
            "add sp, #8",
            "pop {{r6, r7}}",
            COPIED = const COPIED as u8, WIDE = const (I::BITS == 32) as u8,
            inout("r2") offsets => _, inout("r3") sums.as_mut_ptr().add(sums.len()) => _,
            out("r0") _, out("r1") _, out("r10") _, out("lr") _,
            inout("r4") a.indices.as_ptr().add(start) => _, in("r5") x,
            inout("r8") a.values.as_ptr().add(start) => _,
            in("r9") a_pair, in("r11") x_pair, inout("r12") sums.as_mut_ptr() => _,
        );
    }
}

/// The [`Kernel`](super::Kernel) of BSR for blocks of 1×`WIDTH`, a contiguous `x` of `i8`, and
/// indices of 16 or 32 bits. Four entries take eight instructions, and a block four more.
#[inline(never)]
pub(super) unsafe fn runs<T: Element, I: SparseIndex, const WIDTH: usize>(
    a: &Rows<'_, T, I>,
    first: usize,
    x: &MatrixView<'_, T>,
    zero_points: [T::Acc; 2],
    sums: &mut [MaybeUninit<T::Acc>],
) {
    let [a_pair, x_pair] = [negated_pair(zero_points[0]), negated_pair(zero_points[1])];
    // SAFETY: the caller's promises, and a valid matrix's blocks lie within its width.
    unsafe {
        let mut offset = a.offsets.as_ptr().add(first);
        let mut index = a.indices.as_ptr().add((*offset).index());
        let mut values = a.values.as_ptr().add((*offset).index() * WIDTH);
        for out in sums {
            let blocks = (*offset.add(1)).index() - (*offset).index();
            let mut sum = 0i32;
            if blocks > 0 {
                asm!(
                    "2:",
                    ".if {WIDE}\n ldr {from}, [{index}], #4\n.else\n ldrh {from}, [{index}], #2\n.endif",
                    "add {from}, {x}, {from}, lsl #{WIDTH_BITS}",
                    ".rept {WORDS}",
                    "ldr {right}, [{from}], #4",
                    "ldr {left}, [{values}], #4",
                    "sxtab16 {even}, {x_pair}, {right}",
                    "sxtab16 {right}, {x_pair}, {right}, ror #8",
                    "sxtab16 {other}, {a_pair}, {left}",
                    "sxtab16 {left}, {a_pair}, {left}, ror #8",
                    "smlad {sum}, {even}, {other}, {sum}",
                    "smlad {sum}, {right}, {left}, {sum}",
                    ".endr",
                    "subs {blocks}, #1",
                    "bne 2b",
                    WIDE = const (I::BITS == 32) as u8,
                    WIDTH_BITS = const WIDTH.ilog2(), WORDS = const WIDTH / 4,
                    index = inout(reg) index, values = inout(reg) values, sum = inout(reg) sum,
                    blocks = inout(reg) blocks => _, x = in(reg) x.as_ptr(),
                    a_pair = in(reg) a_pair, x_pair = in(reg) x_pair,
                    from = out(reg) _, left = out(reg) _, right = out(reg) _,
                    even = out(reg) _, other = out(reg) _,
                    options(readonly, nostack),
                );
            }
            out.write(bytemuck::cast(sum));
            offset = offset.add(1);
        }
    }
}
