// The product of two packed operands on matrix cores, with f32 sums.
//
// Subgroups stream their panels from the cache straight into registers and never wait for each
// other. Those of one workgroup share panels, so each byte reaches the first-level cache once.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "fragment.glsl"
#include "product.glsl"

// Tiles for each subgroup, and subgroups for each workgroup.
layout(constant_id = 14) const uint TILES_M = 1;
layout(constant_id = 15) const uint TILES_N = 1;
layout(constant_id = 16) const uint SUBGROUPS_M = 1;
layout(constant_id = 17) const uint SUBGROUPS_N = 1;
// The steps of k in one iteration of the loop, and the steps held in registers. `BUFFERS` divides
// `STEPS`.
layout(constant_id = 18) const uint STEPS = 1;
layout(constant_id = 19) const uint BUFFERS = 1;

#define Sums coopmat<float, gl_ScopeSubgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>

const uint PANEL_M = TILES_M * TILE_M, PANEL_N = TILES_N * TILE_N;
const uint FRAGMENTS_A = PLANES * TILES_M, FRAGMENTS_B = PLANES * TILES_N;
// A strip is one row of a subgroup's tiles.
const uint STRIP_QUADS = TILE_M * PANEL_N / 4;

shared vec4 outgoing[SUBGROUPS_M * SUBGROUPS_N * STRIP_QUADS];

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
    FragmentA fragment = FragmentA(0.0);
    if (in_register_order()) FROM_WORDS(fragment, words.A_WORDS)
    else coopMatLoad(fragment, Units(next).at, nth * UNITS_A, TILE_K / 8, ROW_MAJOR);
    return fragment;
}

FragmentB right_fragment(uvec4 words, Address next, uint nth) {
    FragmentB fragment = FragmentB(0.0);
    if (in_register_order()) FROM_WORDS(fragment, words)
    else coopMatLoad(fragment, Units(next).at, nth * UNITS_B, TILE_K / 8, COLUMN_MAJOR);
    return fragment;
}

#define LEFT_FRAGMENT(step, i) left_fragment(words_a[(step) % BUFFERS][i], next_a, (step) * FRAGMENTS_A + (i))
#define RIGHT_FRAGMENT(step, j) right_fragment(words_b[(step) % BUFFERS][j], next_b, (step) * FRAGMENTS_B + (j))

// Finishes and stores the strip that this subgroup has left in `outgoing`.
void write_strip(Block block, int top, int left) {
    const uint LANES = gl_WorkGroupSize.x / (SUBGROUPS_M * SUBGROUPS_N);
    [[dont_unroll]] for (uint quad = gl_SubgroupInvocationID; quad < STRIP_QUADS; quad += LANES) {
        int row = top + int(quad / (PANEL_N / 4)), column = left + int(quad % (PANEL_N / 4) * 4);
        if (row >= m || column >= n) continue;
        vec4 values = outgoing[gl_SubgroupID * STRIP_QUADS + quad];
        if (SCALED) {
            ivec4 exponents = scale_exponent(uvec4(row_magnitude(block, row)))
                            + scale_exponent(column_magnitudes(block, column));
            write_chosen(block, row, column, scale(values, -exponents),
                         has_finite_factors(block, row, column));
        } else {
            write_quad(block, row, column, values);
        }
    }
}

// The strides of a packed operand are in units: for each matrix, each panel and each step.
Address panel_start(Address origin, Strides strides, Block block, uint panel) {
    int step = int(block.slice) * (slice_depth / int(TILE_K));
    int unit = int(block.batch) * strides.batch + int(panel) * strides.line + step * strides.depth;
    return advance_by(origin, unit + (in_register_order() ? int(gl_SubgroupInvocationID) : 0), 4);
}

void main() {
    Block block = find_block(SUBGROUPS_M * PANEL_M, SUBGROUPS_N * PANEL_N);
    int top = block.row + int(gl_SubgroupID / SUBGROUPS_N * PANEL_M);
    int left = block.column + int(gl_SubgroupID % SUBGROUPS_N * PANEL_N);
    // A subgroup past the edge repeats the last panel and stores nothing. If it returned, lavapipe
    // would end its whole workgroup at the next subgroup barrier.
    Address next_a = panel_start(a, a_strides, block, min(top, m - 1) / PANEL_M);
    Address next_b = panel_start(b, b_strides, block, min(left, n - 1) / PANEL_N);

    // These arrays must be indexed only by constants, or the compiler moves them out of registers.
    uvec4 words_a[BUFFERS][FRAGMENTS_A], words_b[BUFFERS][FRAGMENTS_B];
    Sums sums[TILES_M][TILES_N];
    UNROLLED(i, TILES_M) UNROLLED(j, TILES_N) sums[i][j] = Sums(0.0);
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

    // The layout of a cooperative matrix's elements is opaque, so the sums are written out through
    // shared memory.
    [[dont_unroll]] for (uint strip = 0; strip < TILES_M; strip++) {
        subgroupBarrier();
        UNROLLED(i, TILES_M) if (i == strip) UNROLLED(j, TILES_N) {
            uint first = gl_SubgroupID * STRIP_QUADS + j * TILE_N / 4;
            coopMatStore(sums[i][j], outgoing, first, PANEL_N / 4, ROW_MAJOR);
        }
        subgroupBarrier();
        write_strip(block, top + int(strip * TILE_M), left);
    }
}
