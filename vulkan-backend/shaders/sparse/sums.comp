// The sum of each row's values, by one invocation, however long the row is.
//
// The values are summed in levels beforehand: each level holds the sum of each whole block of the
// level below. A row adds up the partial blocks at its two ends on one level, and takes the whole
// blocks between them from the next level up.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint BLOCK = 32;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    // The levels follow each other, each from the start of a quad.
    Address offsets, values, levels, target;
    uint nnz;
    int target_stride;
};

real sum_of(Address terms, uint start, uint end) {
    real sum = 0;
    for (uint term = start; term < end; term++) sum += load_real(terms, term);
    return sum;
}

void main() {
    uint row = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (row >= rows) return;
    uint start = load_word(offsets, row), end = load_word(offsets, row + 1), count = nnz;
    Address level = values, next_level = levels;
    real sum = 0;
    while (start < end) {
        uint blocks_start = min(ROUND_UP(start, BLOCK), end), blocks_end = max(end / BLOCK * BLOCK, blocks_start);
        sum += sum_of(level, start, blocks_start) + sum_of(level, blocks_end, end);
        start = blocks_start / BLOCK;
        end = blocks_end / BLOCK;
        count /= BLOCK;
        level = next_level;
        next_level = advance(level, int(ROUND_UP(count, 4)), REAL);
    }
    store(stride_by(target, int(row), target_stride, REAL), REAL, sum);
}
