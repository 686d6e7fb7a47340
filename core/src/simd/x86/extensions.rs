//! Detecting the extensions for narrow types.

use core::arch::x86_64::__cpuid_count;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use crate::simd::Extension;

/// Whether the CPU has this extension for 256-bit vectors.
#[inline]
pub(in crate::simd) fn extends_avx2(extension: Extension) -> bool {
    cpufeatures::new!(vnni, "avxvnni");
    extension == Extension::Vnni && vnni::get()
}

/// Whether the CPU has this extension for 512-bit vectors.
#[inline]
pub(in crate::simd) fn extends_avx512(extension: Extension) -> bool {
    cpufeatures::new!(vnni, "avx512vnni");
    cpufeatures::new!(bf16, "avx512bf16");
    match extension {
        Extension::Vnni => vnni::get(),
        Extension::Bf16 => bf16::get(),
        Extension::Amx => vnni::get() && has_amx(),
        Extension::NeonDot | Extension::None => false,
    }
}

/// Whether the CPU has AMX and this process may use it. Only the first call finds out.
fn has_amx() -> bool {
    const UNKNOWN: u8 = u8::MAX;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);

    if ANSWER.load(Relaxed) == UNKNOWN {
        // The bits for `bf16` tiles, for the tile registers, and for `i8` tiles.
        const FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        let is_usable = __cpuid_count(7, 0).edx & FEATURES == FEATURES && ask_for_tiles();
        ANSWER.store(is_usable.into(), Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}

/// Asks Linux to save the tile registers for this process's threads, without which they fault.
#[cfg(target_os = "linux")]
fn ask_for_tiles() -> bool {
    const ARCH_PRCTL: isize = 158;
    const ARCH_REQ_XCOMP_PERM: usize = 0x1023;
    const XFEATURE_XTILEDATA: usize = 18;

    let mut status = ARCH_PRCTL;
    // SAFETY: this system call touches none of the process's memory, and a system call overwrites
    // only the registers named here.
    unsafe {
        core::arch::asm!(
            "syscall",
            inout("rax") status,
            in("rdi") ARCH_REQ_XCOMP_PERM,
            in("rsi") XFEATURE_XTILEDATA,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    status == 0
}

#[cfg(not(target_os = "linux"))]
fn ask_for_tiles() -> bool {
    false
}
