//! The instructions that some processors have for products of `i8` or `bf16`.

use core::fmt;

use super::Isa;
use crate::DType;

/// Instructions beyond an [`Isa`]'s own that multiply narrow elements and add several products at
/// once. Dense products use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extension {
    /// Intel's tile registers, for `i8` and `bf16`, beside AVX-512 on Linux.
    Amx,
    /// AVX-VNNI or AVX-512 VNNI, for `i8`.
    Vnni,
    /// AVX-512 BF16.
    Bf16,
    /// NEON's dot products, for `i8`.
    NeonDot,
    /// No extension: the elements are widened.
    None,
}

impl Extension {
    /// Every extension, fastest first.
    pub const ALL: &[Self] = &[Self::Amx, Self::Vnni, Self::Bf16, Self::NeonDot, Self::None];

    /// The name that it is printed as.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Amx => "amx",
            Self::Vnni => "vnni",
            Self::Bf16 => "bf16",
            Self::NeonDot => "neon-dot",
            Self::None => "none",
        }
    }

    /// Whether it multiplies elements of this type.
    pub const fn serves(self, dtype: DType) -> bool {
        match self {
            Self::Amx => matches!(dtype, DType::I8 | DType::BF16),
            Self::Vnni | Self::NeonDot => matches!(dtype, DType::I8),
            Self::Bf16 => matches!(dtype, DType::BF16),
            Self::None => true,
        }
    }
}

impl fmt::Display for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Isa {
    /// The extensions that this CPU has for this instruction set and element type, fastest first.
    /// The last is always [`Extension::None`]. See [`has`](Self::has) for what asking can do.
    #[inline]
    pub fn extensions(self, dtype: DType) -> impl Iterator<Item = Extension> + Clone {
        let all = Extension::ALL.iter().copied();
        all.filter(move |&extension| extension.serves(dtype) && self.has(extension))
    }
}

/// Whether the CPU has NEON's dot products. Only the operating system may ask the CPU itself.
#[inline]
pub(super) fn has_neon_dot() -> bool {
    #[cfg(all(
        target_arch = "aarch64",
        target_feature = "neon",
        target_os = "linux",
        feature = "alloc"
    ))]
    {
        const HWCAP_ASIMDDP: libc::c_ulong = 1 << 20;
        // SAFETY: it only reads a word that the kernel gave the process when it started.
        if unsafe { libc::getauxval(libc::AT_HWCAP) } & HWCAP_ASIMDDP != 0 {
            return true;
        }
    }
    cfg!(all(target_arch = "aarch64", target_feature = "dotprod"))
}
