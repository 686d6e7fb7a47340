// Functions that GLSL lacks for f64, or leaves undefined for some arguments.

#include "prelude.glsl"

#define NOT_A_NUMBER real(uintBitsToFloat(0x7fc00000u))
#define INFINITY real(uintBitsToFloat(0x7f800000u))

// These two give NaN if either argument is NaN.
real4 smaller(real4 a, real4 b) { return mix(mix(a, b, lessThan(b, a)), b, isnan(b)); }
real4 larger(real4 a, real4 b) { return mix(mix(a, b, greaterThan(b, a)), b, isnan(b)); }

real square_root(real x) {
    if (x > 0 && !isinf(x)) return sqrt(x);
    return x < 0 ? NOT_A_NUMBER : x;
}

// The distance of a complex number from zero, even where its parts' squares overflow or vanish.
real modulus(real2 number) {
    real2 parts = abs(number);
    if (any(isinf(parts))) return INFINITY;
    if (any(isnan(parts))) return NOT_A_NUMBER;
    real high = max(parts.x, parts.y), ratio = min(parts.x, parts.y) / high;
    return high == 0 ? 0 : high * sqrt(1 + ratio * ratio);
}

// ln 2 is split so that its high part times any exponent is exact. Beyond ±`REACH`, eˣ overflows or
// underflows to zero. For |r| ≤ ln 2 / 2, the Taylor series with `TERMS` terms is off by less than
// a rounding error.
#ifdef REAL_IS_F64
const real LN_2_HIGH = 0.69314718036912381649LF, LN_2_LOW = 1.9082149292705877e-10LF, REACH = 750;
const uint TERMS = 13;
const real GELU_LINEAR = 1.5957691216057308LF, GELU_CUBIC = 0.044715LF * GELU_LINEAR;
real power_of_two(int exponent) { return packDouble2x32(uvec2(0, exponent + 1023 << 20)); }
#else
const real LN_2_HIGH = 0.693359375, LN_2_LOW = -2.12194440e-4, REACH = 110;
const uint TERMS = 7;
const real GELU_LINEAR = 1.5957691, GELU_CUBIC = 0.044715 * GELU_LINEAR;
real power_of_two(int exponent) { return intBitsToFloat(exponent + 127 << 23); }
#endif

// eˣ = 2ⁿ · eʳ, where r = x − n · ln 2. GLSL's own `exp` is avoided because its error grows with x.
real exponential(real x) {
    if (isnan(x)) return x;
    x = clamp(x, -REACH, REACH);
    int n = int(roundEven(float(x) * 1.442695));
    precise real r = x - n * LN_2_HIGH - n * LN_2_LOW;
    real series = 1;
    UNROLLED(i, TERMS) series = fma(series, r * (real(1) / real(TERMS - i)), real(1));
    // In two steps, because 2ⁿ itself may be out of range.
    precise real result = series * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return result;
}

// `x / (1 + e⁻ᵘ)`, with no exponential that overflows.
real gated(real x, real u) {
    real small = exponential(-abs(u));
    return u >= 0 ? x / (1 + small) : small == 0 ? real(0) : x * small / (1 + small);
}

real silu(real x) { return gated(x, x); }

// (1 + tanh(u)) / 2 = 1 / (1 + e⁻²ᵘ), where u = √(2/π) · (x + 0.044715·x³).
real gelu_tanh(real x) { return gated(x, x * (GELU_LINEAR + GELU_CUBIC * x * x)); }
