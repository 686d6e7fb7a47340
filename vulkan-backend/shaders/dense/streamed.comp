// A large product of packed 16-bit floats on matrix cores.
//
// A panel is the lines that one subgroup multiplies, and holds, for each step of k in turn, each
// plane's fragments. Subgroups stream their panels from the cache straight into registers, where
// `BUFFERS` steps wait, and never wait for each other. Those of one workgroup share panels, so each
// byte reaches the first-level cache once.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(FACTORS_ARE_BF16)
#include "cores.glsl"

// 1, or 2 for the high and the low half of each value.
layout(constant_id = 19) const uint PLANES = 1;
layout(constant_id = 20) const bool WANTS_REGISTER_ORDER = false;
// It divides `STEPS`.
layout(constant_id = 21) const uint BUFFERS = 1;

layout(buffer_reference, buffer_reference_align = 16) buffer Units { uvec4 at[]; };

const uint FRAGMENTS_A = PLANES * TILES_M, FRAGMENTS_B = PLANES * TILES_N;
const uint UNITS_A = TILE_M * TILE_K / UNIT, UNITS_B = TILE_N * TILE_K / UNIT;

// One plain load then fetches a fragment, a step or two before it is needed.
bool in_register_order() { return WANTS_REGISTER_ORDER && fits_register_order(); }

// Fetches a step into buffer `into`. This runs `BUFFERS - 1` steps ahead of the multiplications, for
// which the packed operands have room at their end.
#define FETCH(into, step) { \
    UNROLLED(j, FRAGMENTS_B) words_b[into][j] = In16(next_b).at[((step) * FRAGMENTS_B + j) * UNITS_B]; \
    UNROLLED(i, FRAGMENTS_A) words_a[into][i] = In16(next_a).at[((step) * FRAGMENTS_A + i) * UNITS_A]; \
}

#define SKIP(steps) { \
    next_a = advance_by(next_a, int((steps) * FRAGMENTS_A * UNITS_A), 4); \
    next_b = advance_by(next_b, int((steps) * FRAGMENTS_B * UNITS_B), 4); \
}

// The `nth` fragment from `next` on, which in register order has been fetched as `words`.
FragmentA left_fragment(uvec4 words, Address next, uint nth) {
    FragmentA fragment = FragmentA(Factor(0));
    if (in_register_order()) FROM_WORDS(fragment, words.A_WORDS)
    else coopMatLoad(fragment, Units(next).at, nth * UNITS_A, TILE_K / UNIT, ROW_MAJOR);
    return fragment;
}

FragmentB right_fragment(uvec4 words, Address next, uint nth) {
    FragmentB fragment = FragmentB(Factor(0));
    if (in_register_order()) FROM_WORDS(fragment, words)
    else coopMatLoad(fragment, Units(next).at, nth * UNITS_B, TILE_K / UNIT, COLUMN_MAJOR);
    return fragment;
}

#define LEFT_FRAGMENT(step, i) left_fragment(words_a[(step) % BUFFERS][i], next_a, (step) * FRAGMENTS_A + (i))
#define RIGHT_FRAGMENT(step, j) right_fragment(words_b[(step) % BUFFERS][j], next_b, (step) * FRAGMENTS_B + (j))

// The strides of a packed operand are in units: for each matrix, each panel and each step.
Address panel_start(Address origin, Strides strides, Block block, uint panel) {
    int step = int(block.slice) * (slice_depth / int(TILE_K));
    int unit = int(block.batch) * strides.batch + int(panel) * strides.line + step * strides.depth;
    return advance_by(origin, unit + (in_register_order() ? int(gl_SubgroupInvocationID) : 0), 4);
}

void main() {
    Block block = find_block(ROWS, COLUMNS);
    // A subgroup past the edge repeats the last panel and stores nothing. If it returned, lavapipe
    // would end its whole workgroup at the next subgroup barrier.
    Address next_a = panel_start(a, a_strides, block, min(corner_of(block).x, m - 1) / PANEL_M);
    Address next_b = panel_start(b, b_strides, block, min(corner_of(block).y, n - 1) / PANEL_N);

    // These arrays must be indexed only by constants, or the compiler moves them out of registers.
    uvec4 words_a[BUFFERS][FRAGMENTS_A], words_b[BUFFERS][FRAGMENTS_B];
    Sums sums[TILES_M][TILES_N];
    EACH_TILE sums[i][j] = Sums(0.0);
    if (in_register_order()) {
        UNROLLED(step, BUFFERS - 1) FETCH(step, step)
        SKIP(BUFFERS - 1)
    }
    int remaining = min(slice_depth, k - int(block.slice) * slice_depth);
    do {
        Sums parts[TILES_M][TILES_N];
        UNROLLED(step, STEPS) {
            if (in_register_order()) FETCH((step + BUFFERS - 1) % BUFFERS, step)
            FragmentB rights[FRAGMENTS_B];
            UNROLLED(j, FRAGMENTS_B) rights[j] = RIGHT_FRAGMENT(step, j);
            UNROLLED(i, TILES_M) {
                FragmentA high = LEFT_FRAGMENT(step, i);
                if (PLANES == 1) {
                    UNROLLED(j, TILES_N) sums[i][j] = coopMatMulAdd(high, rights[j], sums[i][j]);
                    continue;
                }
                // Matrix cores truncate as they add, so each iteration sums from zero, and its
                // result is added to the running sum by an ordinary addition, which rounds.
                FragmentA low = LEFT_FRAGMENT(step, FRAGMENTS_A - TILES_M + i);
                UNROLLED(j, TILES_N) {
                    Sums part = coopMatMulAdd(low, rights[j], step == 0 ? Sums(0.0) : parts[i][j]);
                    part = coopMatMulAdd(high, rights[FRAGMENTS_B - TILES_N + j], part);
                    parts[i][j] = coopMatMulAdd(high, rights[j], part);
                    if (step == STEPS - 1) sums[i][j] += parts[i][j];
                }
            }
        }
        SKIP(STEPS)
        remaining -= int(STEPS * TILE_K);
    } while (remaining > 0);

    WRITE_SUMS(block, sums)
}
