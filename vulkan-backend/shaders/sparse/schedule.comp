// Lists rows as the segments of `segment.glsl`. COUNT totals what each workgroup's rows need. Once
// the totals are scanned, LIST writes the lists, and SORT orders each window of the segments.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

const uint COUNT = 0, LIST = 1, SORT = 2, NONE = ~0u;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = COUNT;

#include "prefix.glsl"
#include "window.glsl"

layout(push_constant) uniform Arguments {
    uint first_group;
    // The rows, or for SORT the segments.
    uint count;
    // A row is listed if its group of `height` rows has `fewest` entries or more.
    uint height, fewest;
    // The entries in a segment, as a rule.
    uint usual;
    // For each workgroup its segments, then for each its long rows, then for each its partial sums.
    Address offsets, totals;
    // A long row is a task of `finish.comp`.
    Address segments, long_rows;
};

const uint SIZE = gl_WorkGroupSize.x;
// One invocation adds up a row's partial sums, and lavapipe ends loops after 65,535 iterations.
const uint MOST_SEGMENTS = 1 << 19;

layout(buffer_reference, buffer_reference_align = 16) buffer Segments { uvec4 at[]; };

shared uint first_sums[SIZE];

// A segment is one chain of additions, so it keeps to the lengths of `chain.rs`.
uint segment_length(uint entries) {
    return max(entries > 1 << 16 ? min(usual, 1024) : usual, entries / MOST_SEGMENTS);
}

uint segments_of(uint row) {
    if (row >= count) return 0;
    uint top = row / height * height, entries = load_word(offsets, row + 1) - load_word(offsets, row);
    if (load_word(offsets, top + height) - load_word(offsets, top) < fewest) return 0;
    return max(CEIL_DIV(entries, segment_length(entries)), 1);
}

// How much of one of the three kinds comes before this invocation's, and the workgroup's total.
uvec2 place(uint kind, uint own) {
    uint first = kind * CEIL_DIV(count, SIZE);
    uvec2 sums = prefix_sum(own);
    if (OPERATION == LIST) sums.x += load_word(totals, first + GROUP_INDEX) - load_word(totals, first);
    else if (gl_LocalInvocationIndex == 0) store_word(totals, first + GROUP_INDEX, sums.y);
    return sums;
}

void count_or_list() {
    uint index = gl_LocalInvocationIndex, row = GROUP_INDEX * SIZE + index, pieces = segments_of(row);
    bool is_long = pieces > 1;
    uint number = place(1, uint(is_long)).x, first_sum = place(2, is_long ? pieces : 0).x;
    first_sums[index] = is_long ? first_sum : NONE;
    uint total = place(0, pieces).y;
    if (OPERATION == COUNT) return;

    if (is_long) Out16(advance_by(long_rows, int(number), 4)).at[0] = uvec4(row, first_sum, first_sum + pieces, 0);
    for (uint rank = index; rank < total; rank += SIZE) {
        uint owner = owner_of(rank), piece = rank - (owner > 0 ? prefixes[owner - 1] : 0);
        row = GROUP_INDEX * SIZE + owner;
        uint start = load_word(offsets, row), end = load_word(offsets, row + 1), step = segment_length(end - start);
        start += piece * step;
        Out16(advance_by(segments, int(load_word(totals, GROUP_INDEX) + rank), 4)).at[0] =
            uvec4(row, start, min(start + step, end), first_sums[owner] == NONE ? NONE : first_sums[owner] + piece);
    }
}

void sort() {
    uint index = gl_LocalInvocationIndex, size = min(count - GROUP_INDEX * WINDOW, WINDOW);
    Segments window = Segments(advance_by(segments, int(GROUP_INDEX * WINDOW), 4));
    for (uint at = index; at < WINDOW; at += SIZE) {
        keys[at] = key_of(at < size ? window.at[at].z - window.at[at].y : 0, at);
    }
    sort_keys();
    uvec4 sorted[WINDOW / SIZE];
    UNROLLED(i, WINDOW / SIZE) sorted[i] = window.at[min(place_of(keys[i * SIZE + index]), size - 1)];
    memoryBarrierBuffer();
    barrier();
    UNROLLED(i, WINDOW / SIZE) if (i * SIZE + index < size) window.at[i * SIZE + index] = sorted[i];
}

void main() {
    if (OPERATION == SORT) sort();
    else count_or_list();
}
