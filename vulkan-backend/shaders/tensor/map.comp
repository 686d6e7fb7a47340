// Element-wise operations that overwrite y.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "pairs.glsl"

const uint FILL = 0, CAST = 1, SCALE = 2, SCALE_X = 3, AXPBY = 4, MULTIPLY = 5, DIVIDE = 6;

// A bit for each of `scalars` that is there.
layout(constant_id = 5) const uint SCALARS = 0;

layout(push_constant) uniform Arguments {
    uint first_group;
    Address y, x;
    // What alpha is multiplied and divided by, and then beta.
    Address scalars[4];
    real alpha, beta;
    Strides y_strides, x_strides;
    int lines, depth;
};

real coefficient(real value, uint first) {
    if ((SCALARS >> first & 1) != 0) value *= load(scalars[first], REAL);
    if ((SCALARS >> first & 2) != 0) value /= load(scalars[first + 1], REAL);
    return value;
}

real4 apply(real4 old, real4 other, real x_factor, real y_factor) {
    switch (OPERATION) {
        case FILL: return real4(x_factor);
        case CAST: return other;
        case SCALE: return y_factor * old;
        case SCALE_X: return x_factor * other;
        case MULTIPLY: return old * other;
        case DIVIDE: return old / other;
    }
    return y_factor == 0 ? x_factor * other : x_factor * other + y_factor * old;
}

void main() {
    const bool READS_X = OPERATION != FILL && OPERATION != SCALE;
    const bool READS_Y = OPERATION == SCALE || OPERATION >= AXPBY;
    const uint SHARE = UNROLL * gl_WorkGroupSize.x;
    uint groups = CEIL_DIV(uint(lines) * CEIL_DIV(uint(depth), 4), SHARE), batch = GROUP_INDEX / groups;
    uint first = GROUP_INDEX % groups * SHARE + gl_LocalInvocationIndex;
    Operand ys = operand_slice(Operand(y, y_strides, Y_ACCESS, lines, depth), batch, 0, depth);
    Operand xs = operand_slice(Operand(x, x_strides, X_ACCESS, lines, depth), batch, 0, depth);

    real4 old[UNROLL], other[UNROLL];
    UNROLLED(u, UNROLL) {
        ivec2 at = locate(first + u * gl_WorkGroupSize.x, lines, depth);
        old[u] = READS_Y ? operand_quad(ys, at.x, at.y) : real4(0);
        other[u] = READS_X ? operand_quad(xs, at.x, at.y) : real4(0);
    }
    real x_factor = coefficient(alpha, 0);
    real y_factor = coefficient(beta, 2);
    UNROLLED(u, UNROLL) {
        ivec2 at = locate(first + u * gl_WorkGroupSize.x, lines, depth);
        if (at.x >= lines) return;
        store_quad(operand_address(ys, at.x, at.y), TYPE_OF(Y_ACCESS), IS_WIDE(Y_ACCESS),
                   y_strides.depth, depth - at.y, apply(old[u], other[u], x_factor, y_factor));
    }
}
