// Folds each line of a batch of matrices, or each whole matrix, in a fixed order.
//
// A team of lanes takes one task. A task is a whole matrix, one line if the lines are contiguous,
// or four adjacent lines if they are not. Several teams may share a long task, and then each writes
// a result for its own slice.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "functions.glsl"
#include "quads.glsl"

// A norm takes two passes: SQUARES leaves quads of partial sums, and ROOT adds them up and takes
// the square root.
const uint SUM = 0, MIN = 1, MAX = 2, ABS_SUM = 3, DOT = 4, SQUARES = 5, ROOT = 6;
// These take each quad as two complex numbers. A sum or a dot product leaves quads of partial sums
// too, which PAIR adds up.
const uint MODULUS_SUM = 7, COMPLEX_SUM = 8, COMPLEX_DOT = 9, PAIR = 10;
const uint LEAVE_QUADS = 1 << SQUARES | 1 << COMPLEX_SUM | 1 << COMPLEX_DOT;

layout(constant_id = 3) const bool WHOLE_MATRICES = false;
layout(constant_id = 4) const uint X_ACCESS = F32;
layout(constant_id = 5) const uint Y_ACCESS = F32;

layout(push_constant) uniform Arguments {
    uint first_group;
    // A team has 2^`lane_bits` lanes.
    uint tasks, slices, lane_bits;
    Address target, x, y;
    // The target's depth steps from slice to slice.
    Strides target_strides, x_strides, y_strides;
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

shared real4 partial_results[gl_WorkGroupSize.x];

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

// The identity of the fold: the value that changes no result.
real4 neutral() {
    if (OPERATION == MIN) return real4(INFINITY);
    if (OPERATION == MAX) return real4(-INFINITY);
    return real4(0);
}

real4 fold(real4 a, real4 b) {
    if (OPERATION == MIN) return smaller(a, b);
    return OPERATION == MAX ? larger(a, b) : a + b;
}

// The line and depth of the `step`-th quad of the task that starts at `line`.
ivec2 position(int line, uint step) {
    if (WHOLE_MATRICES) return locate(step, lines, depth);
    return ivec2(line, ALONG_K(X_ACCESS) ? 4 * min(step, CEIL_DIV(uint(depth), 4)) : step);
}

// What a quad adds to the result. Loading it has put zeros where it lies beyond the depth.
real4 terms(real4 own, real4 other, int at) {
    switch (OPERATION) {
        case MIN:
        case MAX: {
            // A scalar, because Mesa miscompiles a specialised choice between constant vectors.
            int spacing = ALONG_K(X_ACCESS) ? 1 : 0;
            return mix(neutral(), own, lessThan(at + spacing * ivec4(0, 1, 2, 3), ivec4(depth)));
        }
        case ABS_SUM: return abs(own);
        case DOT: return own * other;
        case SQUARES: return squares(own);
        case MODULUS_SUM: return real4(modulus(own.xy), modulus(own.zw), 0, 0);
        case COMPLEX_DOT: return own.xxzz * other + real4(1, -1, 1, -1) * own.yyww * other.yxwz;
    }
    return own;
}

// This lane's part of a task: every `stride`-th turn of `UNROLL` quads, from the step `first` on.
real4 sweep(uint batch, int line, uint first, uint stride) {
    Operand xs = operand_slice(Operand(x, x_strides, X_ACCESS, lines, depth), batch, 0, depth);
    Operand ys = operand_slice(Operand(y, y_strides, Y_ACCESS, lines, depth), batch, 0, depth);
    uint steps = (ALONG_K(X_ACCESS) ? CEIL_DIV(uint(depth), 4) : depth) * (WHOLE_MATRICES ? lines : 1);
    real4 result = neutral();
    for (; first < steps; first += stride * UNROLL << lane_bits) {
        real4 own[UNROLL], other[UNROLL];
        UNROLLED(u, UNROLL) {
            ivec2 at = position(line, first + (u << lane_bits));
            own[u] = operand_quad(xs, at.x, at.y);
            other[u] = OPERATION == DOT || OPERATION == COMPLEX_DOT ? operand_quad(ys, at.x, at.y) : real4(0);
        }
        UNROLLED(u, UNROLL) {
            result = fold(result, terms(own[u], other[u], position(line, first + (u << lane_bits)).y));
        }
    }
    return result;
}

void write(Address place, int line, real4 result) {
    if ((1u << OPERATION & LEAVE_QUADS) != 0) {
        store_wide(place, REAL, result);
    } else if (OPERATION == PAIR) {
        store_quad(place, REAL, false, 1, 2, result + result.zwxy);
    } else if (OPERATION == ROOT) {
        store(place, REAL, root_of_squares(result));
    } else if (ALONG_K(X_ACCESS)) {
        result = fold(result, result.yxwz);
        store(place, REAL, fold(result, result.zwxy).x);
    } else {
        store_quad(place, REAL, false, target_strides.line, lines - line, result);
    }
}

void main() {
    // Neighbouring invocations must read neighbouring memory. If the lines are contiguous they are
    // lanes of one team, and otherwise they are the same lane of neighbouring teams.
    uint index = gl_LocalInvocationIndex, team_bits = findMSB(gl_WorkGroupSize.x) - lane_bits;
    uint lane = ALONG_K(X_ACCESS) ? index & (1u << lane_bits) - 1 : index >> team_bits;
    uint team = ALONG_K(X_ACCESS) ? index >> lane_bits : index & (1u << team_bits) - 1;
    uint groups = (tasks - 1 >> team_bits) + 1, slice = GROUP_INDEX / groups;
    uint task = (GROUP_INDEX % groups << team_bits) + team;
    uint task_lines = ALONG_K(X_ACCESS) ? 1 : 4;
    uint matrix_tasks = WHOLE_MATRICES ? 1 : CEIL_DIV(uint(lines), task_lines), batch = task / matrix_tasks;
    int line = int(task % matrix_tasks * task_lines);

    real4 result = neutral();
    if (task < tasks) result = sweep(batch, line, (slice * UNROLL << lane_bits) + lane, slices);
    for (uint live = 1u << lane_bits >> 1; live > 0; live /= 2) {
        if (lane >= live && lane < 2 * live) partial_results[index] = result;
        barrier();
        if (lane < live) result = fold(result, partial_results[index + (ALONG_K(X_ACCESS) ? live : live << team_bits)]);
    }
    if (lane != 0 || task >= tasks) return;
    Operand results = operand_slice(Operand(target, target_strides, REAL, lines, int(slices)), batch, int(slice), 1);
    write(operand_address(results, line, 0), line, result);
}
