// Sums, in two launches and a fixed order: each workgroup of the first leaves a quad of partial
// sums, and the one workgroup of the second adds those up.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "pairs.glsl"

const uint SUM = 0, ABS_SUM = 1, DOT = 2, NORM = 3, FINISH_SUM = 4, FINISH_NORM = 5;

layout(push_constant) uniform Arguments {
    uint first_group;
    // For each matrix of the batch.
    uint groups;
    Address y, x, target;
    Strides y_strides, x_strides;
    int lines, depth;
};

// Blue's norm keeps three sums of squares, scaled so that none can overflow or vanish.
#ifdef REAL_IS_F64
const ivec4 EXPONENTS = ivec4(-511, 486, 537, -538);
#else
const ivec4 EXPONENTS = ivec4(-63, 52, 75, -76);
#endif
#define SMALL ldexp(real(1), EXPONENTS.x)
#define LARGE ldexp(real(1), EXPONENTS.y)
#define SCALE_UP ldexp(real(1), EXPONENTS.z)
#define SCALE_DOWN ldexp(real(1), EXPONENTS.w)

shared real4 partial_sums[gl_WorkGroupSize.x];

// The squares of the small, the middling and the large elements.
real4 squares(real4 quad) {
    bvec4 is_small = lessThan(abs(quad), real4(SMALL)), is_large = greaterThan(abs(quad), real4(LARGE));
    real4 small = mix(real4(0), quad, is_small) * SCALE_UP;
    real4 large = mix(real4(0), quad, is_large) * SCALE_DOWN;
    real4 middling = mix(mix(quad, real4(0), is_small), real4(0), is_large);
    return real4(dot(small, small), dot(middling, middling), dot(large, large), 0);
}

real root_of_squares(real4 sums) {
    if (isnan(sums.y) || isinf(sums.z)) return sums.y + sums.z;
    precise real with_large = sums.z + sums.y * SCALE_DOWN * SCALE_DOWN;
    if (sums.z > 0) return sqrt(with_large) * (1 / SCALE_DOWN);
    real small = sqrt(sums.x) * (1 / SCALE_UP), middling = sqrt(sums.y);
    real low = min(small, middling), high = max(small, middling);
    return low == 0 ? high : high * sqrt(1 + (low / high) * (low / high));
}

void main() {
    uint lane = gl_LocalInvocationIndex, batch = GROUP_INDEX / groups;
    uint quads = uint(lines) * CEIL_DIV(uint(depth), 4), share = UNROLL * gl_WorkGroupSize.x;
    Operand ys = operand_slice(Operand(y, y_strides, Y_ACCESS, lines, depth), batch, 0, depth);
    Operand xs = operand_slice(Operand(x, x_strides, X_ACCESS, lines, depth), batch, 0, depth);

    real4 sums = real4(0);
    for (uint first = GROUP_INDEX % groups * share + lane; first < quads; first += groups * share) {
        real4 own[UNROLL], other[UNROLL];
        UNROLLED(u, UNROLL) {
            ivec2 at = locate(first + u * gl_WorkGroupSize.x, lines, depth);
            own[u] = operand_quad(ys, at.x, at.y);
            if (OPERATION == DOT) other[u] = operand_quad(xs, at.x, at.y);
        }
        UNROLLED(u, UNROLL) {
            if (OPERATION == DOT) sums = fma(own[u], other[u], sums);
            else sums += OPERATION == NORM ? squares(own[u]) : OPERATION == ABS_SUM ? abs(own[u]) : own[u];
        }
    }

    for (uint live = gl_WorkGroupSize.x / 2; live > 0; live /= 2) {
        if (lane >= live && lane < 2 * live) partial_sums[lane] = sums;
        barrier();
        if (lane < live) sums += partial_sums[lane + live];
    }
    if (lane != 0) return;
    if (OPERATION == FINISH_NORM) store(target, REAL, root_of_squares(sums));
    else if (OPERATION == FINISH_SUM) store(target, REAL, (sums.x + sums.y) + (sums.z + sums.w));
    else store_wide(advance(target, 4 * int(GROUP_INDEX), REAL), REAL, sums);
}
