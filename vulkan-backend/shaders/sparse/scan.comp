// Exclusive prefix sums of an array, in place. No workgroup waits for another: one launch totals
// the blocks, the totals are scanned in turn, and a last launch scans each block from its total.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

layout(local_size_x_id = 0) in;
// Words for each invocation.
layout(constant_id = 1) const uint SHARE = 8;

#include "prefix.glsl"

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count, totals_only;
    // One block needs no totals.
    Address words, totals;
};

void main() {
    uint first = (GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex) * SHARE;
    uint own[SHARE], sum = 0;
    UNROLLED(i, SHARE) {
        own[i] = first + i < count ? load_word(words, first + i) : 0;
        sum = saturating_add(sum, own[i]);
    }
    uvec2 sums = prefix_sum(sum);
    if (totals_only != 0) {
        if (gl_LocalInvocationIndex == 0) store_word(totals, GROUP_INDEX, sums.y);
        return;
    }
    sum = saturating_add(sums.x, GROUP_INDEX > 0 ? load_word(totals, GROUP_INDEX) : 0);
    UNROLLED(i, SHARE) {
        if (first + i < count) store_word(words, first + i, sum);
        sum = saturating_add(sum, own[i]);
    }
}
