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
// Steps of k in one turn of the loop, and steps held in registers; the second divides the first.
layout(constant_id = 18) const uint STEPS = 1;
layout(constant_id = 19) const uint BUFFERS = 1;
layout(constant_id = 20) const uint MODE = 0;

#define Sums coopmat<float, gl_ScopeSubgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>

const uint PANEL_M = TILES_M * TILE_M, PANEL_N = TILES_N * TILE_N;
const uint FRAGMENTS_A = PLANES * TILES_M, FRAGMENTS_B = PLANES * TILES_N;
// A strip is one row of a subgroup's tiles.
const uint STRIP_QUADS = TILE_M * PANEL_N / 4;

shared vec4 outgoing[SUBGROUPS_M * SUBGROUPS_N * STRIP_QUADS];

// Where this invocation is in the two panels.
Address next_a, next_b;
// Fetched fragments are plain words until they are multiplied.
uvec4 words_a[BUFFERS][FRAGMENTS_A], words_b[BUFFERS][FRAGMENTS_B];

// Runs `BUFFERS - 1` steps ahead, for which the packed operands have room at their end.
void fetch(uint target, uint step) {
    UNROLLED(j, FRAGMENTS_B) words_b[target][j] = In16(next_b).at[(step * FRAGMENTS_B + j) * UNITS_B];
    UNROLLED(i, FRAGMENTS_A) words_a[target][i] = In16(next_a).at[(step * FRAGMENTS_A + i) * UNITS_A];
}

void skip(uint steps) {
    next_a = advance_by(next_a, int(steps * FRAGMENTS_A * UNITS_A), 4);
    next_b = advance_by(next_b, int(steps * FRAGMENTS_B * UNITS_B), 4);
}

FragmentA left_fragment(uint step, uint i) {
    FragmentA fragment;
    if (in_register_order()) FROM_WORDS(fragment, words_a[step % BUFFERS][i].A_WORDS)
    else coopMatLoad(fragment, Units(next_a).at, (step * FRAGMENTS_A + i) * UNITS_A, TILE_K / 8, ROW_MAJOR);
    return fragment;
}

FragmentB right_fragment(uint step, uint j) {
    FragmentB fragment;
    if (in_register_order()) FROM_WORDS(fragment, words_b[step % BUFFERS][j])
    else coopMatLoad(fragment, Units(next_b).at, (step * FRAGMENTS_B + j) * UNITS_B, TILE_K / 8, COLUMN_MAJOR);
    return fragment;
}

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
    if (top >= m || left >= n) return;
    next_a = panel_start(a, a_strides, block, top / PANEL_M);
    next_b = panel_start(b, b_strides, block, left / PANEL_N);

    // Local, and only ever indexed by constants, or they would leave the registers.
    Sums sums[TILES_M][TILES_N];
    UNROLLED(i, TILES_M) UNROLLED(j, TILES_N) sums[i][j] = Sums(0.0);
    if (in_register_order()) {
        UNROLLED(step, BUFFERS - 1) fetch(step, step);
        skip(BUFFERS - 1);
    }
    int remaining = min(slice_depth, k - int(block.slice) * slice_depth);
    do {
        UNROLLED(step, STEPS) {
            if (in_register_order()) fetch((step + BUFFERS - 1) % BUFFERS, step);
            if ((MODE & 1) != 0) subgroupBarrier();
            FragmentB rights[FRAGMENTS_B];
            UNROLLED(j, FRAGMENTS_B) rights[j] = right_fragment(step, j);
            UNROLLED(i, TILES_M) {
                FragmentA high = left_fragment(step, i);
                if (PLANES == 1) {
                    UNROLLED(j, TILES_N) sums[i][j] = coopMatMulAdd(high, rights[j], sums[i][j]);
                    continue;
                }
                // Matrix cores truncate as they add, so each step starts from zero, takes the small
                // terms first, and joins the running sum through an add that rounds.
                FragmentA low = left_fragment(step, FRAGMENTS_A - TILES_M + i);
                UNROLLED(j, TILES_N) {
                    Sums part = coopMatMulAdd(low, rights[j], Sums(0.0));
                    part = coopMatMulAdd(high, rights[FRAGMENTS_B - TILES_N + j], part);
                    sums[i][j] += coopMatMulAdd(high, rights[j], part);
                }
            }
        }
        skip(STEPS);
        if ((MODE & 2) != 0) barrier();
        remaining -= int(STEPS * TILE_K);
    } while (remaining > 0);

    // Where an element sits in a cooperative matrix is hidden, so sums leave through shared memory.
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
