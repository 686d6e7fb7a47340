// Cuts the rows of a CSR matrix into segments, which are the rows of a second matrix with the same
// entries. One launch counts each row's segments. Once the counts are scanned, a second launch
// lists where the segments start.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool LISTS = false;
// The most entries in a segment.
layout(constant_id = 2) const uint LENGTH = 1;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint row_count, segment_count;
    // For each row, its first entry and its first segment.
    Address offsets, firsts;
    // For each segment, its row, its first entry and its own number.
    Address rows, starts, numbers;
};

void main() {
    uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (!LISTS) {
        if (index >= row_count) return;
        store_word(firsts, index, CEIL_DIV(load_word(offsets, index + 1) - load_word(offsets, index), LENGTH));
    } else if (index <= segment_count) {
        // One more offset follows the last segment, and marks its end.
        uint row = index < segment_count ? load_word(rows, index) : row_count;
        store_word(starts, index, load_word(offsets, row) + (index - load_word(firsts, row)) * LENGTH);
        if (index < segment_count) store_word(numbers, index, index);
    }
}
