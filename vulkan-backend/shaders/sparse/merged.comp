// The rows of C that come from a few rows of B. Those rows are sorted, so one invocation merges
// them in its registers. It counts the columns, or else lists them, sums their values, or does
// both.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "spgemm.glsl"

layout(constant_id = 1) const bool LISTS = false;
layout(constant_id = 2) const bool SUMS = false;
// The most rows of B.
layout(constant_id = 3) const uint WAYS = 4;
// The results of neighbouring invocations lie far apart, and scattered stores are slow. So each
// invocation stages a run of this many results, and `RUN` invocations then store that run together.
layout(constant_id = 4) const uint RUN = 8;

const bool COUNTS = !LISTS && !SUMS;
// An odd pitch puts the runs in different banks of shared memory.
const uint SIZE = gl_WorkGroupSize.x, PITCH = RUN + 1;

shared uint staged_columns[LISTS ? SIZE * PITCH : 1];
shared real staged_sums[SUMS ? SIZE * PITCH : 1];
// Where in C each run starts and ends.
shared uvec2 runs[COUNTS ? 1 : SIZE];
shared uint most_runs;

// What is left of each row of B, its first column, and its entry of A.
uvec2 spans[WAYS];
uint heads[WAYS];
real factors[WAYS];

uint head_of(uvec2 span) { return span.x < span.y ? load_word(b_indices, span.x) : NONE; }

void start(uvec2 entries) {
    UNROLLED(way, WAYS) {
        bool is_used = entries.x + way < entries.y;
        heads[way] = is_used ? load_word(a_indices, entries.x + way) : NONE;
        factors[way] = SUMS && is_used ? load_real(a_values, entries.x + way) : 0;
    }
    UNROLLED(way, WAYS) spans[way] = heads[way] == NONE ? uvec2(0) : row_span(b_offsets, heads[way]);
    UNROLLED(way, WAYS) heads[way] = head_of(spans[way]);
}

uint next_column() {
    uint column = NONE;
    UNROLLED(way, WAYS) column = min(column, heads[way]);
    return column;
}

// Moves past the next `column`, and returns its value. All the loads start before any is used.
real take(uint column) {
    bool meets[WAYS];
    real terms[WAYS], sum = 0;
    UNROLLED(way, WAYS) {
        meets[way] = heads[way] == column;
        terms[way] = SUMS && meets[way] ? load_real(b_values, spans[way].x) : 0;
        if (!meets[way]) continue;
        spans[way].x++;
        heads[way] = head_of(spans[way]);
    }
    UNROLLED(way, WAYS) sum = meets[way] ? add_product(sum, factors[way], terms[way]) : sum;
    return sum;
}

void store_runs() {
    UNROLLED(turn, RUN) {
        uint owner = (turn * SIZE + gl_LocalInvocationIndex) / RUN, at = gl_LocalInvocationIndex % RUN;
        uint place = runs[owner].x + at;
        if (place >= runs[owner].y) continue;
        if (LISTS) store_word(c_indices, place, staged_columns[owner * PITCH + at]);
        if (SUMS) store_result(place, staged_sums[owner * PITCH + at], beta);
    }
}

void main() {
    uint index = gl_LocalInvocationIndex, task = GROUP_INDEX * SIZE + index;
    uint row = task < count ? find_task(task).x : NONE;
    uvec2 results = COUNTS || row == NONE ? uvec2(0) : row_span(c_offsets, row);
    start(row == NONE ? uvec2(0) : row_span(a_offsets, row));
    if (COUNTS) {
        for (uint column = next_column(); column != NONE; column = next_column()) {
            take(column);
            results.y++;
        }
        if (row != NONE) store_word(c_offsets, row, results.y);
        return;
    }

    if (index == 0) most_runs = 0;
    barrier();
    atomicMax(most_runs, CEIL_DIV(results.y - results.x, RUN));
    barrier();
    for (uint run = 0; run < most_runs; run++) {
        uint end = min(results.x + RUN, results.y);
        runs[index] = uvec2(results.x, end);
        for (uint slot = index * PITCH; results.x < end; slot++, results.x++) {
            uint column = next_column();
            real sum = take(column);
            if (LISTS) staged_columns[slot] = column;
            if (SUMS) staged_sums[slot] = sum;
        }
        barrier();
        store_runs();
        barrier();
    }
}
