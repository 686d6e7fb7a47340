//! What the programs share: how they report and end, and how they measure themselves.
//!
//! Only `dispatch` has a global allocator, so that the others link proves that they use no heap.
#![no_std]

pub mod checks;
mod clock;

use core::panic::PanicInfo;

pub use clock::Clock;
use cortex_m_rt::STACK_PAINT_VALUE;
use cortex_m_semihosting::{debug, hio};

/// Prints a line of a figure's kind, its value and what it is of, for `cargo xtask embedded`.
pub fn report(kind: &str, mut value: u32, subject: &str) {
    let mut digits = [b' '; 12];
    for digit in digits[1..11].iter_mut().rev() {
        (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
        if value == 0 {
            break;
        }
    }
    print_line(&[kind.as_bytes(), &digits, subject.as_bytes()]);
}

/// It does without `core::fmt`, which would add 1.7 KiB to every program's code.
fn print_line(parts: &[&[u8]]) {
    if let Ok(mut output) = hio::hstdout() {
        // There is nowhere else to report a failure to.
        parts.iter().for_each(|part| _ = output.write_all(part));
        _ = output.write_all(b"\n");
    }
}

/// Reports the stack's greatest depth and the verdict, and stops the emulator.
pub fn finish(outcome: Result<(), &str>) -> ! {
    report("stack", stack_bytes() as u32, "bytes");
    match outcome {
        Ok(()) => debug::exit(debug::EXIT_SUCCESS),
        Err(cause) => {
            print_line(&[b"failed: ", cause.as_bytes()]);
            debug::exit(debug::EXIT_FAILURE);
        }
    }
    loop {
        core::hint::spin_loop();
    }
}

/// The start-up code paints the whole stack; what has lost its paint has been used.
fn stack_bytes() -> usize {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let (bottom, top) = (&raw const _stack_end, &raw const _stack_start);
    let mut word = bottom;
    // SAFETY: the linker script puts aligned RAM between the two symbols, and the loop stops at
    // this function's own frame at the latest.
    while word < top && unsafe { word.read_volatile() } == STACK_PAINT_VALUE {
        word = word.wrapping_add(1);
    }
    top.addr() - word.addr()
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    // Printing the message would keep every message's formatting code in flash.
    finish(Err("a panic"))
}
