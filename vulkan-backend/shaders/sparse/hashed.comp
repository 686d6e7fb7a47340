// Counts or lists the columns of light rows of C. A team of lanes gathers each row's columns in a
// hash table in shared memory.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

layout(constant_id = 1) const bool LISTS = false;
// The most products in a row. It and the numbers of lanes are powers of two.
layout(constant_id = 2) const uint CAPACITY = 16;
layout(constant_id = 3) const uint LANES = 4;
// The lanes that share a row of B.
layout(constant_id = 4) const uint SPREAD = 1;

const uint TEAMS = gl_WorkGroupSize.x / LANES, SLOTS = 2 * CAPACITY;

shared uint tables[TEAMS * SLOTS];
shared uint columns[LISTS ? TEAMS * CAPACITY : 1];
shared uint counts[TEAMS];
shared uint largest_count;

void insert(uint team, uint column) {
    // Fibonacci hashing. The table is at most half full, so the search ends.
    uint slot = column * 0x9e3779b9u >> 32 - findMSB(SLOTS);
    // `found` is used inside the loop only: Mesa 22's lavapipe loses it for lanes that leave early.
    for (bool is_placed = false; !is_placed; slot = (slot + 1) % SLOTS) {
        uint found = atomicCompSwap(tables[team * SLOTS + slot], NONE, column);
        if (found == NONE) {
            uint place = atomicAdd(counts[team], 1);
            if (LISTS) columns[team * CAPACITY + place] = column;
        }
        is_placed = found == NONE || found == column;
    }
}

// A bitonic network that always puts the smaller first, so that a missing tail acts as padding.
void sort(uint team, uint lane, uint size) {
    for (uint run = 1; run < largest_count; run *= 2) {
        for (uint distance = run; distance > 0; distance /= 2) {
            for (uint pair = lane;; pair += LANES) {
                uint low = 2 * pair - (pair & distance - 1);
                if (low >= size) break;
                uint high = low ^ (distance == run ? 2 * run - 1 : distance);
                if (high >= size) continue;
                uint first = columns[team * CAPACITY + low], second = columns[team * CAPACITY + high];
                if (first < second) continue;
                columns[team * CAPACITY + low] = second;
                columns[team * CAPACITY + high] = first;
            }
            barrier();
        }
    }
}

void main() {
    uint team = gl_LocalInvocationIndex / LANES, lane = gl_LocalInvocationIndex % LANES;
    uint task = GROUP_INDEX * TEAMS + team, row = task < count ? find_task(task).x : NONE;
    uvec2 entries = row == NONE ? uvec2(0) : row_span(a_offsets, row);
    UNROLLED(i, SLOTS / LANES) tables[i * gl_WorkGroupSize.x + gl_LocalInvocationIndex] = NONE;
    if (lane == 0) counts[team] = 0;
    if (gl_LocalInvocationIndex == 0) largest_count = 0;
    barrier();

    for (uint entry = entries.x + lane / SPREAD; entry < entries.y; entry += LANES / SPREAD) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        for (uint at = span.x + lane % SPREAD; at < span.y; at += SPREAD) insert(team, load_word(b_indices, at));
    }
    barrier();
    uint size = counts[team];
    if (!LISTS) {
        if (lane == 0 && row != NONE) store_word(c_offsets, row, size);
        return;
    }

    uint start = row == NONE ? 0 : load_word(c_offsets, row);
    if (lane == 0) atomicMax(largest_count, size);
    barrier();
    sort(team, lane, size);
    for (uint i = lane; i < size; i += LANES) store_word(c_indices, start + i, columns[team * CAPACITY + i]);
}
