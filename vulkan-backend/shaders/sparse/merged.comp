// Counts or lists the columns of rows of C that come from a few rows of B. Those are sorted, so one
// invocation merges them in its registers.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

layout(constant_id = 1) const bool LISTS = false;
// The most rows of B.
layout(constant_id = 2) const uint WAYS = 4;

uint head_of(uvec2 span) { return span.x < span.y ? load_word(b_indices, span.x) : NONE; }

void main() {
    uint task = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (task >= count) return;
    uint row = find_task(task).x;
    uvec2 entries = row_span(a_offsets, row);
    uint place = LISTS ? load_word(c_offsets, row) : 0;

    // What is left of each row, and its first column.
    uvec2 spans[WAYS];
    uint heads[WAYS];
    UNROLLED(way, WAYS) heads[way] = entries.x + way < entries.y ? load_word(a_indices, entries.x + way) : NONE;
    UNROLLED(way, WAYS) spans[way] = heads[way] == NONE ? uvec2(0) : row_span(b_offsets, heads[way]);
    UNROLLED(way, WAYS) heads[way] = head_of(spans[way]);

    for (;; place++) {
        uint column = NONE;
        UNROLLED(way, WAYS) column = min(column, heads[way]);
        if (column == NONE) break;
        if (LISTS) store_word(c_indices, place, column);
        UNROLLED(way, WAYS) {
            if (heads[way] != column) continue;
            spans[way].x++;
            heads[way] = head_of(spans[way]);
        }
    }
    if (!LISTS) store_word(c_offsets, row, place);
}
