// Finds the columns that most entries lie in. SAMPLE counts the entries of each column in a sample,
// and TALLY counts the columns by that number. CHOOSE gives the most popular ones a slot each, and
// RENUMBER copies the indices with those slots in place of their columns. Which slot a column gets
// varies from run to run, but no result depends on it.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

const uint SAMPLE = 0, TALLY = 1, CHOOSE = 2, RENUMBER = 3;
// Columns with more entries than the last class are in it too.
const uint CLASSES = 128;
const uint IS_POPULAR = 1u << 31;

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint operation, count;
    // For SAMPLE, the distance between runs of entries. For CHOOSE, the lowest class to get slots.
    uint parameter, slots;
    // `numbers` has each column's sampled entries, and later its new index. `tallies` has each
    // class's columns and then each one's entries, or for CHOOSE the next slot of two kinds.
    Address indices, numbers, tallies, target;
};

// A run of entries fills a line of the cache.
const uint RUN = 32;

shared uint own[2 * CLASSES];

void tally(uint column) {
    uint entries = column < count ? load_word(numbers, column) : 0, rank = min(entries, CLASSES - 1);
    for (uint at = gl_LocalInvocationIndex; at < 2 * CLASSES; at += gl_WorkGroupSize.x) own[at] = 0;
    barrier();
    if (entries > 1) {
        atomicAdd(own[rank], 1);
        atomicAdd(own[CLASSES + rank], entries);
    }
    barrier();
    for (uint at = gl_LocalInvocationIndex; at < 2 * CLASSES; at += gl_WorkGroupSize.x) {
        if (own[at] > 0) atomicAdd(Words(tallies).at[at], own[at]);
    }
}

// The lowest class gets the slots that the higher ones leave.
void choose(uint column) {
    uint rank = min(load_word(numbers, column), CLASSES - 1), slot = slots;
    if (rank >= parameter) slot = atomicAdd(Words(tallies).at[uint(rank == parameter)], 1);
    if (slot < slots) store_word(target, slot, column);
    store_word(numbers, column, slot < slots ? IS_POPULAR + slot : column);
}

void main() {
    uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (operation == TALLY) {
        tally(index);
    } else if (index >= count) {
        return;
    } else if (operation == SAMPLE) {
        uint column = load_word(indices, index / RUN * parameter + index % RUN);
        atomicAdd(Words(advance_by(numbers, int(column), 2)).at[0], 1);
    } else if (operation == CHOOSE) {
        choose(index);
    } else {
        store_word(target, index, load_word(numbers, load_word(indices, index)));
    }
}
