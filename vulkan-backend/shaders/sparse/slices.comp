// Works out the slices of `slice.glsl`. MEASURE orders a window of rows and finds the size of each
// of its slices. Once the sizes are scanned, LINK tells each slice where it starts.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

const uint MEASURE = 0, LINK = 1, NONE = ~0u, DIAGONALS = 0;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SIDE = 1;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint operation;
    // The rows of blocks, and the most entries in one that a slice takes.
    uint count, longest;
    // `sizes` has each slice's slots, then each one's words of indices, then whether each is sorted.
    Address offsets, indices, slices, places, sizes;
};

#include "blocks.glsl"
#include "slice.glsl"
#include "window.glsl"

const uint SIZE = gl_WorkGroupSize.x, SLICES = WINDOW / HEIGHT;

shared uint widths[SLICES], lowest[SLICES], highest[SLICES];
shared uint blocks, slots, has_long_row;

uint entries_in(uint row) {
    return row < count ? load_word(offsets, (row + 1) * SIDE) - load_word(offsets, row * SIDE) : 0;
}

// Sorts the window if it has a long row, or if its slices would otherwise be 15% padding.
bool order_rows(uint first) {
    uint index = gl_LocalInvocationIndex;
    for (uint at = index; at < WINDOW; at += SIZE) {
        uint width = entries_in(first + at);
        if (width > longest) {
            atomicOr(has_long_row, 1);
            width = 0;
        } else if (SIDE > 1 && width > 0) {
            start_walk((first + at) * SIDE, SIDE);
            for (width = 0; next_block() != NONE; width++) take_block(next_block());
        }
        keys[at] = key_of(width, at);
        atomicMax(widths[at / HEIGHT], width);
        atomicAdd(blocks, width);
    }
    barrier();
    if (index < SLICES) atomicAdd(slots, HEIGHT * widths[index]);
    barrier();
    bool sorts = has_long_row != 0 || 20 * slots > 23 * blocks;
    if (sorts) sort_keys();
    return sorts;
}

// Notes the columns that the row at a place reaches. Returns where that row came from.
uint settle(uint first, uint at) {
    uint row = first + place_of(keys[at]);
    if (entries_of(keys[at]) == 0) return entries_in(row) > 0 ? NO_PLACE : row - first;
    start_walk(row * SIDE, SIDE);
    atomicMin(lowest[at / HEIGHT], next_block());
    UNROLLED(i, SIDE) {
        if (heads[i] != NONE) atomicMax(highest[at / HEIGHT], load_word(indices, spans[i].y - 1) / SIDE);
    }
    return row - first;
}

void measure(uint first, uint total) {
    uint index = gl_LocalInvocationIndex, slice = first / HEIGHT + index;
    if (index < SLICES) {
        widths[index] = highest[index] = 0;
        lowest[index] = NONE;
    }
    if (index == 0) blocks = slots = has_long_row = 0;
    barrier();
    bool is_sorted = order_rows(first);
    for (uint at = 2 * index; at < WINDOW && first + at < count; at += 2 * SIZE) {
        store_word(places, (first + at) / 2, settle(first, at) | settle(first, at + 1) << 16);
    }
    barrier();
    if (index >= SLICES || slice >= total) return;
    uint width = is_sorted ? entries_of(keys[index * HEIGHT]) : widths[index];
    bool narrow = width > 0 && highest[index] - lowest[index] <= 0xffffu;
    Out16(advance_by(slices, int(slice), 4)).at[0] = uvec4(0, width, 0, narrow ? lowest[index] : NONE);
    store_word(sizes, slice, width);
    store_word(sizes, total + slice, narrow ? CEIL_DIV(width, 2) : width);
    store_word(sizes, 2 * total + slice, uint(is_sorted));
}

void main() {
    uint total = CEIL_DIV(count, HEIGHT), slice = GROUP_INDEX * SIZE + gl_LocalInvocationIndex;
    if (operation == MEASURE) {
        measure(GROUP_INDEX * WINDOW, total);
    } else if (slice < total) {
        store_word(slices, 4 * slice, load_word(sizes, slice));
        store_word(slices, 4 * slice + 2, load_word(sizes, total + slice) - load_word(sizes, total));
    }
}
