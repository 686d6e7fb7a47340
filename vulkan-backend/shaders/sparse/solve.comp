// Some levels of a triangular solve. A team of lanes solves one row for one right-hand side.
//
// The rows of a level need only those of earlier levels. A wide level is a launch of its own, shared
// by many workgroups. Narrow levels that follow one another are one launch, in which a workgroup
// takes a right-hand side through all of them. So no workgroup ever waits for another.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "memory.glsl"

#include "compensated.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint first_level, end_level, is_wide;
    // Each level's first step and the lanes of its teams, and then the number of steps.
    Address levels;
    // The arrays of a `Schedule`.
    Address rows, offsets, indices, values, pivots;
    Address x, b;
    // Down a column, and along a row.
    ivec2 x_strides, b_strides;
    uint columns, has_pivots;
};

// Within a launch, a level reads what other invocations have written in the level before.
#ifdef REAL_IS_F64
layout(buffer_reference, buffer_reference_align = 8) coherent buffer Unknown { real value; };
#else
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Unknown { real value; };
#endif

#define Partial real
real combine(real left, real right) { return left + right; }
#include "team.glsl"

Address element(Address origin, ivec2 strides, uint row, uint column) {
    return stride_by(stride_by(origin, int(column), strides.y, REAL), int(row), strides.x, REAL);
}

// The sum of every `lanes`-th term of a step, from the `lane`-th on.
real sum_terms(uint step, uint column, uint lane, uint lanes) {
    real4 sum = real4(0), error = real4(0);
    uint end = load_word(offsets, step + 1);
    for (uint term = load_word(offsets, step) + lane; term < end; term += lanes) {
        real known = Unknown(element(x, x_strides, load_word(indices, term), column)).value;
        add_compensated(sum, error, real4(load_real(values, term) * known));
    }
    return sum.x;
}

void main() {
    for (uint level = first_level; level < end_level; level++) {
        uint first = load_word(levels, 2 * level), end = load_word(levels, 2 * level + 2);
        uint lanes = load_word(levels, 2 * level + 1);
        uint team = gl_LocalInvocationIndex / lanes, lane = gl_LocalInvocationIndex % lanes;
        uint task = GROUP_INDEX * (gl_WorkGroupSize.x / lanes) + team;
        uint step = first + (is_wide != 0 ? task / columns : team);
        uint column = is_wide != 0 ? task % columns : GROUP_INDEX;

        real sum = 0;
        if (step < end) sum = sum_terms(step, column, lane, lanes);
        sum = team_total(sum, lanes);
        if (step < end && lane == 0) {
            uint row = load_word(rows, step);
            real rest = load(element(b, b_strides, row, column), REAL) - sum;
            if (has_pivots != 0) rest /= load_real(pivots, step);
            Unknown(element(x, x_strides, row, column)).value = rest;
        }
        memoryBarrierBuffer();
        barrier();
    }
}
