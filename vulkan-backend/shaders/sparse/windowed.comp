// Counts or lists the columns of heavy rows of C. A workgroup marks a row's columns in a bitmap,
// one window of columns after another, and reads them off in order.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

#include "prefix.glsl"

layout(constant_id = 1) const bool LISTS = false;
layout(constant_id = 2) const uint WORDS = 128;
// Whether a task is a piece of a row, as `cuts.comp` has found it.
layout(constant_id = 3) const bool CUT = false;

const uint SIZE = gl_WorkGroupSize.x;

shared uint bitmap[WORDS];
// For each staged row of B: its first entry in the window, less the products before it.
shared uint starts[SIZE];
// The lowest column beyond the window, and the highest in it.
shared uint next_column, last_column;

// The task's first column, and the end of its columns.
uvec2 bounds = uvec2(0, NONE);

// The entries of a row of B that lie in the window.
uvec2 clip(uvec2 span, uint window) {
    uvec2 inside = uvec2(first_from(span, window), first_from(span, min(window + 32 * WORDS, bounds.y)));
    if (inside.y < span.y) atomicMin(next_column, load_word(b_indices, inside.y));
    if (inside.x < inside.y) atomicMax(last_column, load_word(b_indices, inside.y - 1));
    return inside;
}

// The entry of B for a product of the staged rows.
uint find_entry(uint product) { return starts[owner_of(product)] + product; }

// The position in the bitmap of the mark of this `rank`, once each `share` of words is counted.
uint find_mark(uint rank, uint share) {
    uint owner = owner_of(rank), word = owner * share, bits = bitmap[word], bit = 0;
    if (owner > 0) rank -= prefixes[owner - 1];
    UNROLLED(i, WORDS / SIZE) {
        if (rank < bitCount(bits)) continue;
        rank -= bitCount(bits);
        bits = bitmap[++word];
    }
    UNROLLED(level, 5) {
        uint step = 16 >> level, below = bitCount(bits >> bit & (1u << step) - 1);
        if (rank < below) continue;
        rank -= below;
        bit += step;
    }
    return 32 * word + bit;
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
    // An odd share puts neighbouring invocations in different banks of shared memory.
    uint words = (last_column - window) / 32 + 1, share = CEIL_DIV(words, SIZE) | 1;
    uint first = gl_LocalInvocationIndex * share, end = min(first + share, words), own = 0;
    for (uint word = first; word < end; word++) own += bitCount(bitmap[word]);
    uint found = prefix_sum(own).y;
    if (LISTS) {
        // Neighbours list neighbouring marks, because scattered stores are slow.
        for (uint rank = gl_LocalInvocationIndex; rank < found; rank += SIZE) {
            store_word(c_indices, place + rank, window + find_mark(rank, share));
        }
        barrier();
    }
    for (uint word = first; word < end; word++) bitmap[word] = 0;
    return found;
}

// The entries in the `earlier` pieces of this task's row, which come just before it.
uint entries_before(uint earlier) {
    uint own = 0;
    for (uint piece = gl_LocalInvocationIndex; piece < earlier; piece += SIZE) {
        own += load_word(pieces, 2 * (GROUP_INDEX - earlier + piece) + 1);
    }
    return prefix_sum(own).y;
}

void main() {
    uvec2 task = find_task(GROUP_INDEX);
    uint index = gl_LocalInvocationIndex, row = task.x;
    uvec2 entries = row_span(a_offsets, row);
    if (CUT) {
        bool is_last = GROUP_INDEX + 1 == count || find_task(GROUP_INDEX + 1).x != row;
        bounds = uvec2(load_word(pieces, 2 * GROUP_INDEX), is_last ? NONE : load_word(pieces, 2 * GROUP_INDEX + 2));
    }
    UNROLLED(i, WORDS / SIZE) bitmap[i * SIZE + index] = 0;
    if (index == 0) next_column = NONE;
    barrier();
    for (uint entry = entries.x + index; entry < entries.y; entry += SIZE) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        if (CUT) span.x = first_from(span, bounds.x);
        if (span.x < span.y) atomicMin(next_column, load_word(b_indices, span.x));
    }
    barrier();

    uint place = LISTS ? load_word(c_offsets, row) : 0;
    if (CUT && LISTS) place += entries_before(task.y);
    for (uint window = next_column; window < bounds.y; window = next_column) {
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
    if (LISTS || index != 0) return;
    atomicAdd(Words(advance_by(c_offsets, int(row), 2)).at[0], place);
    if (CUT) store_word(pieces, 2 * GROUP_INDEX + 1, place);
}
