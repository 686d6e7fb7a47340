// The sum of two matrices on the union of their patterns, or their product on the intersection.
//
// MARK flags the entries of B that give C an entry: those that A lacks for a sum, and those that A
// has for a product. Once the flags are scanned into ranks, every entry can find its own place in C.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "memory.glsl"

const uint MARK = 0, OFFSETS = 1, PLACE_A = 2, PLACE_B = 3;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = MARK;
layout(constant_id = 2) const bool ADDS = true;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    Address a_offsets, a_indices, a_values, b_offsets, b_indices, b_values, c_offsets, c_indices, c_values;
    // The row of each entry of the matrix that this launch walks.
    Address rows;
    // For each entry of B, and for its end: the number of flagged entries before it.
    Address ranks;
    real alpha, beta;
};

// The first entry of a row whose column is at least `column`, or the row's end.
uint first_from(Address offsets, Address indices, uint row, uint column) {
    uint first = load_word(offsets, row), end = load_word(offsets, row + 1);
    for (uint step = 1u << findMSB(max(end - first, 1)); step > 0; step /= 2) {
        if (first + step <= end && load_word(indices, first + step - 1) < column) first += step;
    }
    return first;
}

bool is_at(Address offsets, Address indices, uint entry, uint row, uint column) {
    return entry < load_word(offsets, row + 1) && load_word(indices, entry) == column;
}

void place(uint slot, uint column, real value) {
    store_word(c_indices, slot, column);
    store_real(c_values, slot, value);
}

// Only a sum has every entry of A.
void place_from_a(uint entry) {
    uint row = load_word(rows, entry), column = load_word(a_indices, entry);
    uint other = first_from(b_offsets, b_indices, row, column);
    real sum = alpha * load_real(a_values, entry);
    if (is_at(b_offsets, b_indices, other, row, column)) sum += beta * load_real(b_values, other);
    place(entry + load_word(ranks, other), column, sum);
}

void mark_or_place_from_b(uint entry) {
    uint row = load_word(rows, entry), column = load_word(b_indices, entry);
    uint other = first_from(a_offsets, a_indices, row, column);
    bool is_flagged = is_at(a_offsets, a_indices, other, row, column) != ADDS;
    if (OPERATION == MARK) {
        store_word(ranks, entry, uint(is_flagged));
    } else if (is_flagged) {
        real factor = ADDS ? beta : load_real(a_values, other);
        place((ADDS ? other : 0) + load_word(ranks, entry), column, factor * load_real(b_values, entry));
    }
}

void main() {
    uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (index >= count) return;
    if (OPERATION == OFFSETS) {
        uint from_a = ADDS ? load_word(a_offsets, index) : 0;
        store_word(c_offsets, index, from_a + load_word(ranks, load_word(b_offsets, index)));
    } else if (OPERATION == PLACE_A) {
        place_from_a(index);
    } else {
        mark_or_place_from_b(index);
    }
}
