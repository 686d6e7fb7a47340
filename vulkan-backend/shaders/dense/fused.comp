// Quantised weights, as A, times f32 activations on matrix cores, in one launch with no workspace.
//
// A team of four invocations takes a stretch of 128 weights of a row, a pair of runs each, and decodes
// them to f16 in its registers. The terms of a sum may come in any order, so they stay in the order in
// which the team holds them, and the activations are put in that order on their way to shared memory.
//
// Nothing is scaled. If the range of f16 proves too small, the results are computed again in f32.
#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#define HAS_BLOCKS
#include "fragment.glsl"
#include "product.glsl"
#include "scaling.glsl"

// A subgroup's tiles of weights, and the workgroup's columns, which may be fewer than a tile has.
layout(constant_id = 12) const uint TILES_M = 1;
layout(constant_id = 13) const uint COLUMNS = 1;
// The subgroups that share a slab of activations, and the slabs, each of which takes other stretches.
layout(constant_id = 14) const uint SUBGROUPS_M = 1;
layout(constant_id = 15) const uint SLABS = 1;
layout(constant_id = 16) const uint SHARED_UNITS = 1;
// Whether a fragment is expected to lie in the registers just as the teams decode it. Otherwise it passes
// through shared memory.
layout(constant_id = 17) const bool IS_NATIVE = false;
// Whether the device's own conversion to f16 is known to give the nearest.
layout(constant_id = 18) const bool CONVERTS_TO_NEAREST = false;
// Whether each turn fetches the next one's factors, which takes more registers.
layout(constant_id = 19) const bool FETCHES_AHEAD = false;

const uint FORMAT = TYPE_OF(A_ACCESS) / 8;
const uint SUBGROUP_SIZE = gl_WorkGroupSize.x / (SUBGROUPS_M * SLABS), TEAMS = SUBGROUP_SIZE / 4;
const uint TILES_N = CEIL_DIV(COLUMNS, TILE_N), ROWS = SUBGROUPS_M * TILES_M * TILE_M;
// The rows of weights that one team takes.
const uint OWN_ROWS = TILES_M * TILE_M / TEAMS;
const uint STRETCH = 128, TURN = STRETCH * SLABS;

// A stretch is two halves, with one run of each pair. A half is 8 units long, and the padding puts
// neighbours in different banks.
const uint STEPS = STRETCH / 2 / TILE_K, HALF_PITCH = 9, COLUMN_PITCH = 17;
const uint QUADS = COLUMNS * STRETCH / 4, FILLERS = SUBGROUPS_M * SUBGROUP_SIZE, LOADS = CEIL_DIV(QUADS, FILLERS);
const uint STRIP_PITCH = TILES_N * TILE_N / 4 + 1, STRIP = TILE_M * STRIP_PITCH;

// The slabs, and at the end each subgroup's strip: one row of its tiles of sums.
shared uvec4 stage[SHARED_UNITS];
// Half a stretch of each row, or the one fragment that `check_layout` needs.
shared uvec4 decoded[(IS_NATIVE ? TILE_M : SLABS * ROWS) * HALF_PITCH];
shared uint needs_f32;

#define Sums coopmat<float, gl_ScopeSubgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
#define EACH_TILE UNROLLED(i, TILES_M) UNROLLED(j, TILES_N)
#define SLAB (gl_SubgroupID / SUBGROUPS_M)
#define TEAM (gl_SubgroupInvocationID / 4)
#define MEMBER (gl_SubgroupInvocationID % 4)

Sums tiles[TILES_M][TILES_N];

// Where this invocation's rows start, and the block's activations with the offset in quads of each load.
Address rows[OWN_ROWS], activations;
uint offsets[LOADS];
// What it has fetched from them.
Twins twins[OWN_ROWS];
vec4 quads[LOADS];
// The weights that are being multiplied. Here the first two words of `scales` are each run's scale and offset in f16.
Twins current[OWN_ROWS];

// The column and the quad within a slab of one of this invocation's loads.
uvec2 position(uint load) {
    uint filler = gl_SubgroupID % SUBGROUPS_M * SUBGROUP_SIZE + gl_SubgroupInvocationID % SUBGROUP_SIZE;
    return uvec2(filler / 32 + load * FILLERS / 32, filler % 32 + load * FILLERS % 32);
}

// A line past the edge only feeds sums that are never stored, so it repeats the last one.
void find_sources(Block block) {
    Operand weights = operand_slice(Operand(a, a_strides, A_ACCESS, m, k), block.batch, 0, k);
    int first = block.row + int(gl_SubgroupID % SUBGROUPS_M * TILES_M * TILE_M + TEAM);
    UNROLLED(row, OWN_ROWS) rows[row] = block_at(operand_address(weights, min(first + int(row * TEAMS), m - 1), 0), FORMAT);
    activations = operand_address(operand_slice(Operand(b, b_strides, B_ACCESS, n, k), block.batch, 0, k), block.column, 0);
    UNROLLED(load, LOADS) offsets[load] = min(position(load).x, n - 1 - block.column) * (b_strides.line / 4) + position(load).y;
}

// Past the end of k, it fetches something that is then dropped.
void fetch(uint start) {
    // With an even number of slabs, each keeps to one half of every block.
    uint pair = (SLABS % 2 == 0 ? SLAB : start / STRETCH) % 2 * 4 + MEMBER;
    int units = int(min(start, k - 1) / 256 * (block_bytes(FORMAT) / 16));
    UNROLLED(row, OWN_ROWS) twins[row] = load_twins(FORMAT, advance_by(rows[row], units, 4), pair);
    In16 source = In16(advance_by(activations, int(min(start, k - STRETCH)), 2));
    UNROLLED(load, LOADS) quads[load] = uintBitsToFloat(source.at[offsets[load]]);
}

// Rounds the activations into the slab. They keep enough bits if each 32 have a normal f16 among them, or are all zero.
void fill_slab() {
    uint have_normals = 0;
    UNROLLED(load, LOADS) {
        // The order within a quad is that of `decode_quad`.
        uvec2 words = to_f16((CONVERTS_TO_NEAREST ? quads[load] : high_part(quads[load])).xzyw), at = position(load);
        if (((words.x | words.y) & 0x7c007c00u) != 0) have_normals |= 1u << load;
        // A conversion that truncates hides an overflow, and `high_part` may hide a NaN.
        if (!CONVERTS_TO_NEAREST && !all(lessThan(abs(quads[load]), vec4(65504)))) atomicOr(needs_f32, 1u);
        if (QUADS % FILLERS != 0 && at.x >= COLUMNS) continue;
        uvec2 run = pair_and_twin(Address(16 * at.y, 0), FORMAT);
        uint first = (SLAB * COLUMNS + at.x) * COLUMN_PITCH + run.y * HALF_PITCH;
        // In a native fragment, a team's members have one word each of every unit.
        uint quad = at.y % 4, unit = first + (IS_NATIVE ? 2 * quad : 2 * run.x + quad / 2), word = IS_NATIVE ? run.x : quad % 2 * 2;
        stage[unit][word] = words.x;
        stage[unit + uint(IS_NATIVE)][word + uint(!IS_NATIVE)] = words.y;
    }
    have_normals |= subgroupShuffleXor(have_normals, 1);
    have_normals |= subgroupShuffleXor(have_normals, 2);
    have_normals |= subgroupShuffleXor(have_normals, 4);
    if (have_normals == ~0u >> 32 - LOADS) return;
    uint lost = 0;
    UNROLLED(load, LOADS) {
        uvec4 bits = floatBitsToUint(quads[load]);
        lost |= (have_normals >> load & 1) == 0 ? bits.x | bits.y | bits.z | bits.w : 0;
    }
    if (lost << 1 != 0) atomicOr(needs_f32, 1u);
}

Twins with_rounded_scales(Twins own) {
    f16vec2 first = f16vec2(scale_of(FORMAT, own.scales, own.pair, 0) * vec2(1, -1));
    f16vec2 second = f16vec2(scale_of(FORMAT, own.scales, own.pair, 1) * vec2(1, -1));
    own.scales.xy = uvec2(to_word(first), to_word(second));
    return own;
}

// Two weights, from the first and third bytes of these words. A byte in the significand of 1024 adds its value to that.
uint decode_two(uvec2 words, uint pair, uint twin, f16vec2 scale) {
    // An instruction has room for one constant, so this one is hidden from the compiler, which then keeps it in a register.
    uint powers = 0x64006400u ^ slices >> 31;
    uint fields = quants_of(FORMAT, words.x, words.y, pair, twin) & 0x00ff00ffu ^ powers;
    precise f16vec2 weights = to_pair(fields) - float16_t(1024 + zero_of(FORMAT));
    if (has_minima(FORMAT)) weights = fma(weights, scale.xx, scale.yy);
    else if (FORMAT != PER_CHANNEL) weights *= scale.x;
    return to_word(weights);
}

// The first and third weights of a run's quad, and the second and fourth.
uvec2 decode_quad(uint row, uint twin, uint quad) {
    Twins own = current[row];
    f16vec2 scale = to_pair(own.scales[twin]);
    uvec2 words = uvec2(low_of(own, FORMAT, twin)[quad], own.second[quad]);
    return uvec2(decode_two(words, own.pair, twin, scale), decode_two(words >> 8, own.pair, twin, scale));
}

// The fragment in which each team has two words of its upper row, and then two of its lower row.
FragmentA native_fragment(uvec4 words) {
    FragmentA fragment = FragmentA(Factor(0));
    FROM_WORDS(fragment, words)
    return fragment;
}

FragmentA load_decoded(uint row, uint step) {
    FragmentA fragment;
    coopMatLoad(fragment, decoded, row * HALF_PITCH + step * TILE_K / UNIT, HALF_PITCH, ROW_MAJOR);
    return fragment;
}

// No driver promises how it lays out a fragment, so one subgroup checks what `native_fragment` takes for granted.
void check_layout() {
    uvec4 own = 0x3c003c00u + 4 * gl_SubgroupInvocationID + uvec4(0, 1, 2, 3), found;
    UNROLLED(word, 4) decoded[(word / 2 * TEAMS + TEAM) * HALF_PITCH + word % 2][MEMBER] = own[word];
    subgroupBarrier();
    FragmentA loaded = load_decoded(0, 0);
    TO_WORDS(found, loaded);
    if (found != own || !fits_register_order()) atomicOr(needs_f32, 1u);
}

// Adds the products of half a stretch to the subgroup's tiles, unless it lies past the end of k. Every subgroup
// passes the barriers even so, since lavapipe takes them for the workgroup's.
void multiply(uint twin, bool is_inside) {
    uint top = gl_SubgroupID * TILES_M * TILE_M;
    if (!IS_NATIVE) {
        subgroupBarrier();
        UNROLLED(row, OWN_ROWS) {
            uint unit = (top + row * TEAMS + TEAM) * HALF_PITCH + 2 * MEMBER;
            decoded[unit] = uvec4(decode_quad(row, twin, 0), decode_quad(row, twin, 1));
            decoded[unit + 1] = uvec4(decode_quad(row, twin, 2), decode_quad(row, twin, 3));
        }
        subgroupBarrier();
    }
    if (is_inside) UNROLLED(step, STEPS) {
        FragmentB rights[TILES_N];
        uint unit = SLAB * COLUMNS * COLUMN_PITCH + twin * HALF_PITCH + step * TILE_K / UNIT;
        UNROLLED(j, TILES_N) coopMatLoad(rights[j], stage, unit + j * TILE_N * COLUMN_PITCH, COLUMN_PITCH, COLUMN_MAJOR);
        UNROLLED(i, TILES_M) {
            FragmentA left;
            if (IS_NATIVE) left = native_fragment(uvec4(decode_quad(2 * i, twin, step), decode_quad(2 * i + 1, twin, step)));
            else left = load_decoded(top + i * TILE_M, step);
            UNROLLED(j, TILES_N) tiles[i][j] = coopMatMulAdd(left, rights[j], tiles[i][j]);
        }
    }
}

// The sums of a row of weights with four columns, in plain arithmetic.
vec4 sums_in_f32(Block block, int row, int column) {
    Operand left = factor(block, LEFT), right = factor(block, RIGHT);
    vec4 sums = vec4(0);
    [[dont_unroll]] for (int depth = 0; depth < left.depth; depth += 4) {
        mat4 columns;
        UNROLLED(j, 4) columns[j] = load_wide(operand_address(right, min(column + int(j), n - 1), depth), F32);
        sums += load_weights(operand_address(left, row, depth), FORMAT) * columns;
    }
    return sums;
}

// Adds up the slabs' strips for the `tile`-th row of tiles, and writes the results.
void write_strips(Block block, uint tile) {
    const uint LINES = SUBGROUPS_M * TILE_M;
    [[dont_unroll]] for (uint index = gl_LocalInvocationIndex; index < LINES * CEIL_DIV(COLUMNS, 4); index += gl_WorkGroupSize.x) {
        uint line = index % LINES, quad = index / LINES;
        int row = block.row + int((line / TILE_M * TILES_M + tile) * TILE_M + line % TILE_M), column = block.column + int(4 * quad);
        if (row >= m || column >= n) continue;
        vec4 sums = vec4(0);
        UNROLLED(slab, SLABS) sums += uintBitsToFloat(stage[(slab * LINES + line) * STRIP_PITCH + quad]);
        if (FORMAT == PER_CHANNEL) sums *= load(block_at(operand_address(factor(block, LEFT), row, 0), FORMAT), F32);
        // The columns past the edge have summed whatever follows their slab.
        sums = mix(vec4(0), sums, lessThan(column + ivec4(0, 1, 2, 3), ivec4(n)));
        if (needs_f32 != 0 || !all(is_scalable(floatBitsToUint(abs(sums))))) sums = sums_in_f32(block, row, column);
        write_quad(block, row, column, sums);
    }
}

void share_slab() {
    if (SUBGROUPS_M > 1) barrier();
    else subgroupBarrier();
}

void main() {
    // A few vectors make one column of blocks. Finding those by dividing would be a tenth of the work.
    Block block = Block(0, 0, int(GROUP_INDEX * ROWS), 0);
    if (n > COLUMNS || GROUP_INDEX >= CEIL_DIV(uint(m), ROWS)) block = find_block(ROWS, COLUMNS);
    uint first = block.slice * slice_depth, end = min(first + slice_depth, k), own = STRETCH * SLAB;
    find_sources(block);
    if (FETCHES_AHEAD) fetch(first + own);
    if (gl_LocalInvocationIndex == 0) needs_f32 = 0;
    barrier();
    if (IS_NATIVE && gl_SubgroupID == 0) check_layout();

    EACH_TILE tiles[i][j] = Sums(0);
    for (uint start = first; start < end; start += TURN) {
        if (!FETCHES_AHEAD) fetch(start + own);
        fill_slab();
        UNROLLED(row, OWN_ROWS) current[row] = with_rounded_scales(twins[row]);
        if (FETCHES_AHEAD) fetch(start + own + TURN);
        share_slab();
        multiply(0, start + own < end);
        multiply(1, start + own < end);
        share_slab();
    }
    [[dont_unroll]] for (uint tile = 0; tile < TILES_M; tile++) {
        barrier();
        EACH_TILE if (i == tile) coopMatStore(tiles[i][j], stage, gl_SubgroupID * STRIP + j * TILE_N / 4, STRIP_PITCH, ROW_MAJOR);
        barrier();
        write_strips(block, tile);
    }
}
