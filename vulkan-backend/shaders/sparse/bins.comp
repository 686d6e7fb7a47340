// Sorts the rows of C into bins. One launch tallies the tasks of each bin; a second, for which the
// tallies are where the bins start, lists them. Their order varies, but no result depends on it.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

layout(constant_id = 1) const bool LISTS = false;
// Whether rows go by their entries, for the values, or by their products, for the pattern.
layout(constant_id = 2) const bool BY_ENTRIES = false;
// The most that a row may have in each of the four bins before the last.
layout(constant_id = 3) const uint LIMIT_0 = 0;
layout(constant_id = 4) const uint LIMIT_1 = 0;
layout(constant_id = 5) const uint LIMIT_2 = 0;
layout(constant_id = 6) const uint LIMIT_3 = 0;
// The entries in a chunk of a row.
layout(constant_id = 7) const uint CHUNK = 1;
// Light rows with at most this many entries in A go to the first three bins, to be merged.
layout(constant_id = 8) const uint WAYS_0 = 0;
layout(constant_id = 9) const uint WAYS_1 = 0;
layout(constant_id = 10) const uint WAYS_2 = 0;

const uint BINS = 8, LAST = BINS - 1;

// After the bins' tallies comes the length of A's longest row.
shared uint own_tallies[BINS + 1];

uint bin_for(uint size) {
    uvec4 above = uvec4(greaterThan(uvec4(size), uvec4(LIMIT_0, LIMIT_1, LIMIT_2, LIMIT_3)));
    return size == 0 ? NONE : 3 + above.x + above.y + above.z + above.w;
}

uint bin_by_products(uvec2 entries) {
    if (entries.y - entries.x > LIMIT_3) return LAST;
    uint products = 0, lowest = NONE, highest = 0;
    for (uint entry = entries.x; entry < entries.y && products <= LIMIT_3; entry++) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        products += span.y - span.x;
    }
    uint ways = entries.y - entries.x;
    // One invocation merges a whole row, and its neighbours wait for it.
    bool is_light = products > 0 && products <= LIMIT_3 / 2;
    if (is_light && ways <= WAYS_2) return uint(ways > WAYS_0) + uint(ways > WAYS_1);
    if (products <= LIMIT_2 || products > LIMIT_3) return bin_for(products);
    for (uint entry = entries.x; entry < entries.y; entry++) {
        uvec2 span = row_span(b_offsets, load_word(a_indices, entry));
        if (span.x == span.y) continue;
        lowest = min(lowest, load_word(b_indices, span.x));
        highest = max(highest, load_word(b_indices, span.y - 1));
    }
    // Columns that lie close together are quicker to find in a bitmap than to sort.
    return (highest - lowest) / 256 < products ? LAST : bin_for(products);
}

void main() {
    uint index = gl_LocalInvocationIndex, row = GROUP_INDEX * gl_WorkGroupSize.x + index;
    if (index <= BINS) own_tallies[index] = 0;
    barrier();

    uint bin = NONE, chunks = 1;
    if (row < count && BY_ENTRIES) {
        uvec2 span = row_span(c_offsets, row);
        bin = bin_for(span.y - span.x);
        chunks = CEIL_DIV(span.y - span.x, CHUNK);
    } else if (row < count && LISTS) {
        bin = load_word(bins, row);
    } else if (row < count) {
        uvec2 entries = row_span(a_offsets, row);
        bin = bin_by_products(entries);
        store_word(bins, row, bin);
        if (bin == LAST) atomicMax(own_tallies[BINS], entries.y - entries.x);
    }
    uint place = bin == NONE ? 0 : atomicAdd(own_tallies[bin], chunks);
    barrier();
    if (index < BINS && own_tallies[index] > 0) own_tallies[index] = atomicAdd(Words(tallies).at[index], own_tallies[index]);
    if (index == BINS && own_tallies[BINS] > 0) atomicMax(Words(tallies).at[BINS], own_tallies[BINS]);
    barrier();

    if (!LISTS || bin == NONE) return;
    for (uint chunk = 0; chunk < chunks; chunk++) {
        Out8(advance_by(tasks, int(own_tallies[bin] + place + chunk), 3)).at[0] = uvec2(row, chunk);
    }
}
