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
layout(constant_id = 1) const bool IS_WIDE = false;

layout(push_constant) uniform Arguments {
    uint first_group;
    // Of the narrow levels; or else the steps of the wide one, and the lanes of its teams.
    uint first, end, wide_lanes;
    // Each level's first step and the lanes of its teams, and then the number of steps.
    Address levels;
    // Each step's row, and where its terms start and end among the matrix's entries. The pivot lies next to them.
    Address steps;
    Address indices, values;
    Address x, b;
    // Down a column, and along a row.
    ivec2 x_strides, b_strides;
    uint columns, is_lower, has_pivots;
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

// The sum of every `lanes`-th of the entries from `first` to `end`. A level takes as long as its longest
// chain of loads, so the host gives each term a lane where it can.
real sum_terms(uint first, uint end, uint lanes, uint column) {
    real4 sum = real4(0), error = real4(0);
    [[dont_unroll]] for (; first < end; first += lanes) {
        Address unknown = element(x, x_strides, load_word(indices, first), column);
        real known = IS_WIDE ? load(unknown, REAL) : Unknown(unknown).value;
        add_compensated(sum, error, real4(load_real(values, first) * known));
    }
    return sum.x;
}

// The whole workgroup calls it. A team whose step is not before `end_step` solves nothing.
void solve(uint step, uint end_step, uint lanes, uint column) {
    uint lane = gl_LocalInvocationIndex & lanes - 1;
    uvec3 own;
    UNROLLED(word, 3) own[word] = load_word(steps, 3 * min(step, end_step - 1) + word);
    bool writes = step < end_step && lane == 0;
    real given = 0, pivot = 1, sum = 0;
    if (writes) given = load(element(b, b_strides, own.x, column), REAL);
    if (writes && has_pivots != 0) pivot = load_real(values, is_lower != 0 ? own.z : own.y - 1);
    if (step < end_step) sum = sum_terms(own.y + lane, own.z, lanes, column);
    real rest = given - team_total(sum, lanes);
    if (!writes) return;
    if (has_pivots != 0) rest /= pivot;
    if (IS_WIDE) store(element(x, x_strides, own.x, column), REAL, rest);
    else Unknown(element(x, x_strides, own.x, column)).value = rest;
}

void main() {
    if (IS_WIDE) {
        uint task = GROUP_INDEX * (gl_WorkGroupSize.x >> findLSB(wide_lanes)) + (gl_LocalInvocationIndex >> findLSB(wide_lanes));
        uint step = columns > 1 ? task / columns : task;
        solve(first + step, end, wide_lanes, task - step * columns);
        return;
    }
    for (uint level = first; level < end; level++) {
        uint lanes = load_word(levels, 2 * level + 1);
        solve(load_word(levels, 2 * level) + gl_LocalInvocationIndex / lanes, load_word(levels, 2 * level + 2), lanes, GROUP_INDEX);
        groupMemoryBarrier();
        barrier();
    }
}
