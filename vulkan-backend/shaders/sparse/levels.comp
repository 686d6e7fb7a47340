// The level sets of a triangle, with an invocation for each row. START checks the pivots, and finds the first
// level. Each SWEEP finds one more: the rows that need only those of earlier levels.
//
// A row that is not placed yet waits for one other row at a time, so most sweeps read two words of it.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "memory.glsl"

const uint START = 0, SWEEP = 1;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = START;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint order, level, is_lower, has_pivots;
    Address offsets, indices, values;
    // For each row, the row that it waits for, or else its level and `PLACED`.
    Address states;
    // For each row, how many terms it has, and how many of them may still be unknown.
    Address lengths, unknown;
    // As `solve.comp` reads them.
    Address steps;
    // The rows that are placed, and the complement of the first flaw: twice a row, plus one if its pivot is zero and
    // not missing. And for this launch's level, the rows, their terms, and the terms of the longest.
    Address totals, counts;
};

const uint PLACED = 0x80000000u;

shared uint own_rows, own_terms, own_longest, first_step;

// The entry of a row's `nth` term, counted from the far end of the row towards the diagonal.
uint entry_of(uint row, uint nth) {
    return is_lower != 0 ? load_word(offsets, row) + nth : load_word(offsets, row + 1) - 1 - nth;
}

uint count_terms(uint row) {
    uint entries = load_word(offsets, row + 1) - load_word(offsets, row), terms = 0;
    for (uint step = 1u << findMSB(max(entries, 1)); step > 0; step /= 2) {
        if (terms + step > entries) continue;
        uint column = load_word(indices, entry_of(row, terms + step - 1));
        if (is_lower != 0 ? column < row : column > row) terms += step;
    }
    if (has_pivots != 0) {
        bool is_stored = terms < entries ? load_word(indices, entry_of(row, terms)) == row : false;
        bool is_flawed = is_stored ? load_real(values, entry_of(row, terms)) == 0 : true;
        if (is_flawed) atomicMax(Words(totals).at[1], ~(2 * row + uint(is_stored)));
    }
    return terms;
}

// A row that this very sweep places is not known yet, whichever of its states is seen.
bool is_known(uint row) { return (load_word(states, row) ^ PLACED) < level; }

// Looks for an unknown row among the first `count` terms, from the nearest, which is the likeliest to be known last.
bool finds_unknown(uint row, uint count) {
    for (; count > 0; count -= min(count, 4)) {
        uvec4 left = max(uvec4(count), uvec4(1, 2, 3, 4)) - uvec4(0, 1, 2, 3), columns;
        bvec4 are_known;
        UNROLLED(i, 4) columns[i] = load_word(indices, entry_of(row, left[i] - 1));
        UNROLLED(i, 4) are_known[i] = OPERATION == SWEEP ? is_known(columns[i]) : false;
        if (all(are_known)) continue;
        uint first = !are_known.x ? 0 : !are_known.y ? 1 : !are_known.z ? 2 : 3;
        store_word(states, row, columns[first]);
        store_word(unknown, row, left[first] - 1);
        return true;
    }
    return false;
}

bool is_ready(uint row) {
    if (OPERATION == START) {
        uint terms = count_terms(row);
        store_word(lengths, row, terms);
        return !finds_unknown(row, terms);
    }
    uint awaited = load_word(states, row);
    if (awaited >= PLACED) return false;
    return is_known(awaited) ? !finds_unknown(row, load_word(unknown, row)) : false;
}

void main() {
    if (gl_LocalInvocationIndex == 0) own_rows = own_terms = own_longest = 0;
    barrier();
    uint row = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex, terms, place;
    bool is_placed = row < order ? is_ready(row) : false;
    if (is_placed) {
        terms = load_word(lengths, row);
        place = atomicAdd(own_rows, 1);
        atomicAdd(own_terms, terms);
        atomicMax(own_longest, terms);
        store_word(states, row, PLACED | level);
    }
    barrier();
    if (own_rows == 0) return;
    if (gl_LocalInvocationIndex == 0) {
        first_step = atomicAdd(Words(totals).at[0], own_rows);
        atomicAdd(Words(counts).at[0], own_rows);
        atomicAdd(Words(counts).at[1], own_terms);
        atomicMax(Words(counts).at[2], own_longest);
    }
    barrier();
    if (!is_placed) return;
    uint start = is_lower != 0 ? load_word(offsets, row) : load_word(offsets, row + 1) - terms;
    uvec3 step = uvec3(row, start, start + terms);
    UNROLLED(word, 3) store_word(steps, 3 * (first_step + place) + word, step[word]);
}
