//! 512-bit vectors: AVX-512 as every processor since Skylake-X and Zen 4 has it.

use core::arch::x86_64::*;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::{float_vector, leading, token, vector, word_vector};
use crate::simd::{FloatVector, Kernel, Simd, Vector, WordVector};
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
    fn to_f32(integers: I32x16) -> F32x16 {
        // SAFETY: a vector proves that the CPU has the instructions.
        F32x16(unsafe { _mm512_cvtepi32_ps(integers.0) })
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

/// Returns `indices`, but hides them from the compiler. It would otherwise replace the two shuffles
/// that use them with a dozen narrower ones.
#[inline]
#[target_feature(enable = "avx512f")]
fn hidden(mut indices: __m512i) -> __m512i {
    // SAFETY: the assembly is only a comment, so it executes nothing.
    unsafe {
        core::arch::asm!("/* {} */", inout(zmm_reg) indices, options(pure, nomem, nostack, preserves_flags));
    }
    indices
}

/// The order that transposes a square of four by four: of bytes, or of lanes.
const TRANSPOSE: [u8; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];

word_vector! {
    I32x16(__m512i),
    registers: zmm_reg of "avx512f", byte_products: "vpdpbusd", bf16_products: "vdpbf16ps",
    and: _mm512_and_si512, xor: _mm512_xor_si512,
    shift_lanes: [_mm512_sllv_epi32, _mm512_srav_epi32],
    shift_halves: [_mm512_slli_epi16, _mm512_srai_epi16],
    sub_halves: _mm512_sub_epi16, min_halves: _mm512_min_epu16,
    widen_halves: _mm512_cvtepu16_epi32, widen_bytes: _mm512_cvtepi8_epi16,
    unpack_words: [_mm512_unpacklo_epi32, _mm512_unpackhi_epi32],
    unpack_pairs: [_mm512_unpacklo_epi64, _mm512_unpackhi_epi64],
    every_fourth_row: |row, first| _mm512_inserti64x4::<1>(
        _mm512_castsi256_si512(_mm256_set_m128i(leading(&row(first + 4)), leading(&row(first)))),
        _mm256_set_m128i(leading(&row(first + 12)), leading(&row(first + 8))),
    ),
    bytes_across: |rows| {
        let ab = _mm256_set_m128i(leading(rows[1]), leading(rows[0]));
        let cd = _mm256_set_m128i(leading(rows[3]), leading(rows[2]));
        // Each 128 bits first get four bytes of each row, which are then transposed.
        let runs = _mm512_permutex2var_epi32(
            _mm512_castsi256_si512(ab),
            hidden(_mm512_setr_epi32(0, 4, 16, 20, 1, 5, 17, 21, 2, 6, 18, 22, 3, 7, 19, 23)),
            _mm512_castsi256_si512(cd),
        );
        _mm512_shuffle_epi8(runs, hidden(_mm512_broadcast_i32x4(leading(&TRANSPOSE))))
    },
    bytes_across_four: |rows| {
        // Interleaving works within each 128 bits, so each row's lanes are transposed beforehand.
        let order = hidden(_mm512_cvtepu8_epi32(leading(&TRANSPOSE)));
        let a = _mm512_permutexvar_epi32(order, leading(rows[0]));
        let b = _mm512_permutexvar_epi32(order, leading(rows[1]));
        let c = _mm512_permutexvar_epi32(order, leading(rows[2]));
        let d = _mm512_permutexvar_epi32(order, leading(rows[3]));
        let [low_ab, high_ab] = [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)];
        let [low_cd, high_cd] = [_mm512_unpacklo_epi8(c, d), _mm512_unpackhi_epi8(c, d)];
        [
            _mm512_unpacklo_epi16(low_ab, low_cd),
            _mm512_unpackhi_epi16(low_ab, low_cd),
            _mm512_unpacklo_epi16(high_ab, high_cd),
            _mm512_unpackhi_epi16(high_ab, high_cd),
        ]
    },
    leading_bytes: |bytes| {
        let mask = _bzhi_u64(u64::MAX, bytes.len().min(64) as u32);
        _mm512_maskz_loadu_epi8(mask, bytes.as_ptr().cast())
    },
}
