// The powers of two that bring each line of an operand into the range of f16.
// A line's magnitude is the bits of its largest absolute value; NaN ranks above infinity.

// Set in the magnitude of a line whose values had to stay exact, and did not.
const uint LOST_BITS = 0x80000000u;

bvec4 is_scalable(uvec4 magnitudes) { return lessThan(magnitudes, uvec4(0x7f800000u)); }

// The exponent that moves a line's largest value into [2¹⁴, 2¹⁵).
ivec4 scale_exponent(uvec4 magnitudes) { return 141 - ivec4(max(magnitudes >> 23 & 0xffu, 1u)); }

// `values · 2^exponents`, in two steps because the factor itself may not fit an f32.
vec4 scale(vec4 values, ivec4 exponents) {
    exponents = clamp(exponents, -252, 254);
    ivec4 first = exponents >> 1;
    precise vec4 scaled = values * intBitsToFloat(first + 127 << 23)
                                 * intBitsToFloat(exponents - first + 127 << 23);
    return scaled;
}

// Rounds to the 11 bits of an f16 by integer arithmetic, since compilers remove a conversion to f16
// and back.
vec4 high_part(vec4 quad) { return uintBitsToFloat(floatBitsToUint(quad) + 0x1000u & ~0x1fffu); }

uvec2 to_f16(vec4 quad) { return uvec2(packHalf2x16(quad.xy), packHalf2x16(quad.zw)); }
