// Measures a pattern in one launch. The first workgroups sample its blocks, one for each side, and
// the others go through all its rows. Every tally is an integer, so no result depends on the order
// in which they run.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "memory.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows, columns;
    // The rows that an invocation takes.
    uint share;
    Address offsets, indices, tallies;
};

const uint SIZE = gl_WorkGroupSize.x, MOST_SIDE = 8;

// The words at `tallies`, as `profile.rs` reads them. The sum of squares has a low and a high word.
// Bit `side` of `BREAKS` is set if the rows do not repeat in groups of that many.
const uint EMPTY = 0, LONGEST = 1, SQUARES = 2, BREAKS = 4, DIAGONALS = 5;
// Then come the sampled blocks and entries for each side, and a hash table of the diagonals.
const uint SAMPLES = 6, TABLE = 32, SLOTS = 1024, MOST_DIAGONALS = 512;
// What a sampled entry counts for, so that fractions of it are integers.
const uint ONE = 1 << 16;
// Rows that are longer never run as a group, so only their lengths are compared.
const uint LONGEST_COMPARED = 4096;

layout(buffer_reference, buffer_reference_align = 4) coherent buffer Tallies { uint at[]; };

shared uint own[SAMPLES], table[SLOTS];

// The first place in `span` where the sorted `words` reach `wanted`, or the span's end.
uint first_from(Address words, uvec2 span, uint wanted) {
    while (span.x < span.y) {
        uint middle = (span.x + span.y) / 2;
        if (load_word(words, middle) < wanted) span.x = middle + 1;
        else span.y = middle;
    }
    return span.x;
}

// Each invocation samples an entry. One that shares its block with n − 1 others is 1/n of a block.
void sample_blocks(uint side) {
    uint nnz = load_word(offsets, rows), stride = max(CEIL_DIV(nnz, SIZE), 1), entry = gl_LocalInvocationIndex * stride;
    if (rows % side != 0 || columns % side != 0 || entry >= nnz) return;
    // The jitter keeps the samples from falling in step with a periodic pattern.
    entry = min(entry + ((entry + 1) * 0x9e3779b9u >> 8) % stride, nnz - 1);
    uint top = (first_from(offsets, uvec2(0, rows), entry + 1) - 1) / side * side;
    uint left = load_word(indices, entry) / side * side, found = 0;
    for (uint row = top; row < top + side; row++) {
        uint end = load_word(offsets, row + 1), start = first_from(indices, uvec2(load_word(offsets, row), end), left);
        found += first_from(indices, uvec2(start, min(start + side, end)), left + side) - start;
    }
    atomicAdd(Tallies(tallies).at[SAMPLES + 2 * side], ONE / found);
    atomicAdd(Tallies(tallies).at[SAMPLES + 2 * side + 1], ONE);
}

uint first_slot(uint key) { return key * 0x9e3779b9u >> 32 - findMSB(SLOTS); }

// Notes a row's diagonals in the workgroup's table. A key is never zero, which marks a free slot.
void note_diagonals(uint row, uvec2 span) {
    if (span.y - span.x > MOST_DIAGONALS) atomicMax(own[DIAGONALS], MOST_DIAGONALS + 1);
    uint key = 0, slot = 0;
    while ((key != 0 || span.x < span.y) && own[DIAGONALS] <= MOST_DIAGONALS) {
        if (key == 0) {
            key = load_word(indices, span.x++) + (rows - row);
            slot = first_slot(key);
        }
        uint found = table[slot] == key ? key : atomicCompSwap(table[slot], 0, key);
        if (found == 0) atomicAdd(own[DIAGONALS], 1);
        if (found == 0 || found == key) key = 0;
        slot = (slot + 1) % SLOTS;
    }
}

// Adds a diagonal to the table of the whole matrix, unless that has too many.
void publish_diagonal(uint key) {
    Tallies all = Tallies(tallies);
    for (uint probe = 0; key != 0 && probe < SLOTS; probe++) {
        uint slot = TABLE + (first_slot(key) + probe) % SLOTS;
        uint found = all.at[slot];
        if (found == 0) found = atomicCompSwap(all.at[slot], 0, key);
        if (found == 0) atomicAdd(all.at[DIAGONALS], 1);
        if (found == 0 || found == key || all.at[DIAGONALS] > MOST_DIAGONALS) key = 0;
    }
}

// Notes the sides that `row` rules out by differing from the row above.
void note_breaks(uint row, uvec2 span) {
    uint sides = 0, entries = span.y - span.x;
    UNROLLED(i, MOST_SIDE) sides |= row % (i + 1) != 0 && rows % (i + 1) == 0 ? 2u << i : 0;
    if ((sides & ~own[BREAKS]) == 0) return;
    bool repeats = span.x - load_word(offsets, row - 1) == entries;
    for (uint entry = span.x; repeats && entries <= LONGEST_COMPARED && entry < span.y; entry++) {
        repeats = load_word(indices, entry) == load_word(indices, entry - entries);
    }
    if (!repeats) atomicOr(own[BREAKS], sides);
}

// Adds 64 bits to two words.
#define ADD_WIDE(words, at, low, high) \
    atomicAdd(words[at + 1], high + uint(atomicAdd(words[at], low) > ~low))

void measure_rows(uint first) {
    uint index = gl_LocalInvocationIndex, empty = 0, longest = 0;
    uvec2 squares = uvec2(0);
    Tallies all = Tallies(tallies);
    UNROLLED(i, SLOTS / SIZE) table[i * SIZE + index] = 0;
    if (index < SAMPLES) own[index] = 0;
    // What other workgroups have ruled out need not be looked for.
    if (index == BREAKS) own[BREAKS] = all.at[BREAKS];
    if (index == DIAGONALS && all.at[DIAGONALS] > MOST_DIAGONALS) own[DIAGONALS] = MOST_DIAGONALS + 1;
    barrier();

    for (uint row = first + index; row < min(first + share * SIZE, rows); row += SIZE) {
        uvec2 span = uvec2(load_word(offsets, row), load_word(offsets, row + 1));
        uint entries = span.y - span.x, high, low, carry;
        umulExtended(entries, entries, high, low);
        squares.x = uaddCarry(squares.x, low, carry);
        squares.y += high + carry;
        empty += uint(entries == 0);
        longest = max(longest, entries);
        note_diagonals(row, span);
        note_breaks(row, span);
    }
    atomicAdd(own[EMPTY], empty);
    atomicMax(own[LONGEST], longest);
    ADD_WIDE(own, SQUARES, squares.x, squares.y);
    barrier();

    if (own[DIAGONALS] <= MOST_DIAGONALS) {
        for (uint slot = index; slot < SLOTS; slot += SIZE) publish_diagonal(table[slot]);
    }
    if (index != 0) return;
    if (own[DIAGONALS] > MOST_DIAGONALS) atomicMax(all.at[DIAGONALS], MOST_DIAGONALS + 1);
    atomicAdd(all.at[EMPTY], own[EMPTY]);
    atomicMax(all.at[LONGEST], own[LONGEST]);
    atomicOr(all.at[BREAKS], own[BREAKS]);
    ADD_WIDE(all.at, SQUARES, own[SQUARES], own[SQUARES + 1]);
}

void main() {
    if (GROUP_INDEX < MOST_SIDE - 1) sample_blocks(GROUP_INDEX + 2);
    else measure_rows((GROUP_INDEX - (MOST_SIDE - 1)) * share * SIZE);
}
