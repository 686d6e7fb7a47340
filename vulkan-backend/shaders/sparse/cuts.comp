// Finds the column at which each piece of a heavy row of C starts. A row's weight up to a column is
// its products plus the columns that it spans. That only grows, so a workgroup bisects for the
// column where it reaches a multiple of `heaviest`.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

#include "prefix.glsl"

const uint SIZE = gl_WorkGroupSize.x;

shared uint lowest, highest;

uint weight_before(uvec2 entries, uint column) {
    uint products = 0;
    for (uint entry = entries.x + gl_LocalInvocationIndex; entry < entries.y; entry += SIZE) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        products += first_from(span, column) - span.x;
    }
    return prefix_sum(products).y + column - lowest;
}

void main() {
    uint index = gl_LocalInvocationIndex;
    uvec2 task = find_task(GROUP_INDEX), entries = row_span(a_offsets, task.x);
    if (index == 0) {
        lowest = NONE;
        highest = 0;
    }
    barrier();
    for (uint entry = entries.x + index; entry < entries.y; entry += SIZE) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        if (span.x == span.y) continue;
        atomicMin(lowest, load_word(b_indices, span.x));
        atomicMax(highest, load_word(b_indices, span.y - 1));
    }
    barrier();

    // Invariant: the weight before `low` is less than `wanted`, and the weight before `high` is
    // not.
    uint wanted = task.y * heaviest, low = lowest, high = task.y == 0 ? low : highest + 1;
    while (high - low > 1) {
        uint middle = (low + high) / 2, weight = weight_before(entries, middle);
        if (weight >= wanted) high = middle;
        // A cut that overshoots by less than an eighth of a piece is good enough, and ends the
        // search.
        if (weight < wanted || weight - wanted < heaviest / 8) low = middle;
    }
    if (index == 0) store_word(pieces, 2 * GROUP_INDEX, high);
}
