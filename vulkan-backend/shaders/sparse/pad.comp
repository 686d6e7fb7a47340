// Moves values from CSR into the slices of `slice.glsl`, or back. An invocation walks a row of
// blocks, so nothing need be stored about where an entry goes.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "absent.glsl"

// FILL is UPDATE that also writes the slices' indices.
const uint FILL = 0, UPDATE = 1, RECOVER = 2, NONE = ~0u;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SIDE = 1;
// If not zero, the layout is this many diagonals, whose offsets are at `slot_indices`.
layout(constant_id = 2) const uint DIAGONALS = 0;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint operation, count;
    int stride;
    Address offsets, indices, values, slices, places, slot_indices, slot_values;
};

#include "blocks.glsl"
#include "slice.glsl"

void move_block(uint block, Address slot) {
    uint firsts[SIDE];
    UNROLLED(i, SIDE) firsts[i] = spans[i].x;
    take_block(block);
    // All the loads start before any store.
    real moved[SIDE * SIDE];
    UNROLLED(e, 2 * SIDE * SIDE) {
        uint at = e % (SIDE * SIDE), i = at / SIDE, j = at % SIDE;
        bool is_stored = (masks[i] >> j & 1) != 0;
        Address entry = stride_by(values, int(firsts[i] + bitCount(masks[i] & (1u << j) - 1)), stride, REAL);
        if (e == at) moved[at] = is_stored ? load(operation == RECOVER ? advance(slot, int(at * HEIGHT), REAL) : entry, REAL) : 0;
        else if (operation != RECOVER) store_real(slot, at * HEIGHT, is_stored ? present(moved[at]) : absent());
        else if (is_stored) store(entry, REAL, moved[at]);
    }
}

void main() {
    uint task = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex, lane = task % HEIGHT;
    if (task >= count) return;
    Slice slice = find_slice(slices, task / HEIGHT);
    uint row = DIAGONALS > 0 ? task : find_row(load_place(places, task), task), word = 0;
    start_walk(row * SIDE, row == NONE ? 0 : SIDE);
    for (uint at = 0; at < slice.width; at++) {
        uint block = DIAGONALS > 0 ? row + load_word(slot_indices, at) : next_block();
        move_block(block, advance(slot_values, int((slice.first_slot + at) * SIDE * SIDE * HEIGHT + lane), REAL));
        if (DIAGONALS > 0 || operation != FILL) continue;

        // Padding gets a column that exists.
        bool narrow = slice.base != NONE, is_second = narrow && at % 2 == 1;
        uint index = block == NONE ? 0 : block - (narrow ? slice.base : 0);
        word = is_second ? word | index << 16 : index;
        if (narrow && !is_second && at + 1 < slice.width) continue;
        store_word(slot_indices, (slice.first_index + (narrow ? at / 2 : at)) * HEIGHT + lane, word);
    }
}
