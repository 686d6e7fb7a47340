//! Counting instructions under QEMU.
//!
//! With `-icount`, emulated time advances by a fixed amount for each instruction, and SysTick
//! follows it. A loop of known length gives the instructions in a tick.

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;

/// The counter has 24 bits, and counts down.
const FULL: u32 = (1 << 24) - 1;

/// Turns of the loop of known length, each of two instructions.
const TURNS: u32 = 500_000;

/// Counts the instructions that a closure takes.
pub struct Clock {
    timer: SYST,
    /// In 256ths.
    instructions_in_tick: u32,
}

impl Clock {
    /// Starts SysTick, unless something else has taken the core's peripherals.
    pub fn start() -> Option<Self> {
        let mut timer = cortex_m::Peripherals::take()?.SYST;
        timer.set_clock_source(SystClkSource::Core);
        timer.set_reload(FULL);
        timer.enable_counter();
        let mut clock = Self {
            timer,
            instructions_in_tick: 0,
        };
        let ticks = clock.ticks(&mut known_loop)?;
        clock.instructions_in_tick = (2 * TURNS * 256 + ticks / 2).checked_div(ticks)?;
        Some(clock)
    }

    /// The instructions that `work` takes, unless they overflow the counter.
    pub fn count(&mut self, work: &mut dyn FnMut()) -> Option<u32> {
        Some(((u64::from(self.ticks(work)?) * u64::from(self.instructions_in_tick)) >> 8) as u32)
    }

    #[inline(never)]
    fn ticks(&mut self, work: &mut dyn FnMut()) -> Option<u32> {
        self.timer.clear_current();
        // It is reloaded at the next tick.
        while SYST::get_current() == 0 {}
        let start = SYST::get_current();
        work();
        let end = SYST::get_current();
        (!self.timer.has_wrapped()).then(|| start - end)
    }
}

fn known_loop() {
    #[cfg(target_arch = "arm")]
    // SAFETY: it only counts a register down.
    unsafe {
        core::arch::asm!("2: subs r0, #1", "bne 2b", inout("r0") TURNS => _, options(nomem, nostack));
    }
}
