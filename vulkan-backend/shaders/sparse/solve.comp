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
    // Each step's row, and where its terms start and end among the matrix's entries.
    Address steps;
    // The matrix, and its diagonal.
    Address indices, values, pivots;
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

// The sum of every `lanes`-th term of a step, from the `lane`-th on. A level takes as long as its longest
// chain of loads, so four terms are loaded at once.
real sum_terms(uint step, uint column, uint lane, uint lanes) {
    real4 sum = real4(0), error = real4(0);
    uint end = load_word(steps, 3 * step + 2);
    for (uint first = load_word(steps, 3 * step + 1) + lane; first < end; first += 4 * lanes) {
        uvec4 terms = first + lanes * uvec4(0, 1, 2, 3), inside = min(terms, end - 1), known;
        real4 products;
        UNROLLED(i, 4) known[i] = load_word(indices, inside[i]);
        UNROLLED(i, 4) products[i] = load_real(values, inside[i]);
        UNROLLED(i, 4) products[i] *= Unknown(element(x, x_strides, known[i], column)).value;
        add_compensated(sum, error, mix(real4(0), products, equal(terms, inside)));
    }
    return (sum.x + sum.y) + (sum.z + sum.w);
}

void main() {
    for (uint level = first_level; level < end_level; level++) {
        uint first = load_word(levels, 2 * level), end = load_word(levels, 2 * level + 2);
        uint lanes = load_word(levels, 2 * level + 1);
        uint team = gl_LocalInvocationIndex / lanes, lane = gl_LocalInvocationIndex % lanes;
        uint task = GROUP_INDEX * (gl_WorkGroupSize.x / lanes) + team;
        uint step = first + (is_wide != 0 ? task / columns : team);
        uint column = is_wide != 0 ? task % columns : GROUP_INDEX;

        bool writes = step < end && lane == 0;
        uint row = load_word(steps, 3 * min(step, end - 1));
        real given = 0, pivot = 1, sum = 0;
        if (writes) given = load(element(b, b_strides, row, column), REAL);
        if (writes && has_pivots != 0) pivot = load_real(pivots, row);
        if (step < end) sum = sum_terms(step, column, lane, lanes);
        real rest = given - team_total(sum, lanes);
        if (writes) Unknown(element(x, x_strides, row, column)).value = has_pivots != 0 ? rest / pivot : rest;
        groupMemoryBarrier();
        barrier();
    }
}
