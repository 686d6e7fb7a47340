//! The inner loops for `i8` on the Cortex-M0, M0+ and M23.
//!
//! These cores multiply only in eight low registers, but can add into the high ones, which the
//! compiler never does: its loops keep the sums on the stack, and take twice the instructions.

use core::arch::asm;

/// What a loop starts from, in the order that it is loaded. The sums are stored back.
#[repr(C)]
struct State {
    sums: [i32; 4],
    /// The distance between the elements of a row of A.
    stride: isize,
    /// The end of the panel.
    end: *const i32,
}

/// Runs `$step` until the panel's pointer, r5, is at its end. The sums are in r8 to r11, the offset
/// into A's rows is r4, and r6 and r7 are free. Shifting the panel's length in bytes left by the
/// operand `ODD` leaves the lowest bit of the number of steps as the sign.
macro_rules! for_each_step {
    ($state:expr, $panel:expr, [$($step:literal),* $(,)?], $($operands:tt)*) => {
        asm!(
            "push {{r3, r4, r6, r7}}",
            "ldm r4!, {{r6, r7}}", "mov r8, r6", "mov r9, r7",
            "ldm r4!, {{r6, r7}}", "mov r10, r6", "mov r11, r7",
            "ldm r4!, {{r6, r7}}", "mov r12, r6", "mov lr, r7",
            "movs r4, #0",
            // The loop is unrolled by two, so an odd number of steps enters it in the middle.
            "subs r7, r7, r5", "lsls r7, r7, #{ODD}", "bmi 3f",
            "2:", $($step,)* "add r4, r12",
            "3:", $($step,)* "add r4, r12",
            "cmp r5, lr",
            "bne 2b",
            "pop {{r3, r4, r6, r7}}",
            "mov r0, r8", "mov r1, r9", "mov r2, r10", "mov r3, r11",
            "stm r4!, {{r0-r3}}",
            inout("r4") &raw mut $state => _, inout("r5") $panel => _,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _, out("r12") _, out("lr") _,
            $($operands)*
        )
    };
}

/// Adds the products of four rows with one column, or of one row with four columns, to `sums`.
///
/// # Safety
///
/// Each row must have `depth` elements, `stride` apart, and the panel as many for each column.
/// The depth must not be zero.
#[inline(always)]
pub(super) unsafe fn add_products(
    sums: &mut [i32; 4],
    rows: &[*const i8],
    (stride, depth): (isize, usize),
    panel: *const i32,
) {
    let end = panel.wrapping_add(depth * (4 / rows.len()));
    let mut state = State {
        sums: *sums,
        stride,
        end,
    };
    // SAFETY: the caller's promises. Rust cannot name r6 and r7 as operands, so they are saved.
    unsafe {
        match *rows {
            [first, second, third, fourth] => for_each_step!(
                state,
                panel,
                [
                    "ldm r5!, {{r6}}",
                    "ldrsb r7, [r0, r4]\n muls r7, r6\n add r8, r7",
                    "ldrsb r7, [r1, r4]\n muls r7, r6\n add r9, r7",
                    "ldrsb r7, [r2, r4]\n muls r7, r6\n add r10, r7",
                    "ldrsb r7, [r3, r4]\n muls r7, r6\n add r11, r7",
                ],
                inout("r0") first => _, inout("r1") second => _,
                inout("r2") third => _, inout("r3") fourth => _,
                ODD = const 29,
            ),
            _ => for_each_step!(
                state,
                panel,
                [
                    "ldrsb r7, [r0, r4]",
                    "ldm r5!, {{r1, r2, r3, r6}}",
                    "muls r1, r7\n add r8, r1",
                    "muls r2, r7\n add r9, r2",
                    "muls r3, r7\n add r10, r3",
                    "muls r6, r7\n add r11, r6",
                ],
                inout("r0") rows[0] => _, out("r1") _, out("r2") _, out("r3") _,
                ODD = const 27,
            ),
        }
    }
    *sums = state.sums;
}
