// The transpose of a pattern, by a stable radix sort of its entries by column.
//
// The sort takes one digit of the columns at a time, from the lowest. COUNT has each invocation
// count the digits in its run of entries. Once the counts are scanned, they tell MOVE where to put
// each entry. From the sorted order, OFFSETS and ENTRIES write the transpose.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

const uint COUNT = 0, MOVE = 1, OFFSETS = 2, ENTRIES = 3;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = COUNT;
layout(constant_id = 2) const uint RADIX = 16;
layout(constant_id = 3) const uint RUN = 16;

layout(push_constant) uniform Arguments {
    uint first_group;
    // The invocations that have work, and the entries.
    uint count, nnz;
    // How many low bits of the columns `order` is sorted by. If zero, `order` is not read.
    uint sorted_bits;
    Address rows, columns, order;
    // For each digit, a word for each run.
    Address counts;
    // The next order, the transpose's offsets, or its indices; and with those, where each entry comes from.
    Address target, sources;
};

// Each invocation's count or next place for each digit, which it shares with no other.
shared uint places[RADIX][gl_WorkGroupSize.x];

uint entry_at(uint place) { return sorted_bits == 0 ? place : load_word(order, place); }

void count_or_move(uint run) {
    uint own = gl_LocalInvocationIndex;
    UNROLLED(digit, RADIX) places[digit][own] = OPERATION == MOVE ? load_word(counts, digit * count + run) : 0;
    for (uint place = run * RUN; place < min(run * RUN + RUN, nnz); place++) {
        uint entry = entry_at(place), digit = (load_word(columns, entry) >> sorted_bits) % RADIX;
        if (OPERATION == MOVE) store_word(target, places[digit][own], entry);
        places[digit][own]++;
    }
    if (OPERATION == COUNT) UNROLLED(digit, RADIX) store_word(counts, digit * count + run, places[digit][own]);
}

uint entries_before(uint column) {
    uint found = 0;
    for (uint step = 1u << findMSB(max(nnz, 1)); step > 0; step /= 2) {
        if (found + step <= nnz && load_word(columns, entry_at(found + step - 1)) < column) found += step;
    }
    return found;
}

void main() {
    uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (index >= count) return;
    if (OPERATION == OFFSETS) {
        store_word(target, index, entries_before(index));
    } else if (OPERATION == ENTRIES) {
        store_word(target, index, load_word(rows, entry_at(index)));
        store_word(sources, index, entry_at(index));
    } else {
        count_or_move(index);
    }
}
