//! Write a kernel once, and run it on the best instruction set that the CPU has.
//!
//! A [`Kernel`] is generic over a [`Simd`] token. A token for AVX2 or AVX-512 comes only from
//! run-time detection, and a vector comes only from a token, so holding either proves that the CPU
//! has the instructions. Mark everything that a kernel calls `#[inline(always)]`, closures too:
//! code that is not inlined is compiled for the baseline CPU.
//!
//! ```
//! use tilewise_core::simd::{Isa, Kernel, Simd, Vector};
//!
//! struct Sum<'a>(&'a [f32]);
//!
//! impl Kernel for Sum<'_> {
//!     type Output = f32;
//!
//!     #[inline(always)]
//!     fn run<S: Simd>(self, simd: S) -> f32 {
//!         let mut sum = S::F32::zero(simd);
//!         for chunk in self.0.chunks(S::F32::LANES) {
//!             sum = sum + S::F32::load_partial(simd, chunk);
//!         }
//!         sum.sum()
//!     }
//! }
//!
//! assert_eq!(Isa::detect().run(Sum(&[0.5; 37])), 18.5);
//! ```
#![allow(unsafe_code)]

mod complex;
mod extension;
mod isa;
mod portable;
mod vector;
mod word;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

use core::fmt::Debug;

pub use complex::ComplexVector;
pub use extension::Extension;
pub use isa::Isa;
pub use portable::Portable;
pub use vector::{FloatVector, MAX_LANES, Vector};
pub use word::WordVector;

use crate::sealed::Sealed;
use crate::{Scalar, bf16, f16};

/// Whether the target is a small core with no SIMD and no operating system. Products then use
/// kernels that are written for such cores.
pub const IS_MICROCONTROLLER: bool = cfg!(all(
    target_os = "none",
    not(target_pointer_width = "64"),
    not(target_feature = "simd128")
));

/// A register's worth of `T` on the instruction set `S`.
pub type VectorOf<T, S> = <T as Scalar>::Vector<S>;

/// A computation that is compiled once for each instruction set; see [`Isa::run`].
pub trait Kernel {
    /// What it returns.
    type Output;

    /// The body. Mark it `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// Proof that the CPU has an instruction set, and the way to its vectors.
pub trait Simd: Sealed + Copy + Debug + Send + Sync + 'static {
    /// The vector of `f32`.
    type F32: FloatVector<Lane = f32, Simd = Self>;
    /// The vector of `f64`.
    type F64: FloatVector<Lane = f64, Simd = Self>;
    /// The vector of `i32`, whose arithmetic wraps.
    type I32: WordVector<Simd = Self>;
    /// The vector of `i64`, whose arithmetic wraps.
    type I64: Vector<Lane = i64, Simd = Self>;

    /// How many vectors fit in the registers.
    const REGISTERS: usize;

    /// The token, without a check.
    ///
    /// # Safety
    ///
    /// The CPU must have the instruction set. Any earlier token of this type proves that it does.
    unsafe fn assume() -> Self;

    /// Runs `kernel` in a function that is compiled for this instruction set.
    fn vectorize<K: Kernel>(self, kernel: K) -> K::Output;

    /// Loads and widens one vector's worth of `f16`. Panics if `source` is shorter.
    #[inline(always)]
    fn load_f16(self, source: &[f16]) -> Self::F32 {
        Vector::from_fn(self, |lane| source[lane].to_f32())
    }

    /// Loads and widens one vector's worth of `bf16`. Panics if `source` is shorter.
    #[inline(always)]
    fn load_bf16(self, source: &[bf16]) -> Self::F32 {
        Vector::from_fn(self, |lane| {
            f32::from_bits(u32::from(source[lane].to_bits()) << 16)
        })
    }

    /// Loads and widens one vector's worth of `i8`. Panics if `source` is shorter.
    #[inline(always)]
    fn load_i8(self, source: &[i8]) -> Self::I32 {
        Vector::from_fn(self, |lane| source[lane].into())
    }

    /// The elements of `source` at the first of `places`, one for each lane. Panics if there are fewer
    /// places. See [`Isa::has_fast_gathers`].
    ///
    /// # Safety
    ///
    /// Each of those places must be below `source.len()`.
    #[inline(always)]
    unsafe fn gather_f64(self, source: &[f64], places: &[u16]) -> Self::F64 {
        Vector::from_fn(self, |lane| source[usize::from(places[lane])])
    }

    /// The nearest `f32` to each lane.
    fn to_f32(integers: Self::I32) -> Self::F32;

    /// −1 in the lanes where `a < b`, and 0 in the others.
    fn less(a: Self::I32, b: Self::I32) -> Self::I32;
}

/// Orders this thread's [`Vector::stream`] stores before its later accesses.
#[inline(always)]
pub fn finish_streaming() {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: SSE is enabled.
    unsafe {
        core::arch::x86_64::_mm_sfence();
    }
}

/// Asks for the cache line at `address` ahead of its use. Any address is allowed.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: a prefetch never faults, and SSE is enabled.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        core::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], for a use that is further off: the line stops in the second-level cache.
#[inline(always)]
pub fn prefetch_far<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: as in `prefetch`.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        core::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
