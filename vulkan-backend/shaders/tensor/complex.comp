// As `map.comp`, where any operand is complex. A real input has no imaginary part, and a real output
// drops it.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "functions.glsl"
#include "quads.glsl"

#include "operations.glsl"

layout(push_constant) uniform Arguments {
    uint first_group;
    int lines, depth;
    Strides target_strides, a_strides, b_strides;
    Address target, a, b;
    // Alpha and beta.
    real parts[4];
    // Either the addresses of the scalars that those are multiplied by, or the third input's address
    // and strides.
    uvec2 rest[3];
};

real2 times(real2 x, real2 y) { return real2(x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x); }

// A part of the coefficient that is zero is left out, since it would turn an infinity into a NaN.
real2 scaled(real2 coefficient, real2 x) {
    if (coefficient.y == 0) return coefficient.x * x;
    return coefficient.x == 0 ? coefficient.y * real2(-x.y, x.x) : times(coefficient, x);
}

// Smith's method, which squares neither part of the divisor.
real2 quotient(real2 x, real2 y) {
    if (y.y == 0) return x / y.x;
    if (abs(y.x) < abs(y.y)) {
        x = real2(x.y, -x.x);
        y = real2(y.y, -y.x);
    }
    real ratio = y.y / y.x;
    return real2(x.x + x.y * ratio, x.y - x.x * ratio) / (y.x + y.y * ratio);
}

real2 apply(real2 x, real2 y, real2 z, real2 alpha, real2 beta) {
    switch (OPERATION) {
        case FILL: return alpha;
        case SCALE: return scaled(alpha, x);
        case LINEAR: return scaled(alpha, x) + scaled(beta, y);
        case AXPBY: return beta == real2(0) ? scaled(alpha, x) : scaled(alpha, x) + scaled(beta, y);
        case ABS: return real2(modulus(x), 0);
        case CONJ: return real2(x.x, -x.y);
        case ADD: return x + y;
        case SUB: return x - y;
        case MUL: return times(x, y);
        case DIV: return quotient(x, y);
        case EQUAL: return real2(x == y, 0);
        case NOT_EQUAL: return real2(x != y, 0);
        case SELECT: return x == real2(0) ? z : y;
    }
    return x;
}

Address element(Address origin, Strides strides, uint access, ivec3 at) {
    Operand matrix = Operand(origin, strides, TYPE_OF(access), lines, depth);
    return operand_address(operand_slice(matrix, at.x, 0, depth), at.y, at.z);
}

real2 read(Address origin, Strides strides, uint access, ivec3 at) {
    Address address = element(origin, strides, access, at);
    if (TYPE_OF(access) < C32) return real2(load(address, TYPE_OF(access)), 0);
    real2 value = load_pair(address, TYPE_OF(access) == C32 ? F32 : F64);
    return IS_CONJUGATED(access) ? real2(value.x, -value.y) : value;
}

void write(Address address, real2 value) {
#ifdef REAL_IS_F64
    if (TYPE_OF(TARGET_ACCESS) == C64) Out16(address).at[0] = uvec4(unpackDouble2x32(value.x), unpackDouble2x32(value.y));
#endif
    if (TYPE_OF(TARGET_ACCESS) == C32) Out8(address).at[0] = floatBitsToUint(vec2(value));
    if (TYPE_OF(TARGET_ACCESS) < C32) store(address, TYPE_OF(TARGET_ACCESS), value.x);
}

real2 coefficient(uint nth) {
    real2 value = real2(parts[2 * nth], parts[2 * nth + 1]);
    return (SCALARS >> nth & 1) == 0 ? value : scaled(value, load_pair(rest[nth], REAL));
}

void main() {
    const uint SHARE = UNROLL * gl_WorkGroupSize.x;
    uint count = uint(lines) * uint(depth), groups = CEIL_DIV(count, SHARE);
    uint first = GROUP_INDEX % groups * SHARE + gl_LocalInvocationIndex;
    Strides c_strides = Strides(int(rest[1].x), int(rest[1].y), int(rest[2].x));

    ivec3 at[UNROLL];
    real2 x[UNROLL], y[UNROLL], z[UNROLL];
    UNROLLED(u, UNROLL) {
        uint index = min(first + u * gl_WorkGroupSize.x, count - 1);
        at[u] = ivec3(GROUP_INDEX / groups, lines == 1 ? uvec2(0, index) : uvec2(index / depth, index % depth));
        x[u] = INPUTS > 0 ? read(a, a_strides, A_ACCESS, at[u]) : real2(0);
        y[u] = INPUTS > 1 ? read(b, b_strides, B_ACCESS, at[u]) : real2(0);
        z[u] = INPUTS > 2 ? read(rest[0], c_strides, C_ACCESS, at[u]) : real2(0);
    }
    real2 alpha = coefficient(0);
    real2 beta = coefficient(1);
    UNROLLED(u, UNROLL) {
        if (first + u * gl_WorkGroupSize.x >= count) return;
        write(element(target, target_strides, TARGET_ACCESS, at[u]), apply(x[u], y[u], z[u], alpha, beta));
    }
}
