// Rebuilds an f64 product from its residues by the Chinese remainder theorem, and applies the
// epilogue. Here `a` holds a matrix of bytes for each modulus.
#version 460
#extension GL_GOOGLE_include_directive : require
#define REAL_IS_F64
#include "product.glsl"

#include "guard.glsl"

const int LIMB_BITS = 18, FRACTION_BITS = 20;

// The number that is nearest zero among those that differ from the limbs by multiples of the moduli's
// product. Only the last few additions can round, so a number that an f64 holds comes out exactly.
double nearest_number(ivec4 low, ivec4 high, Moduli moduli) {
    int multiples = high.w + (1 << FRACTION_BITS - 1) >> FRACTION_BITS;
    low -= multiples * moduli.at[MODULI].weight[0];
    high -= multiples * moduli.at[MODULI].weight[1];
    int limbs[7] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z};
    UNROLLED(i, 6) limbs[i + 1] += limbs[i] >> LIMB_BITS;
    precise double number = limbs[6];
    UNROLLED(i, 6) number = fma(number, double(1 << LIMB_BITS), double(limbs[5 - i] & (1 << LIMB_BITS) - 1));
    return number;
}

// `value · 2^exponent`, in two steps because the factor itself may not fit an f64.
double scale(double value, int exponent) {
    exponent = max(exponent, -2044);
    ivec2 fields = ivec2(exponent >> 1, exponent - (exponent >> 1)) + 1023 << 20;
    precise double scaled = value * packDouble2x32(uvec2(0, fields.x)) * packDouble2x32(uvec2(0, fields.y));
    return scaled;
}

void main() {
    uint quads = CEIL_DIV(uint(n), 4), index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    int row = int(index / quads), column = int(index % quads * 4);
    if (row >= m || is_handed_over(row, column)) return;

    uint words[MODULI];
    UNROLLED(nth, MODULI) words[nth] = load_word(a, nth * (a_strides.batch / 4) + index);
    Moduli moduli = Moduli(Guard(extras[0]).moduli);
    ivec4 low[4], high[4];
    UNROLLED(i, 4) low[i] = high[i] = ivec4(0);
    UNROLLED(e, 4 * MODULI) {
        int residue = split_bytes(words[e / 4])[e % 4];
        low[e % 4] += residue * moduli.at[e / 4].weight[0];
        high[e % 4] += residue * moduli.at[e / 4].weight[1];
    }

    int exponent = exponent_above(magnitude_of_row(row)) - 2 * Guard(extras[0]).bits;
    uvec4 magnitudes = magnitudes_of_columns(column);
    dvec4 sums;
    UNROLLED(i, 4) sums[i] = scale(nearest_number(low[i], high[i], moduli), exponent + exponent_above(magnitudes[i]));
    write_quad(Block(0, 0, row, column), row, column, sums);
}
