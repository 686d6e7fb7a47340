//! Choosing an instruction set at run time.

use core::fmt;

use super::extension::has_neon_dot;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
use super::x86::{Avx2, Avx512, extends_avx2, extends_avx512};
use super::{Extension, Kernel, Portable, Simd};

/// An instruction set that this CPU has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Isa(Token);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Token {
    Portable,
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    Avx2(Avx2),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    Avx512(Avx512),
}

impl Isa {
    /// The instruction set that the program was compiled for.
    pub const PORTABLE: Self = Self(Token::Portable);

    /// The fastest instruction set that this CPU has. Only the first call asks the CPU.
    #[inline]
    pub fn detect() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// Every instruction set that this CPU has, fastest first.
    #[inline]
    pub fn available() -> impl Iterator<Item = Self> + Clone {
        let tokens = [
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Avx512::detect().map(Token::Avx512),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Avx2::detect().map(Token::Avx2),
            Some(Token::Portable),
        ];
        tokens.into_iter().flatten().map(Self)
    }

    /// `"avx512"`, `"avx2"` or `"portable"`.
    pub const fn name(self) -> &'static str {
        match self.0 {
            Token::Portable => "portable",
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx2(_) => "avx2",
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx512(_) => "avx512",
        }
    }

    /// Whether this CPU has `extension` for this instruction set.
    ///
    /// On a CPU with AMX, the first question about it also asks Linux to let the process use it.
    /// From then on, an alternate signal stack must have room for 8 KiB more of registers.
    #[inline]
    pub fn has(self, extension: Extension) -> bool {
        match self.0 {
            _ if extension == Extension::None => true,
            Token::Portable => extension == Extension::NeonDot && has_neon_dot(),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx2(_) => extends_avx2(extension),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx512(_) => extends_avx512(extension),
        }
    }

    /// Whether [`Simd::gather_f64`] is faster than a load for each lane.
    #[inline]
    pub fn has_fast_gathers(self) -> bool {
        match self.0 {
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx512(simd) => simd.has_fast_gathers(),
            _ => false,
        }
    }

    /// Runs `kernel` as compiled for this instruction set.
    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.0 {
            Token::Portable => Portable.vectorize(kernel),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx2(simd) => simd.vectorize(kernel),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Token::Avx512(simd) => simd.vectorize(kernel),
        }
    }

    /// Like [`run`](Self::run), with vectors of at most 256 bits. This saves compiling an AVX-512
    /// copy of a kernel that gains nothing from wider vectors.
    #[inline]
    pub fn run_narrow<K: Kernel>(self, kernel: K) -> K::Output {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if self != Self::PORTABLE
            && let Some(simd) = Avx2::detect()
        {
            return simd.vectorize(kernel);
        }
        Portable.vectorize(kernel)
    }
}

impl Default for Isa {
    #[inline]
    fn default() -> Self {
        Self::detect()
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
