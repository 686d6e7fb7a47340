// A product of f16, bf16 or i8 on matrix cores, through a slab in shared memory.
//
// A factor is read in units of 16 bytes, in which its strides are counted too. It is either the
// caller's own matrix, whose memory may run along k or across the lines, or one from `pack.comp`. One
// factor may instead be quantised weights, which are decoded on their way to the slab.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(FACTORS_ARE_BF16)
#pragma variants(REAL_IS_I32)
#pragma variants(HAS_BLOCKS)
#include "cores.glsl"
#include "panels.glsl"

// Along k, a factor is cut into stretches of four units, and this many lines lie together in each.
// It is 1 for a matrix as callers store it, and 0 if memory runs across the lines.
layout(constant_id = 19) const uint TOGETHER_A = 1;
layout(constant_id = 20) const uint TOGETHER_B = 1;
// A slab keeps each factor's direction: it is made of runs, which are this many slots apart.
layout(constant_id = 21) const uint PITCH_A = 1;
layout(constant_id = 22) const uint PITCH_B = 1;

const uint DEPTH = STEPS * TILE_K, LANES = gl_WorkGroupSize.x;
const bool DECODES_A = A_ACCESS != 0, DECODES_B = B_ACCESS != 0;
const uint LOADS_A = DECODES_A ? 0 : CEIL_DIV(ROWS * DEPTH / UNIT, LANES);
const uint LOADS_B = DECODES_B ? 0 : CEIL_DIV(COLUMNS * DEPTH / UNIT, LANES);
const uint SLAB_A = (TOGETHER_A > 0 ? ROWS : DEPTH) * PITCH_A;

#define OF(side, left, right) ((side) == LEFT ? (left) : (right))
uint together(uint side) { return OF(side, TOGETHER_A, TOGETHER_B); }
bool runs_along_k(uint side) { return together(side) > 0; }
uint side_of(uint load) { return load < LOADS_A ? LEFT : RIGHT; }

// Where each factor's next slab starts, and the units that this invocation carries from there to the
// stage: first those of A, then those of B.
Address sources[2];
uint offsets[LOADS_A + LOADS_B];
uvec4 carried[LOADS_A + LOADS_B];

// The line and depth, within a slab, of a carried unit.
uvec2 position(uint load) {
    uint side = side_of(load), index = gl_LocalInvocationIndex + OF(side, load, load - LOADS_A) * LANES;
    uint units = (runs_along_k(side) ? DEPTH : OF(side, ROWS, COLUMNS)) / UNIT, run = index / units;
    uvec2 at = uvec2(units == 4 ? line_at(run) : run, index % units * UNIT);
    return runs_along_k(side) ? at : at.yx;
}

bool is_needed(uint load) {
    uint lines = OF(side_of(load), ROWS, COLUMNS);
    return lines * DEPTH / UNIT % LANES == 0 || all(lessThan(position(load), uvec2(lines, DEPTH)));
}

// The units from a matrix's start to a position. Its terms are small enough for 32 bits.
uint offset_of(uint side, uint line, uint depth) {
    Strides strides = OF(side, a_strides, b_strides);
    if (!runs_along_k(side)) return depth * strides.depth + line / UNIT;
    return line / together(side) * strides.line + place_of(line % together(side)) * 4
         + depth / (4 * UNIT) * strides.depth + depth / UNIT % 4;
}

void find_sources(Block block, uint depth) {
    UNROLLED(side, 2) {
        int matrix = int(block.batch) * OF(side, a_strides, b_strides).batch;
        uint first = offset_of(side, OF(side, block.row, block.column), block.slice * slice_depth);
        sources[side] = advance_by(OF(side, a, b), matrix + int(first), 4);
    }
    UNROLLED(load, LOADS_A + LOADS_B) {
        uint side = side_of(load), first = OF(side, block.row, block.column);
        // A line past the edge only feeds sums that are never stored, so it repeats the last one.
        uint line = min(first + position(load).x, OF(side, m, n) - 1);
        offsets[load] = offset_of(side, line, min(position(load).y, depth - 1)) - offset_of(side, first, 0);
    }
}

// Fetches the last slab, which may be ragged. It goes first, so that the loop needs no tests.
void fetch_last(uint start, uint depth) {
    UNROLLED(load, LOADS_A + LOADS_B) {
        In16 source = In16(advance_by(sources[side_of(load)], int(offset_of(side_of(load), 0, start)), 4));
        carried[load] = is_needed(load) && position(load).y < depth ? source.at[offsets[load]] : uvec4(0);
    }
}

// The last turn of the loop fetches a slab again, and drops it. On an H200, a branch around the loads
// would cost more than they do.
void fetch_next(bool advances) {
    UNROLLED(load, LOADS_A + LOADS_B) {
        if (is_needed(load)) carried[load] = In16(sources[side_of(load)]).at[offsets[load]];
    }
    UNROLLED(side, 2) sources[side] = advance_by(sources[side], advances ? int(offset_of(side, 0, DEPTH)) : 0, 4);
}

// The elements in a slot of the stage. A fragment must start on a slot, so where its runs are shorter
// than a unit, each unit is spread over two slots.
uint slot_size(uint side) { return min(UNIT, runs_along_k(side) ? TILE_K : OF(side, TILE_M, TILE_N)); }

uint slot_of(uint side, uvec2 at) {
    if (!runs_along_k(side)) at = at.yx;
    return OF(side, 0, SLAB_A) + at.x * OF(side, PITCH_A, PITCH_B) + at.y / slot_size(side);
}

void fill_slab() {
    UNROLLED(load, LOADS_A + LOADS_B) {
        if (!is_needed(load)) continue;
        uint slot = slot_of(side_of(load), position(load));
        stage[slot] = carried[load];
        if (slot_size(side_of(load)) < UNIT) stage[slot + 1] = carried[load].zwzw;
    }
}

#ifdef HAS_BLOCKS
#include "decoded.glsl"
#else
#define find_runs(block)
#define fetch_runs(start, end)
#define decode_runs()
#endif

FragmentA left_fragment(uint line, uint step) {
    FragmentA fragment;
    uint slot = slot_of(LEFT, uvec2(line, step * TILE_K));
    if (TOGETHER_A > 0) coopMatLoad(fragment, stage, slot, PITCH_A, ROW_MAJOR);
    else coopMatLoad(fragment, stage, slot, PITCH_A, COLUMN_MAJOR);
    return fragment;
}

FragmentB right_fragment(uint line, uint step) {
    FragmentB fragment;
    uint slot = slot_of(RIGHT, uvec2(line, step * TILE_K));
    if (TOGETHER_B > 0) coopMatLoad(fragment, stage, slot, PITCH_B, COLUMN_MAJOR);
    else coopMatLoad(fragment, stage, slot, PITCH_B, ROW_MAJOR);
    return fragment;
}

void main() {
    Block block = find_block(ROWS, COLUMNS);
#ifdef REAL_IS_I32
    if (OUTCOME == RESIDUES && is_all_handed_over(block, ROWS, COLUMNS)) return;
#endif
    uvec2 own = uvec2(gl_SubgroupID / SUBGROUPS_N * PANEL_M, gl_SubgroupID % SUBGROUPS_N * PANEL_N);
    uint depth = min(slice_depth, k - int(block.slice) * slice_depth);
    int slabs_left = int((depth - 1) / DEPTH);

    Sums sums[TILES_M][TILES_N];
    EACH_TILE sums[i][j] = Sums(0);
    find_sources(block, depth);
    fetch_last(slabs_left * DEPTH, depth - slabs_left * DEPTH);
    find_runs(block);
    fetch_runs(slabs_left * DEPTH, depth);
    uint start = 0;
    do {
        fill_slab();
        decode_runs();
        barrier();
        fetch_next(slabs_left > 1);
        fetch_runs(start, depth);
        start += DEPTH;
        UNROLLED(step, STEPS) {
            FragmentB rights[TILES_N];
            UNROLLED(j, TILES_N) rights[j] = right_fragment(own.y + j * TILE_N, step);
            UNROLLED(i, TILES_M) {
                FragmentA left = left_fragment(own.x + i * TILE_M, step);
                UNROLLED(j, TILES_N) sums[i][j] = coopMatMulAdd(left, rights[j], sums[i][j]);
            }
        }
        barrier();
    } while (--slabs_left >= 0);
    WRITE_SUMS(block, sums)
}
