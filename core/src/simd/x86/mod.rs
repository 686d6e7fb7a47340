//! AVX2 and AVX-512 through `core::arch`.
//!
//! Every intrinsic here is sound for one reason: it is reached through a token or a vector, and
//! neither exists unless the CPU has the instructions.

mod avx2;
mod avx512;
mod extensions;

pub(super) use avx2::Avx2;
pub(super) use avx512::Avx512;
pub(super) use extensions::{extends_avx2, extends_avx512};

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

/// Implements `WordVector` from the intrinsics behind each of its operations.
///
/// The extensions' instructions are written in assembly. Their intrinsics would inline only into a
/// function that is compiled for the extension, and so each would need a token of its own.
macro_rules! word_vector {
    (
        $name:ident($raw:ty),
        registers: $class:ident of $feature:literal,
        byte_products: $byte_products:literal, $(bf16_products: $bf16_products:literal,)?
        and: $and:ident, xor: $xor:ident,
        shift_lanes: [$left:ident, $right:ident],
        shift_halves: [$left_halves:ident, $right_halves:ident],
        sub_halves: $sub:ident, min_halves: $min:ident,
        widen_halves: $widen_halves:ident, widen_bytes: $widen_bytes:ident,
        unpack_words: [$low_words:ident, $high_words:ident],
        unpack_pairs: [$low_pairs:ident, $high_pairs:ident],
        every_fourth_row: |$row:ident, $first:ident| $every_fourth_row:expr,
        bytes_across: |$rows:ident| $bytes_across:expr,
        bytes_across_four: |$long_rows:ident| $bytes_across_four:expr,
        $(leading_bytes: |$bytes:ident| $leading_bytes:expr,)?
    ) => {
        vector!(@operator $name, BitAnd bitand $and);
        vector!(@operator $name, BitXor bitxor $xor);

        impl WordVector for $name {
            const HAS_UNSIGNED_LEFT: bool = true;

            #[inline(always)]
            fn load_halves(_: Self::Simd, source: &[u16]) -> Self {
                // SAFETY: the token proves that the CPU has the instructions.
                Self(unsafe { $widen_halves(leading(source)) })
            }

            #[inline(always)]
            fn load_bytes_as_halves(_: Self::Simd, source: &[i8]) -> Self {
                // SAFETY: the token proves that the CPU has the instructions.
                Self(unsafe { $widen_bytes(leading(source)) })
            }

            #[inline(always)]
            fn load_bytes_across(_: Self::Simd, $rows: [&[i8]; 4]) -> Self {
                // SAFETY: the token proves that the CPU has the instructions.
                Self(unsafe { $bytes_across })
            }

            #[inline(always)]
            fn load_bytes_across_four(_: Self::Simd, $long_rows: [&[i8]; 4]) -> [Self; 4] {
                // SAFETY: the token proves that the CPU has the instructions.
                let [a, b, c, d] = unsafe { $bytes_across_four };
                [Self(a), Self(b), Self(c), Self(d)]
            }

            #[inline(always)]
            fn load_words_across(_: Self::Simd, $row: impl Fn(usize) -> [i32; 4]) -> [Self; 4] {
                // SAFETY: the token proves that the CPU has the instructions.
                unsafe {
                    // Each 128 bits get a square of four rows by four words, and transpose it.
                    let a = { let $first = 0; $every_fourth_row };
                    let b = { let $first = 1; $every_fourth_row };
                    let c = { let $first = 2; $every_fourth_row };
                    let d = { let $first = 3; $every_fourth_row };
                    let (low, high) = ([$low_words(a, b), $low_words(c, d)], [$high_words(a, b), $high_words(c, d)]);
                    [
                        Self($low_pairs(low[0], low[1])),
                        Self($high_pairs(low[0], low[1])),
                        Self($low_pairs(high[0], high[1])),
                        Self($high_pairs(high[0], high[1])),
                    ]
                }
            }

            $(#[inline(always)]
            fn load_leading_bytes(_: Self::Simd, $bytes: &[u8]) -> Self {
                // SAFETY: the token proves the instruction exists; masked bytes are not accessed.
                Self(unsafe { $leading_bytes })
            })?

            #[inline(always)]
            fn shift_left(self, bits: u32) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $left(self.0, Self::splat(self.simd(), bits as i32).0) })
            }

            #[inline(always)]
            fn shift_right(self, bits: u32) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $right(self.0, Self::splat(self.simd(), bits as i32).0) })
            }

            #[inline(always)]
            fn split_halves(self) -> [Self; 2] {
                // SAFETY: a vector proves that the CPU has the instructions.
                unsafe {
                    let raised = $left_halves::<8>(self.0);
                    [Self($right_halves::<8>(raised)), Self($right_halves::<8>(self.0))]
                }
            }

            #[inline(always)]
            fn sub_halves(self, other: Self) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $sub(self.0, other.0) })
            }

            #[inline(always)]
            fn min_halves(self, other: Self) -> Self {
                // SAFETY: a vector proves that the CPU has the instructions.
                Self(unsafe { $min(self.0, other.0) })
            }

            word_vector!(@products add_half_products "vpmaddwd" "vpaddd", $raw, $class, $feature);
            word_vector!(@products add_byte_pair_products "vpmaddubsw" "vpaddw", $raw, $class, $feature);
            word_vector!(@extension add_byte_products $byte_products, $raw, $class, $feature);
            $(word_vector!(@extension add_bf16_products $bf16_products, $raw, $class, $feature);)?
        }
    };
    // Given two intrinsics, the compiler moves each sum to the register of its products, and a kernel
    // that needs every register then spills some to memory.
    (@products $method:ident $multiply:literal $add:literal, $raw:ty, $class:ident, $feature:literal) => {
        #[inline(always)]
        fn $method(self, left: Self, right: Self) -> Self {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn add(mut sums: $raw, left: $raw, right: $raw) -> $raw {
                let _products: $raw;
                // SAFETY: the caller's promise; the instructions touch only these registers.
                unsafe {
                    core::arch::asm!(
                        concat!($multiply, " {products}, {left}, {right}"),
                        concat!($add, " {sums}, {sums}, {products}"),
                        sums = inout($class) sums, products = out($class) _products,
                        left = in($class) left, right = in($class) right,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
            // SAFETY: a vector proves that the CPU has the instructions.
            Self(unsafe { add(self.0, left.0, right.0) })
        }
    };
    (@extension $method:ident $instruction:literal, $raw:ty, $class:ident, $feature:literal) => {
        #[inline(always)]
        unsafe fn $method(self, left: Self, right: Self) -> Self {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn add(mut sums: $raw, left: $raw, right: $raw) -> $raw {
                // SAFETY: the caller's promise; the instruction touches only these registers.
                unsafe {
                    core::arch::asm!(
                        concat!($instruction, " {}, {}, {}"),
                        inout($class) sums, in($class) left, in($class) right,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
            // SAFETY: the caller's promise.
            Self(unsafe { add(self.0, left.0, right.0) })
        }
    };
}

use {float_vector, token, vector, word_vector};

/// The bits of the first `size_of::<R>()` bytes of `source`. Panics if it is shorter.
#[inline(always)]
fn leading<R: bytemuck::Pod, T: bytemuck::Pod>(source: &[T]) -> R {
    let elements = &source[..size_of::<R>() / size_of::<T>()];
    // SAFETY: the slice has as many bytes as `R`, for which any bits are valid.
    unsafe { elements.as_ptr().cast::<R>().read_unaligned() }
}
