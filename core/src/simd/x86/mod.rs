//! AVX2 and AVX-512 through `core::arch`.
//!
//! Every intrinsic here is sound for one reason: it is reached through a token or a vector, and
//! neither exists unless the CPU has the instructions.

mod avx2;
mod avx512;

pub(super) use avx2::Avx2;
pub(super) use avx512::Avx512;

/// Defines a token, its detection and its entry point from one list of features.
macro_rules! token {
    ($name:ident, $($feature:tt),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(in crate::simd) struct $name(());

        impl crate::sealed::Sealed for $name {}

        impl $name {
            #[inline]
            pub(in crate::simd) fn detect() -> Option<Self> {
                cpufeatures::new!(features, $($feature),*);
                features::get().then_some(Self(()))
            }

            #[inline(always)]
            fn enter<K: Kernel>(self, kernel: K) -> K::Output {
                #[inline]
                $(#[target_feature(enable = $feature)])*
                fn entry<K: Kernel>(simd: $name, kernel: K) -> K::Output {
                    kernel.run(simd)
                }
                // SAFETY: `self` proves that the CPU has these features.
                unsafe { entry(self, kernel) }
            }
        }
    };
}

/// Defines a vector from the intrinsics behind each of its operations.
macro_rules! vector {
    (
        $name:ident($raw:ty), $lanes:literal x $lane:ty, on $simd:ident,
        registers: $class:ident of $feature:literal,
        splat: $splat:ident, add: $add:ident, sub: $sub:ident, mul: $mul:ident, stream: $stream:ident,
        mul_add: |$a:ident, $b:ident, $c:ident| $mul_add:expr,
        sum: |$summed:ident| $sum:expr,
        read_partial: |$source:ident, $read:ident| $read_partial:expr,
        write_partial: |$stored:ident, $target:ident, $written:ident| $write_partial:expr,
        interleave: |$left:ident, $right:ident| $interleave:expr,
    ) => {
        #[derive(Clone, Copy, Debug)]
        pub(in crate::simd) struct $name($raw);

        impl crate::sealed::Sealed for $name {}

        impl Vector for $name {
            type Simd = $simd;
            type Lane = $lane;

            const LANES: usize = $lanes;

            #[inline(always)]
            fn simd(self) -> $simd {
                $simd(())
            }

            #[inline(always)]
            fn splat(_: $simd, value: $lane) -> Self {
                // SAFETY: the token proves that the CPU has the instructions.
                Self(unsafe { $splat(value) })
            }

            #[inline(always)]
            unsafe fn read(_: $simd, source: *const $lane) -> Self {
                // SAFETY: the caller's promise.
                Self(unsafe { source.cast::<$raw>().read_unaligned() })
            }

            #[inline(always)]
            unsafe fn write(self, target: *mut $lane) {
                // SAFETY: the caller's promise.
                unsafe { target.cast::<$raw>().write_unaligned(self.0) }
            }

            #[inline(always)]
            unsafe fn stream(self, target: *mut $lane) {
                // SAFETY: a vector proves the instruction exists; the caller vouches for `target`.
                unsafe { $stream(target.cast(), self.0) }
            }

            #[inline(always)]
            unsafe fn read_partial(_: $simd, $source: *const $lane, $read: usize) -> Self {
                // SAFETY: the token proves the instruction exists; masked lanes are not accessed.
                Self(unsafe { $read_partial })
            }

            #[inline(always)]
            unsafe fn write_partial(self, $target: *mut $lane, $written: usize) {
                let $stored = self.0;
                // SAFETY: the vector proves the instruction exists; masked lanes are not accessed.
                unsafe { $write_partial }
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                let ($a, $b, $c) = (self.0, factor.0, addend.0);
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $mul_add })
            }

            #[inline(always)]
            fn pin(self) {
                #[inline]
                #[target_feature(enable = $feature)]
                fn pin(raw: $raw) {
                    // SAFETY: the assembly is only a comment, so it executes nothing.
                    unsafe {
                        core::arch::asm!("/* {} */", in($class) raw, options(nostack, preserves_flags));
                    }
                }
                // SAFETY: a vector proves that the CPU has the instructions.
                unsafe { pin(self.0) }
            }

            #[inline(always)]
            fn sum(self) -> $lane {
                let $summed = self.0;
                // SAFETY: a vector proves that the CPU has the instructions.
                unsafe { $sum }
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> [Self; 2] {
                let ($left, $right) = (self.0, other.0);
                // SAFETY: a vector proves that the CPU has the instructions.
                let [low, high] = unsafe { $interleave };
                [Self(low), Self(high)]
            }
        }

        vector!(@operator $name, Add add $add);
        vector!(@operator $name, Sub sub $sub);
        vector!(@operator $name, Mul mul $mul);
    };
    (@operator $name:ident, $trait:ident $method:ident $intrinsic:ident) => {
        impl core::ops::$trait for $name {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    };
}

/// Implements `FloatVector` from two intrinsics: a square root, and a shuffle within each 128 bits.
/// `swap`, `even` and `odd` are the shuffle's control masks.
macro_rules! float_vector {
    (
        $name:ident, $sqrt:ident,
        $permute:ident, swap: $swap:literal, even: $even:literal, odd: $odd:literal
    ) => {
        impl FloatVector for $name {
            #[inline(always)]
            fn sqrt(self) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $sqrt(self.0) })
            }

            #[inline(always)]
            fn swap_pairs(self) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $permute::<$swap>(self.0) })
            }

            #[inline(always)]
            fn spread_pairs(self) -> [Self; 2] {
                // SAFETY: a vector proves that the CPU has the instructions.
                unsafe {
                    [
                        Self($permute::<$even>(self.0)),
                        Self($permute::<$odd>(self.0)),
                    ]
                }
            }
        }
    };
}

use {float_vector, token, vector};

/// The bits of the first `size_of::<R>()` bytes of `source`. Panics if it is shorter.
#[inline(always)]
fn leading<R: bytemuck::Pod, T: bytemuck::Pod>(source: &[T]) -> R {
    let elements = &source[..size_of::<R>() / size_of::<T>()];
    // SAFETY: the slice has as many bytes as `R`, for which any bits are valid.
    unsafe { elements.as_ptr().cast::<R>().read_unaligned() }
}
