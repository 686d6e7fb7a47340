// Prepares `segmented.comp`. MARK writes the marks of `marks.glsl`, whose counts are then scanned.
// RANK lists the rows that have entries, JOIN lists the tasks of `finish.comp`, and NARROW copies
// the indices.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

#include "marks.glsl"

const uint MARK = 0, RANK = 1, JOIN = 2, NARROW = 3, NONE = ~0u;

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint operation;
    // The rows or the stretches, the entries, and those in a stretch.
    uint count, nnz, stretch;
    // `rows` is null if no row is empty.
    Address offsets, indices, marks, rows, target;
};

void mark_or_rank(uint row) {
    uint start = load_word(offsets, row), last = load_word(offsets, row + 1) - 1;
    if (last + 1 == start) return;
    if (operation == RANK) {
        store_word(rows, find_marks(marks, nnz, last).y, row);
        return;
    }
    atomicOr(Words(advance_by(marks, int(last / 32), 2)).at[0], 1u << last % 32);
    atomicAdd(Words(advance_by(marks, int(marked_words(nnz) + last / 32), 2)).at[0], 1);
}

// A stretch leaves two partial sums: of its first row if that ends in it, and of its unfinished row.
void join(uint number) {
    uint first = number * stretch, row = find_marks(marks, nnz, first).y;
    if (rows != Address(0)) row = load_word(rows, row);
    uint start = load_word(offsets, row), from = start < first ? start / stretch * 2 + 1 : 2 * number;
    bool ends_here = load_word(offsets, row + 1) <= first + stretch;
    Out16(advance_by(target, int(number), 4)).at[0] = uvec4(row, from, ends_here ? 2 * number + 1 : from, 0);
}

shared uint lowest, highest;

// `target` gets a base for each stretch, and then room for all its indices. If they lie close
// enough together, two share a word and count from the base.
void narrow(uint number) {
    uint index = gl_LocalInvocationIndex, entries = min(stretch, nnz - number * stretch);
    In4 columns = In4(advance_by(indices, int(number * stretch), 2));
    if (index == 0) {
        lowest = NONE;
        highest = 0;
    }
    barrier();
    uint low = NONE, high = 0;
    for (uint at = index; at < entries; at += gl_WorkGroupSize.x) {
        low = min(low, columns.at[at]);
        high = max(high, columns.at[at]);
    }
    atomicMin(lowest, low);
    atomicMax(highest, high);
    barrier();

    bool fits = highest - lowest <= 0xffffu;
    if (index == 0) store_word(target, number, fits ? lowest : NONE);
    Words words = Words(advance_by(advance_by(target, int(ROUND_UP(count, 32)), 2), int(number * stretch), 2));
    for (uint at = index; at < (fits ? CEIL_DIV(entries, 2) : entries); at += gl_WorkGroupSize.x) {
        words.at[at] = fits ? columns.at[2 * at] - lowest | columns.at[min(2 * at + 1, entries - 1)] - lowest << 16 : columns.at[at];
    }
}

void main() {
    uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (operation == NARROW) narrow(GROUP_INDEX);
    else if (index >= count) return;
    else if (operation == JOIN) join(index);
    else mark_or_rank(index);
}
