// The values of C, whose pattern is known. A team of lanes holds a chunk of a row in shared memory
// and adds one row of B to it at a time. No two lanes then add to the same entry at once, so the
// order of every sum is fixed.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "spgemm.glsl"

// The most entries in a chunk: a power of two.
layout(constant_id = 1) const uint CAPACITY = 16;
layout(constant_id = 2) const uint LANES = 4;
// Whether a row can have several chunks.
layout(constant_id = 3) const bool CHUNKED = false;
// Rows of B whose first entries are fetched together. It divides `LANES`.
layout(constant_id = 4) const uint IN_FLIGHT = 4;
// Whether all the teams take the same chunk, each with its own part of the row of A.
layout(constant_id = 5) const bool DEEP = false;

// After this many entries of A, the sums move to C and start from zero, which keeps their rounding
// errors small. It is a multiple of `LANES`.
const uint BLOCK = 512;

// An odd pitch puts the teams' searches in different banks of shared memory.
const uint TEAMS = gl_WorkGroupSize.x / LANES, PITCH = CAPACITY + 1;

shared uint columns[DEEP ? PITCH : TEAMS * PITCH];
shared real sums[TEAMS * PITCH];
// Each lane stages an entry of A, with the part of its row of B that falls in the chunk.
shared real factors[gl_WorkGroupSize.x];
shared uvec2 spans[gl_WorkGroupSize.x];
shared uint longest_row;

struct Chunk {
    // Where it is in shared memory.
    uint slot;
    uint first_column;
    bool is_full;
};

uint find_slot(Chunk chunk, uint column) {
    if (CHUNKED && chunk.is_full) return chunk.slot + column - chunk.first_column;
    uint slot = DEEP ? 0 : chunk.slot;
    UNROLLED(level, findMSB(CAPACITY)) {
        uint step = CAPACITY / 2 >> level;
        if (columns[slot + step] <= column) slot += step;
    }
    return DEEP ? chunk.slot + slot : slot;
}

// Adds the rows of B that are staged from `first` on.
void add_rows(Chunk chunk, uint first, uint lane) {
    uint slots[IN_FLIGHT];
    real terms[IN_FLIGHT];
    UNROLLED(u, IN_FLIGHT) {
        uvec2 span = spans[first + u];
        slots[u] = span.x + lane < span.y ? load_word(b_indices, span.x + lane) : NONE;
        terms[u] = span.x + lane < span.y ? load_real(b_values, span.x + lane) : 0;
    }
    UNROLLED(u, IN_FLIGHT) if (slots[u] != NONE) slots[u] = find_slot(chunk, slots[u]);
    UNROLLED(u, IN_FLIGHT) {
        uvec2 span = spans[first + u];
        real factor = factors[first + u];
        if (slots[u] != NONE) sums[slots[u]] = add_product(sums[slots[u]], factor, terms[u]);
        for (uint at = span.x + lane + LANES; at < span.y; at += LANES) {
            real term = load_real(b_values, at);
            uint slot = find_slot(chunk, load_word(b_indices, at));
            sums[slot] = add_product(sums[slot], factor, term);
        }
        barrier();
    }
}

// Adds a chunk's sums to C, where they start at `first`, and clears them.
void flush(Chunk chunk, uint first, uint size, uint lane, bool is_first_block) {
    for (uint at = lane; at < size; at += LANES) {
        store_result(first + at, sums[chunk.slot + at], is_first_block ? beta : 1);
        sums[chunk.slot + at] = 0;
    }
}

// Adds up the teams' sums in order, and stores them in C from `first` on.
void join_teams(uint first, uint size) {
    for (uint at = gl_LocalInvocationIndex; at < size; at += gl_WorkGroupSize.x) {
        real sum = 0;
        for (uint team = 0; team < TEAMS; team++) sum += sums[team * PITCH + at];
        store_result(first + at, sum, beta);
    }
}

void main() {
    uint index = gl_LocalInvocationIndex, team = index / LANES, lane = index % LANES;
    uvec2 entries = uvec2(0), results = uvec2(0);
    uint number = DEEP ? GROUP_INDEX : GROUP_INDEX * TEAMS + team;
    if (number < count) {
        uvec2 task = find_task(number);
        entries = row_span(a_offsets, task.x);
        results = row_span(c_offsets, task.x);
        results.x += task.y * CAPACITY;
    }
    if (DEEP) entries = min(entries.x + (team + uvec2(0, 1)) * CEIL_DIV(entries.y - entries.x, TEAMS), entries.y);
    uint size = min(results.y - results.x, CAPACITY), slot = team * PITCH, listed = DEEP ? 0 : slot;
    UNROLLED(i, CAPACITY / LANES) {
        uint at = i * LANES + lane;
        if (!DEEP || team == 0) columns[listed + at] = at < size ? load_word(c_indices, results.x + at) : NONE;
        sums[slot + at] = 0;
    }
    if (index == 0) longest_row = 0;
    barrier();
    // The loop has barriers, so every team must take as many iterations as the longest row needs.
    if (lane == 0) atomicMax(longest_row, entries.y - entries.x);
    barrier();

    uint last_column = columns[listed + max(size, 1) - 1];
    Chunk chunk = Chunk(slot, columns[listed], last_column - columns[listed] == size - 1);
    for (uint done = 0; done < longest_row; done += LANES) {
        bool starts_block = !DEEP && done > 0 && done % BLOCK == 0 && entries.x + done < entries.y;
        if (starts_block) flush(chunk, results.x, size, lane, done == BLOCK);
        uint entry = entries.x + done + lane;
        uvec2 span = uvec2(0);
        if (entry < entries.y) {
            factors[index] = load_real(a_values, entry);
            span = row_span(b_offsets, load_word(a_indices, entry));
            if (CHUNKED) span = uvec2(first_from(span, chunk.first_column), first_from(span, last_column + 1));
        }
        spans[index] = span;
        barrier();
        for (uint staged = 0; staged < min(LANES, longest_row - done); staged += IN_FLIGHT) {
            add_rows(chunk, team * LANES + staged, lane);
        }
    }
    if (DEEP) join_teams(results.x, size);
    else flush(chunk, results.x, size, lane, entries.y - entries.x <= BLOCK);
}
