//! The inner loop for `i8` on the Cortex-M0, M0+ and M23, whose high registers the compiler does not
//! use in a loop.

use core::arch::asm;

use crate::SparseIndex;

/// The sum of `(values[i] − a_zero) · (x[indices[i] · stride] − x_zero)`, in 11 instructions a term.
///
/// # Safety
///
/// The indices must have 16 or 32 bits, each with a value and an element of `x`.
#[inline(always)]
pub(super) unsafe fn row<I: SparseIndex>(
    indices: &[I],
    values: *const i8,
    (x, stride): (*const i8, isize),
    [a_zero, x_zero]: [i32; 2],
) -> i32 {
    if indices.is_empty() {
        return 0;
    }
    let sum;
    // SAFETY: the caller's promises. Rust cannot name r6 and r7 as operands, so they are saved.
    unsafe {
        asm!(
            "push {{r6, r7}}",
            "ldm r0!, {{r6, r7}}",
            "mov r8, r6",
            "mov r12, r7",
            "movs r0, #0",
            "2:",
            ".if {WIDE}\n ldm r1!, {{r6}}\n.else\n ldrh r6, [r1]\n adds r1, #2\n.endif",
            "muls r6, r5",
            "ldrsb r6, [r4, r6]",
            "ldrsb r7, [r2, r3]",
            "add r6, r12",
            "add r7, r8",
            "muls r6, r7",
            "adds r0, r6",
            "adds r3, #1",
            "bne 2b",
            "pop {{r6, r7}}",
            WIDE = const (I::BITS == 32) as u8,
            inout("r0") &[-a_zero, -x_zero] => sum, inout("r1") indices.as_ptr() => _,
            // The count runs up to zero, and indexes the values from their end.
            in("r2") values.add(indices.len()), inout("r3") indices.len().wrapping_neg() => _,
            in("r4") x, in("r5") stride, out("r8") _, out("r12") _,
        );
    }
    sum
}
