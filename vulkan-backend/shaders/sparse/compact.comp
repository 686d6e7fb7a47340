// Makes a CSR matrix of those positions of a product that have a term. An invocation moves one
// position, and writes one row's offset.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#include "memory.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count, height, width;
    // How many of the positions before each are kept, and last how many in all; and their sums.
    Address places, sums;
    // The positions as a pattern, if `has_pattern`. Otherwise they are all, row by row.
    Address old_offsets, old_indices;
    Address offsets, indices, values;
    uint has_pattern;
};

void main() {
    uint nth = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (nth <= height) {
        uint first = has_pattern != 0 ? load_word(old_offsets, nth) : nth * width;
        store_word(offsets, nth, load_word(places, first));
    }
    if (nth >= count) return;
    uint place = load_word(places, nth);
    if (load_word(places, nth + 1) == place) return;
    store_word(indices, place, has_pattern != 0 ? load_word(old_indices, nth) : nth % width);
    store_real(values, place, load_real(sums, nth));
}
