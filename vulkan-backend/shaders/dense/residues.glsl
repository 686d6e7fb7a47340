// Whole numbers modulo a few small moduli, by which i8 products add up to one of f64.
// `residues.rs` explains the method.

#include "memory.glsl"

const uint MODULI = 15;

struct Modulus {
    // 1/p, and then 2¹⁴, 2²⁸ and 2⁴² modulo p.
    vec4 powers;
    // What a residue of one adds to the whole number: seven limbs of 18 bits, and then the same as a
    // fraction of the moduli's product, in 20 bits.
    ivec4 weight[2];
    float value;
};

// After the moduli comes one more, whose weight is their product.
layout(buffer_reference, buffer_reference_align = 16, std430) readonly buffer Moduli { Modulus at[]; };

// A line's magnitude is the high word of its largest absolute value. All its values are below two to
// this power.
int exponent_above(uint magnitude) { return int(max(magnitude >> 20, 1u)) - 1022; }

// Four residues between −p/2 and p/2, as the bytes of a word. Each number is given as four limbs of
// 14 bits, so that every sum here is below 2²⁴, and exact.
uint residues(vec4 powers, float modulus, mat4 limbs) {
    // Adding this leaves a small integer in the low bits of the float.
    const float SHIFTER = 12582912.0;
    precise vec4 folded = fma(limbs[3], powers.wwww, fma(limbs[2], powers.zzzz, fma(limbs[1], powers.yyyy, limbs[0])));
    precise vec4 shifted = fma(roundEven(folded * powers.x), vec4(-modulus), folded) + SHIFTER;
    return join_bytes(floatBitsToUint(shifted));
}

// As `residues`, for sums of at most 2²⁸.
uint residues_of_sums(Address moduli, uint nth, ivec4 sums) {
    Moduli all = Moduli(moduli);
    return residues(all.at[nth].powers, all.at[nth].value, mat4(sums & 0x3fff, sums >> 14, vec4(0), vec4(0)));
}
