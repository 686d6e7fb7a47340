// Counts or lists the columns of heavy rows of C. A workgroup marks a row's in a bitmap, one window
// of columns after another, and reads them off in order.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

#include "prefix.glsl"

layout(constant_id = 1) const bool LISTS = false;
layout(constant_id = 2) const uint WORDS = 128;

const uint SIZE = gl_WorkGroupSize.x;

shared uint bitmap[WORDS];
// For each staged row of B: its first entry in the window, less the products before it.
shared uint starts[SIZE];
// The lowest column beyond the window, and the highest in it.
shared uint next_column, last_column;

// The entries of a row of B that lie in the window.
uvec2 clip(uvec2 span, uint window) {
    uvec2 inside = uvec2(first_from(span, window), first_from(span, window + 32 * WORDS));
    if (inside.y < span.y) atomicMin(next_column, load_word(b_indices, inside.y));
    if (inside.x < inside.y) atomicMax(last_column, load_word(b_indices, inside.y - 1));
    return inside;
}

// The entry of B for a product of the staged rows.
uint find_entry(uint product) {
    uint staged = 0;
    UNROLLED(level, findMSB(SIZE)) {
        uint step = SIZE / 2 >> level;
        if (prefixes[staged + step - 1] <= product) staged += step;
    }
    return starts[staged] + product;
}

// Deals out the products evenly, however uneven the rows of B are.
void mark(uvec2 entries, uint window) {
    const uint IN_FLIGHT = 4;
    uint index = gl_LocalInvocationIndex;
    for (uint first = entries.x; first < entries.y; first += SIZE) {
        uvec2 span = uvec2(0);
        if (first + index < entries.y) span = clip(row_span(b_offsets, load_word(a_indices, first + index)), window);
        uvec2 products = prefix_sum(span.y - span.x);
        starts[index] = span.x - products.x;
        barrier();
        for (uint product = index; product < products.y; product += IN_FLIGHT * SIZE) {
            uint bits[IN_FLIGHT];
            UNROLLED(u, IN_FLIGHT) bits[u] = load_word(b_indices, find_entry(min(product + u * SIZE, products.y - 1))) - window;
            UNROLLED(u, IN_FLIGHT) {
                uint word = bits[u] / 32, bit = 1u << bits[u] % 32;
                if (product + u * SIZE < products.y) atomicOr(bitmap[word], bit);
            }
        }
    }
}

// Counts the marks, lists them from `place` on if that is wanted, and clears them.
uint harvest(uint window, uint place) {
    // An odd share keeps neighbours off each other's banks.
    uint words = (last_column - window) / 32 + 1, share = CEIL_DIV(words, SIZE) | 1;
    uint first = gl_LocalInvocationIndex * share, end = min(first + share, words), own = 0;
    for (uint word = first; word < end; word++) own += bitCount(bitmap[word]);
    uvec2 found = prefix_sum(own);
    place += found.x;
    for (uint word = first; word < end; word++) {
        for (uint bits = bitmap[word]; LISTS && bits != 0; bits &= bits - 1) {
            store_word(c_indices, place++, window + 32 * word + findLSB(bits));
        }
        bitmap[word] = 0;
    }
    return found.y;
}

void main() {
    uint index = gl_LocalInvocationIndex, row = find_task(GROUP_INDEX).x;
    uvec2 entries = row_span(a_offsets, row);
    UNROLLED(i, WORDS / SIZE) bitmap[i * SIZE + index] = 0;
    if (index == 0) next_column = NONE;
    barrier();
    for (uint entry = entries.x + index; entry < entries.y; entry += SIZE) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        if (span.x < span.y) atomicMin(next_column, load_word(b_indices, span.x));
    }
    barrier();

    uint place = LISTS ? load_word(c_offsets, row) : 0;
    for (uint window = next_column; window != NONE; window = next_column) {
        barrier();
        if (index == 0) {
            next_column = NONE;
            last_column = window;
        }
        barrier();
        mark(entries, window);
        barrier();
        place += harvest(window, place);
    }
    if (!LISTS && index == 0) store_word(c_offsets, row, place);
}
