// Element-wise functions of up to three inputs, any of which may be the output itself.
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
    real alpha, beta;
    // Either the addresses of the scalars that alpha and then beta are multiplied and divided by, or
    // the third input's address and strides. There is no room for both, and no function needs both.
    uvec2 rest[4];
};

real coefficient(real value, uint first) {
    if ((SCALARS >> first & 1) != 0) value *= load(rest[first], REAL);
    if ((SCALARS >> first & 2) != 0) value /= load(rest[first + 1], REAL);
    return value;
}

#define EACH(function, quad) real4(function(quad.x), function(quad.y), function(quad.z), function(quad.w))

real4 apply(real4 x, real4 y, real4 z, real x_factor, real y_factor) {
    switch (OPERATION) {
        case FILL: return real4(x_factor);
        case SCALE: return x_factor * x;
        case LINEAR: return x_factor * x + y_factor * y;
        case AXPBY: return y_factor == 0 ? x_factor * x : x_factor * x + y_factor * y;
        case ABS: return abs(x);
        case SQRT: return EACH(square_root, x);
        case EXP: return EACH(exponential, x);
        case SILU: return EACH(silu, x);
        case GELU_TANH: return EACH(gelu_tanh, x);
        case ADD: return x + y;
        case SUB: return x - y;
        case MUL: return x * y;
        case DIV: return x / y;
        case MIN: return smaller(x, y);
        case MAX: return larger(x, y);
        case LESS: return real4(lessThan(x, y));
        case LESS_OR_EQUAL: return real4(lessThanEqual(x, y));
        case EQUAL: return real4(equal(x, y));
        case NOT_EQUAL: return real4(notEqual(x, y));
        case SELECT: return mix(y, z, equal(x, real4(0)));
    }
    // A cast, or the conjugate of a real number.
    return x;
}

Operand matrix(Address origin, Strides strides, uint access, uint batch) {
    return operand_slice(Operand(origin, strides, access, lines, depth), batch, 0, depth);
}

void main() {
    const uint SHARE = UNROLL * gl_WorkGroupSize.x;
    uint groups = CEIL_DIV(uint(lines) * CEIL_DIV(uint(depth), 4), SHARE), batch = GROUP_INDEX / groups;
    uint first = GROUP_INDEX % groups * SHARE + gl_LocalInvocationIndex;
    Operand results = matrix(target, target_strides, TARGET_ACCESS, batch);
    Operand xs = matrix(a, a_strides, A_ACCESS, batch), ys = matrix(b, b_strides, B_ACCESS, batch);
    Operand zs = matrix(rest[0], Strides(int(rest[1].x), int(rest[1].y), int(rest[2].x)), C_ACCESS, batch);

    real4 x[UNROLL], y[UNROLL], z[UNROLL];
    UNROLLED(u, UNROLL) {
        ivec2 at = locate(first + u * gl_WorkGroupSize.x, lines, depth);
        x[u] = INPUTS > 0 ? operand_quad(xs, at.x, at.y) : real4(0);
        y[u] = INPUTS > 1 ? operand_quad(ys, at.x, at.y) : real4(0);
        z[u] = INPUTS > 2 ? operand_quad(zs, at.x, at.y) : real4(0);
    }
    real x_factor = coefficient(alpha, 0);
    real y_factor = coefficient(beta, 2);
    UNROLLED(u, UNROLL) {
        ivec2 at = locate(first + u * gl_WorkGroupSize.x, lines, depth);
        if (at.x >= lines) return;
        store_quad(operand_address(results, at.x, at.y), TYPE_OF(TARGET_ACCESS), IS_WIDE(TARGET_ACCESS),
                   target_strides.depth, depth - at.y, apply(x[u], y[u], z[u], x_factor, y_factor));
    }
}
