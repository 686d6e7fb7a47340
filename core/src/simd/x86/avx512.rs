//! 512-bit vectors: AVX-512 as every processor since Skylake-X and Zen 4 has it.

use core::arch::x86_64::*;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::{float_vector, leading, token, vector};
use crate::simd::{FloatVector, Kernel, Simd, Vector};
use crate::{bf16, f16};

token!(
    Avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi1", "bmi2", "popcnt"
);

impl Simd for Avx512 {
    type F32 = F32x16;
    type F64 = F64x8;
    type I32 = I32x16;
    type I64 = I64x8;

    const REGISTERS: usize = 32;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self(())
    }

    #[inline(always)]
    fn vectorize<K: Kernel>(self, kernel: K) -> K::Output {
        self.enter(kernel)
    }

    #[inline(always)]
    fn load_f16(self, source: &[f16]) -> F32x16 {
        // SAFETY: the token proves that the CPU has the instructions.
        F32x16(unsafe { _mm512_cvtph_ps(leading(source)) })
    }

    #[inline(always)]
    fn load_bf16(self, source: &[bf16]) -> F32x16 {
        // SAFETY: the token proves that the CPU has the instructions.
        F32x16(unsafe {
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(leading(
                source,
            ))))
        })
    }

    #[inline(always)]
    fn load_i8(self, source: &[i8]) -> I32x16 {
        // SAFETY: the token proves that the CPU has the instructions.
        I32x16(unsafe { _mm512_cvtepi8_epi32(leading(source)) })
    }

    #[inline(always)]
    unsafe fn gather_f64(self, source: &[f64], places: &[u16]) -> F64x8 {
        // SAFETY: the token proves that the CPU has the instructions; the caller vouches for `places`.
        F64x8(unsafe {
            _mm512_i32gather_pd::<8>(_mm256_cvtepu16_epi32(leading(places)), source.as_ptr())
        })
    }

    #[inline(always)]
    fn dot_pairs(a: I32x16, b: I32x16) -> I32x16 {
        // SAFETY: a vector proves that the CPU has the instructions.
        I32x16(unsafe { _mm512_madd_epi16(a.0, b.0) })
    }

    #[inline(always)]
    fn less(a: I32x16, b: I32x16) -> I32x16 {
        // SAFETY: a vector proves that the CPU has the instructions.
        I32x16(unsafe { _mm512_maskz_set1_epi32(_mm512_cmplt_epi32_mask(a.0, b.0), -1) })
    }
}

impl Avx512 {
    /// Whether the CPU is Sapphire Rapids or later, which AMX marks. On AMD's cores, and on Intel's
    /// earlier ones since the microcode against Downfall, separate loads are faster than a gather.
    pub(in crate::simd) fn has_fast_gathers(self) -> bool {
        const AMX_TILE: u32 = 1 << 24;
        const UNKNOWN: u32 = u32::MAX;
        // A virtual machine takes microseconds to answer.
        static FEATURES: AtomicU32 = AtomicU32::new(UNKNOWN);

        if FEATURES.load(Relaxed) == UNKNOWN {
            FEATURES.store(__cpuid_count(7, 0).edx & AMX_TILE, Relaxed);
        }
        FEATURES.load(Relaxed) == AMX_TILE
    }
}

/// Selects the first `count` lanes, for `count ≤ 16`.
#[inline(always)]
fn mask(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

/// The indices that interleave the lower and the upper halves of two vectors of 32-bit lanes.
#[inline]
#[target_feature(enable = "avx512f")]
fn zip32() -> [__m512i; 2] {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    [low, _mm512_add_epi32(low, _mm512_set1_epi32(8))]
}

/// The same for 64-bit lanes.
#[inline]
#[target_feature(enable = "avx512f")]
fn zip64() -> [__m512i; 2] {
    let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
    [low, _mm512_add_epi64(low, _mm512_set1_epi64(4))]
}

vector! {
    F32x16(__m512), 16 x f32, on Avx512,
    registers: zmm_reg of "avx512f",
    splat: _mm512_set1_ps, add: _mm512_add_ps, sub: _mm512_sub_ps, mul: _mm512_mul_ps,
    stream: _mm512_stream_ps,
    mul_add: |a, b, c| _mm512_fmadd_ps(a, b, c),
    sum: |v| _mm512_reduce_add_ps(v),
    read_partial: |source, count| _mm512_maskz_loadu_ps(mask(count), source),
    write_partial: |v, target, count| _mm512_mask_storeu_ps(target, mask(count), v),
    interleave: |a, b| {
        let [low, high] = zip32();
        [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
    },
}

vector! {
    F64x8(__m512d), 8 x f64, on Avx512,
    registers: zmm_reg of "avx512f",
    splat: _mm512_set1_pd, add: _mm512_add_pd, sub: _mm512_sub_pd, mul: _mm512_mul_pd,
    stream: _mm512_stream_pd,
    mul_add: |a, b, c| _mm512_fmadd_pd(a, b, c),
    sum: |v| _mm512_reduce_add_pd(v),
    read_partial: |source, count| _mm512_maskz_loadu_pd(mask(count) as u8, source),
    write_partial: |v, target, count| _mm512_mask_storeu_pd(target, mask(count) as u8, v),
    interleave: |a, b| {
        let [low, high] = zip64();
        [_mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, high, b)]
    },
}

vector! {
    I32x16(__m512i), 16 x i32, on Avx512,
    registers: zmm_reg of "avx512f",
    splat: _mm512_set1_epi32, add: _mm512_add_epi32, sub: _mm512_sub_epi32, mul: _mm512_mullo_epi32,
    stream: _mm512_stream_si512,
    mul_add: |a, b, c| _mm512_add_epi32(_mm512_mullo_epi32(a, b), c),
    sum: |v| _mm512_reduce_add_epi32(v),
    read_partial: |source, count| _mm512_maskz_loadu_epi32(mask(count), source),
    write_partial: |v, target, count| _mm512_mask_storeu_epi32(target, mask(count), v),
    interleave: |a, b| {
        let [low, high] = zip32();
        [_mm512_permutex2var_epi32(a, low, b), _mm512_permutex2var_epi32(a, high, b)]
    },
}

vector! {
    I64x8(__m512i), 8 x i64, on Avx512,
    registers: zmm_reg of "avx512f",
    splat: _mm512_set1_epi64, add: _mm512_add_epi64, sub: _mm512_sub_epi64, mul: _mm512_mullo_epi64,
    stream: _mm512_stream_si512,
    mul_add: |a, b, c| _mm512_add_epi64(_mm512_mullo_epi64(a, b), c),
    sum: |v| _mm512_reduce_add_epi64(v),
    read_partial: |source, count| _mm512_maskz_loadu_epi64(mask(count) as u8, source),
    write_partial: |v, target, count| _mm512_mask_storeu_epi64(target, mask(count) as u8, v),
    interleave: |a, b| {
        let [low, high] = zip64();
        [_mm512_permutex2var_epi64(a, low, b), _mm512_permutex2var_epi64(a, high, b)]
    },
}

float_vector!(
    F32x16, _mm512_sqrt_ps,
    _mm512_permute_ps, swap: 0b10_11_00_01, even: 0b10_10_00_00, odd: 0b11_11_01_01
);
float_vector!(
    F64x8, _mm512_sqrt_pd,
    _mm512_permute_pd, swap: 0b0101_0101, even: 0b0000_0000, odd: 0b1111_1111
);
