//! Which extension for narrow types a product uses.

use tilewise_core::Mnk;
use tilewise_core::simd::{Extension, Isa};

use super::problem::Problem;
use crate::Method;

/// The fewest multiply-adds for which AMX repays configuring its tiles.
const LEAST_FOR_TILES: usize = 16 * 16 * 16;

/// The fewest multiply-adds, and rows, that repay summing the operands for their zero points.
const LEAST_FOR_ZERO_POINTS: usize = 64 * 64 * 64;
const ROWS_FOR_ZERO_POINTS: usize = 8;

/// Whether `method` has kernels of this extension for the problem.
pub(super) fn suits(extension: Extension, problem: &Problem, method: Method) -> bool {
    match (method, extension) {
        (Method::Packed, _) | (_, Extension::None) => true,
        (Method::MatrixVector, Extension::Vnni | Extension::NeonDot) => !problem.a.converts,
        (Method::Direct, _) => !needs_sums(extension, problem),
        _ => false,
    }
}

/// The fastest extension for a method. It asks for none that it would not use, so a program with no
/// product for AMX never asks the system for it.
pub(super) fn fastest(problem: &Problem, method: Method, isa: Isa) -> Extension {
    let mut all = Extension::ALL.iter().copied();
    let is_best = |&extension: &Extension| {
        extension.serves(problem.dtype)
            && suits(extension, problem, method)
            && (method == Method::MatrixVector || pays(extension, problem))
            && isa.has(extension)
    };
    all.find(is_best).unwrap_or(Extension::None)
}

fn pays(extension: Extension, problem: &Problem) -> bool {
    let Mnk { m, n, k } = problem.size;
    let work = m.saturating_mul(n).saturating_mul(k);
    if needs_sums(extension, problem) {
        work >= LEAST_FOR_ZERO_POINTS && m >= ROWS_FOR_ZERO_POINTS
    } else {
        match extension {
            Extension::Amx => work >= LEAST_FOR_TILES,
            Extension::Bf16 => is_amd(),
            _ => true,
        }
    }
}

/// AVX-512 BF16 is left to AMD's processors. On a Sapphire Rapids Xeon it runs at 0.64 of the speed
/// of widening to `f32`.
fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static IS_AMD: spin::Once<bool> = spin::Once::new();
        *IS_AMD.call_once(|| {
            let vendor = raw_cpuid::CpuId::new().get_vendor_info();
            vendor.is_some_and(|vendor| vendor.as_str() == "AuthenticAMD")
        })
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether the operands must also be summed along k, to allow for zero points. VNNI makes A
/// unsigned, which is to give it one.
fn needs_sums(extension: Extension, problem: &Problem) -> bool {
    match extension {
        Extension::None => false,
        Extension::Vnni => true,
        _ => problem.a.converts || problem.b.converts,
    }
}
