//! 128-bit vectors from `wide`: SSE2, NEON or wasm SIMD where the target has them, and plain
//! scalar code elsewhere.

use core::ops::{Add, BitAnd, BitXor, Mul, Sub};

use bytemuck::cast;
use wide::{i16x8, u16x8};

use super::{FloatVector, Kernel, Simd, Vector, WordVector};
use crate::sealed::Sealed;

/// The instruction set that the program was compiled for, which needs no detection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Portable;

impl Sealed for Portable {}

impl Simd for Portable {
    type F32 = F32x4;
    type F64 = F64x2;
    type I32 = I32x4;
    type I64 = I64x2;

    const REGISTERS: usize = if cfg!(target_arch = "aarch64") {
        32
    } else if cfg!(any(target_feature = "sse2", target_feature = "simd128")) {
        16
    } else {
        // Four scalar registers stand in for each vector.
        8
    };

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self
    }

    // Out of line, as on the other instruction sets, because the compiler optimises an inlined
    // kernel twice. Firmware does inline it, since that makes its code smaller.
    #[cfg_attr(not(target_os = "none"), inline(never))]
    #[cfg_attr(target_os = "none", inline)]
    fn vectorize<K: Kernel>(self, kernel: K) -> K::Output {
        kernel.run(self)
    }

    #[inline(always)]
    fn to_f32(integers: I32x4) -> F32x4 {
        F32x4(wide::f32x4::from_i32x4(integers.0))
    }

    #[inline(always)]
    fn less(a: I32x4, b: I32x4) -> I32x4 {
        I32x4(a.0.simd_lt(b.0))
    }
}

macro_rules! vector {
    ($name:ident($wide:ty), $lanes:literal x $lane:ty, mul_add: $mul_add:expr) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name($wide);

        impl Sealed for $name {}

        impl Vector for $name {
            type Simd = Portable;
            type Lane = $lane;

            const LANES: usize = $lanes;

            #[inline(always)]
            fn simd(self) -> Portable {
                Portable
            }

            #[inline(always)]
            fn splat(_: Portable, value: $lane) -> Self {
                Self(<$wide>::splat(value))
            }

            #[inline(always)]
            unsafe fn read(_: Portable, source: *const $lane) -> Self {
                // SAFETY: the caller's promise.
                Self(cast(unsafe { source.cast::<[$lane; $lanes]>().read() }))
            }

            #[inline(always)]
            unsafe fn write(self, target: *mut $lane) {
                // SAFETY: the caller's promise.
                unsafe { target.cast::<[$lane; $lanes]>().write(cast(self.0)) }
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self($mul_add(self.0, factor.0, addend.0))
            }

            #[inline(always)]
            fn sum(self) -> $lane {
                self.0.reduce_add()
            }
        }

        vector!(@operator $name, Add add);
        vector!(@operator $name, Sub sub);
        vector!(@operator $name, Mul mul);
    };
    (@operator $name:ident, $trait:ident $method:ident) => {
        impl $trait for $name {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    };
}

vector!(F32x4(wide::f32x4), 4 x f32, mul_add: wide::f32x4::mul_add);
vector!(F64x2(wide::f64x2), 2 x f64, mul_add: wide::f64x2::mul_add);
vector!(I32x4(wide::i32x4), 4 x i32, mul_add: |a, b, c| a * b + c);
vector!(I64x2(wide::i64x2), 2 x i64, mul_add: |a, b, c| a * b + c);

vector!(@operator I32x4, BitAnd bitand);
vector!(@operator I32x4, BitXor bitxor);

impl WordVector for I32x4 {
    const HAS_UNSIGNED_LEFT: bool = false;

    #[inline(always)]
    fn shift_left(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }

    #[inline(always)]
    fn split_halves(self) -> [Self; 2] {
        let halves: i16x8 = cast(self.0);
        [
            Self(cast((halves << 8u32) >> 8u32)),
            Self(cast(halves >> 8u32)),
        ]
    }

    #[inline(always)]
    fn sub_halves(self, other: Self) -> Self {
        Self(cast(cast::<_, i16x8>(self.0) - cast::<_, i16x8>(other.0)))
    }

    #[inline(always)]
    fn min_halves(self, other: Self) -> Self {
        Self(cast(cast::<_, u16x8>(self.0).min(cast(other.0))))
    }

    #[inline(always)]
    fn add_half_products(self, left: Self, right: Self) -> Self {
        Self(self.0 + cast::<_, i16x8>(left.0).dot(cast(right.0)))
    }

    #[inline(always)]
    fn add_byte_pair_products(self, left: Self, right: Self) -> Self {
        let halves = |words: Self| cast::<_, i16x8>(words.0);
        let ([a, b], [c, d]) = (left.split_halves(), right.split_halves());
        Self(cast(
            halves(self) + halves(a) * halves(c) + halves(b) * halves(d),
        ))
    }

    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    #[inline(always)]
    unsafe fn add_byte_products(self, left: Self, right: Self) -> Self {
        use core::arch::aarch64::int32x4_t;
        use core::mem::transmute;

        // SAFETY: the caller promises that the CPU has the instruction, which touches only these
        // registers. Both types of vector are any sixteen bytes.
        unsafe {
            let [mut sums, left, right] =
                transmute::<[wide::i32x4; 3], [int32x4_t; 3]>([self.0, left.0, right.0]);
            // The intrinsic is not stable yet.
            core::arch::asm!(
                ".arch_extension dotprod",
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums, in(vreg) left, in(vreg) right,
                options(pure, nomem, nostack, preserves_flags),
            );
            Self(transmute::<int32x4_t, wide::i32x4>(sums))
        }
    }
}

impl FloatVector for F32x4 {
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }
}

impl FloatVector for F64x2 {
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }
}
