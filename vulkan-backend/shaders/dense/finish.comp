// Adds up the slices of a product that was cut along k, in a fixed order, and applies the epilogue.
// Here `a` holds the partial sums and `k` counts them; with none, only the epilogue is left.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#include "product.glsl"

// How many invocations share the slices of one quad of results, so that a long list of slices is
// not summed one after another.
layout(constant_id = 9) const uint LANES = 1;

const uint TEAMS = gl_WorkGroupSize.x / LANES;

shared real4 lane_sums[LANES > 1 ? gl_WorkGroupSize.x : 1];

real4 sum_of_slices(Block block, uint lane) {
    const int IN_FLIGHT = 8;
    int first = int(block.batch) * k * a_strides.batch + block.row * a_strides.line + block.column;
    real4 sums = real4(0);
    for (int slice = int(lane) * IN_FLIGHT; slice < k; slice += int(LANES) * IN_FLIGHT) {
        real4 parts[IN_FLIGHT];
        UNROLLED(i, IN_FLIGHT) {
            Address part = advance(a, first + (slice + int(i)) * a_strides.batch, REAL);
            parts[i] = slice + int(i) < k ? load_wide(part, REAL) : real4(0);
        }
        sums += ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
    }
    return sums;
}

void main() {
    uint team = gl_LocalInvocationIndex % TEAMS, lane = gl_LocalInvocationIndex / TEAMS;
    uint quads = CEIL_DIV(uint(n), 4), groups = CEIL_DIV(uint(m) * quads, TEAMS);
    uint index = GROUP_INDEX % groups * TEAMS + team;
    Block block = Block(GROUP_INDEX / groups, 0, int(index / quads), int(index % quads * 4));

    real4 sums = block.row < m ? sum_of_slices(block, lane) : real4(0);
    if (LANES > 1) {
        lane_sums[gl_LocalInvocationIndex] = sums;
        barrier();
    }
    if (lane != 0 || block.row >= m) return;
    for (uint other = 1; other < LANES; other++) sums += lane_sums[other * TEAMS + team];
    write_quad(block, block.row, block.column, sums);
}
