//! 256-bit vectors: AVX2 with FMA and F16C.

use core::arch::x86_64::*;

use super::{float_vector, leading, token, vector, word_vector};
use crate::simd::{FloatVector, Kernel, Simd, Vector, WordVector};
use crate::{bf16, f16};

token!(Avx2, "avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt");

impl Simd for Avx2 {
    type F32 = F32x8;
    type F64 = F64x4;
    type I32 = I32x8;
    type I64 = I64x4;

    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self(())
    }

    #[inline(always)]
    fn vectorize<K: Kernel>(self, kernel: K) -> K::Output {
        self.enter(kernel)
    }

    #[inline(always)]
    fn load_f16(self, source: &[f16]) -> F32x8 {
        // SAFETY: the token proves that the CPU has the instructions.
        F32x8(unsafe { _mm256_cvtph_ps(leading(source)) })
    }

    #[inline(always)]
    fn load_bf16(self, source: &[bf16]) -> F32x8 {
        // SAFETY: the token proves that the CPU has the instructions.
        F32x8(unsafe {
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(leading(
                source,
            ))))
        })
    }

    #[inline(always)]
    fn load_i8(self, source: &[i8]) -> I32x8 {
        // SAFETY: the token proves that the CPU has the instructions.
        I32x8(unsafe { _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(leading(source))) })
    }

    #[inline(always)]
    fn to_f32(integers: I32x8) -> F32x8 {
        // SAFETY: a vector proves that the CPU has the instructions.
        F32x8(unsafe { _mm256_cvtepi32_ps(integers.0) })
    }

    #[inline(always)]
    fn less(a: I32x8, b: I32x8) -> I32x8 {
        // SAFETY: a vector proves that the CPU has the instructions.
        I32x8(unsafe { _mm256_cmpgt_epi32(b.0, a.0) })
    }
}

/// Selects the first `count` 32-bit lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn mask(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(
        _mm256_set1_epi32(count as i32),
        _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
    )
}

/// Multiplies 64-bit lanes, which AVX2 can only do by their 32-bit halves. The product of the two
/// upper halves is a multiple of 2⁶⁴, so it is left out.
#[inline]
#[target_feature(enable = "avx2")]
fn multiply64(a: __m256i, b: __m256i) -> __m256i {
    let crossed = _mm256_add_epi64(
        _mm256_mul_epu32(_mm256_srli_epi64::<32>(a), b),
        _mm256_mul_epu32(a, _mm256_srli_epi64::<32>(b)),
    );
    _mm256_add_epi64(_mm256_mul_epu32(a, b), _mm256_slli_epi64::<32>(crossed))
}

vector! {
    F32x8(__m256), 8 x f32, on Avx2,
    registers: ymm_reg of "avx",
    splat: _mm256_set1_ps, add: _mm256_add_ps, sub: _mm256_sub_ps, mul: _mm256_mul_ps,
    stream: _mm256_stream_ps,
    mul_add: |a, b, c| _mm256_fmadd_ps(a, b, c),
    sum: |v| {
        let four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps::<1>(v));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    },
    read_partial: |source, count| _mm256_maskload_ps(source, mask(count)),
    write_partial: |v, target, count| _mm256_maskstore_ps(target, mask(count), v),
    interleave: |a, b| {
        let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
    },
}

vector! {
    F64x4(__m256d), 4 x f64, on Avx2,
    registers: ymm_reg of "avx",
    splat: _mm256_set1_pd, add: _mm256_add_pd, sub: _mm256_sub_pd, mul: _mm256_mul_pd,
    stream: _mm256_stream_pd,
    mul_add: |a, b, c| _mm256_fmadd_pd(a, b, c),
    sum: |v| {
        let two = _mm_add_pd(_mm256_castpd256_pd128(v), _mm256_extractf128_pd::<1>(v));
        _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
    },
    read_partial: |source, count| _mm256_maskload_pd(source, mask(2 * count)),
    write_partial: |v, target, count| _mm256_maskstore_pd(target, mask(2 * count), v),
    interleave: |a, b| {
        let (low, high) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
        [_mm256_permute2f128_pd::<0x20>(low, high), _mm256_permute2f128_pd::<0x31>(low, high)]
    },
}

vector! {
    I32x8(__m256i), 8 x i32, on Avx2,
    registers: ymm_reg of "avx",
    splat: _mm256_set1_epi32, add: _mm256_add_epi32, sub: _mm256_sub_epi32, mul: _mm256_mullo_epi32,
    stream: _mm256_stream_si256,
    mul_add: |a, b, c| _mm256_add_epi32(_mm256_mullo_epi32(a, b), c),
    sum: |v| {
        let four = _mm_add_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256::<1>(v));
        let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
        _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<1>(two)))
    },
    read_partial: |source, count| _mm256_maskload_epi32(source, mask(count)),
    write_partial: |v, target, count| _mm256_maskstore_epi32(target, mask(count), v),
    interleave: |a, b| {
        let (low, high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
    },
}

vector! {
    I64x4(__m256i), 4 x i64, on Avx2,
    registers: ymm_reg of "avx",
    splat: _mm256_set1_epi64x, add: _mm256_add_epi64, sub: _mm256_sub_epi64, mul: multiply64,
    stream: _mm256_stream_si256,
    mul_add: |a, b, c| _mm256_add_epi64(multiply64(a, b), c),
    sum: |v| {
        let two = _mm_add_epi64(_mm256_castsi256_si128(v), _mm256_extracti128_si256::<1>(v));
        _mm_cvtsi128_si64(_mm_add_epi64(two, _mm_unpackhi_epi64(two, two)))
    },
    read_partial: |source, count| _mm256_maskload_epi64(source, mask(2 * count)),
    write_partial: |v, target, count| _mm256_maskstore_epi64(target, mask(2 * count), v),
    interleave: |a, b| {
        let (low, high) = (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
        [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
    },
}

float_vector!(
    F32x8, _mm256_sqrt_ps,
    _mm256_permute_ps, swap: 0b10_11_00_01, even: 0b10_10_00_00, odd: 0b11_11_01_01
);
float_vector!(
    F64x4, _mm256_sqrt_pd,
    _mm256_permute_pd, swap: 0b0101, even: 0b0000, odd: 0b1111
);

word_vector! {
    I32x8(__m256i),
    registers: ymm_reg of "avx", byte_products: "{{vex}} vpdpbusd",
    and: _mm256_and_si256, xor: _mm256_xor_si256,
    shift_lanes: [_mm256_sllv_epi32, _mm256_srav_epi32],
    shift_halves: [_mm256_slli_epi16, _mm256_srai_epi16],
    sub_halves: _mm256_sub_epi16, min_halves: _mm256_min_epu16,
    widen_halves: _mm256_cvtepu16_epi32, widen_bytes: _mm256_cvtepi8_epi16,
    unpack_words: [_mm256_unpacklo_epi32, _mm256_unpackhi_epi32],
    unpack_pairs: [_mm256_unpacklo_epi64, _mm256_unpackhi_epi64],
    every_fourth_row: |row, first| _mm256_set_m128i(leading(&row(first + 4)), leading(&row(first))),
    bytes_across: |rows| {
        let (a, b) = (_mm_cvtsi64_si128(leading(rows[0])), _mm_cvtsi64_si128(leading(rows[1])));
        let (c, d) = (_mm_cvtsi64_si128(leading(rows[2])), _mm_cvtsi64_si128(leading(rows[3])));
        let (ab, cd) = (_mm_unpacklo_epi8(a, b), _mm_unpacklo_epi8(c, d));
        _mm256_set_m128i(_mm_unpackhi_epi16(ab, cd), _mm_unpacklo_epi16(ab, cd))
    },
    bytes_across_four: |rows| {
        let [a, b, c, d] = [leading(rows[0]), leading(rows[1]), leading(rows[2]), leading(rows[3])];
        let (ab, cd) = (_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d));
        let (first, second) = (_mm256_unpacklo_epi16(ab, cd), _mm256_unpackhi_epi16(ab, cd));
        let (ab, cd) = (_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d));
        let (third, fourth) = (_mm256_unpacklo_epi16(ab, cd), _mm256_unpackhi_epi16(ab, cd));
        // Each half of a vector was interleaved by itself, so the halves must be put in order.
        [
            _mm256_permute2x128_si256::<0x20>(first, second),
            _mm256_permute2x128_si256::<0x20>(third, fourth),
            _mm256_permute2x128_si256::<0x31>(first, second),
            _mm256_permute2x128_si256::<0x31>(third, fourth),
        ]
    },
}
