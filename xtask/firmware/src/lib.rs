//! What the programs share: how they end, and how they measure their stack.
//!
//! Only `dispatch` has a global allocator, so that the others link proves that they use no heap.
#![no_std]

use core::panic::PanicInfo;

// Semihosting needs its critical section.
use cortex_m as _;
use cortex_m_rt::STACK_PAINT_VALUE;
use cortex_m_semihosting::{debug, hprintln};

/// Reports the stack's greatest depth and the verdict, and stops the emulator.
pub fn finish(outcome: Result<(), &str>) -> ! {
    let stack = stack_bytes();
    hprintln!("stack {}", stack);
    match outcome {
        Ok(()) => debug::exit(debug::EXIT_SUCCESS),
        Err(cause) => {
            hprintln!("failed: {}", cause);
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
