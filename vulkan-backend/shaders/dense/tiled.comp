// The product in plain arithmetic. A workgroup stages slabs of both factors in shared memory, and
// each invocation sums a few tiles of 4 × 4 results in registers.
//
// For a product of i8, an element of a factor is a word that holds four steps of k.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(HAS_BLOCKS)
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32, HAS_DOT_PRODUCTS)
#ifdef HAS_DOT_PRODUCTS
#extension GL_EXT_integer_dot_product : require
#endif
#include "product.glsl"

#if defined(REAL_IS_F64)
#include "guard.glsl"
#elif !defined(REAL_IS_I32)
#include "scaled.glsl"
#endif

// Tiles for each invocation, and invocations for each workgroup.
layout(constant_id = 9) const uint TILES_M = 1;
layout(constant_id = 10) const uint TILES_N = 1;
layout(constant_id = 11) const uint LANES_M = 4;
layout(constant_id = 12) const uint LANES_N = 8;
// A stage has `BUFFERS` slabs of `DEPTH` steps of k. A step is `PITCH` quads, each of four lines.
layout(constant_id = 13) const uint DEPTH = 8;
layout(constant_id = 14) const uint BUFFERS = 1;
layout(constant_id = 15) const uint PITCH_A = 4;
layout(constant_id = 16) const uint PITCH_B = 8;
// Whether to compute only the results that the matrix cores leave out.
layout(constant_id = 17) const bool REPAIRS = false;
// Whether to sum each slab from zero, which cuts the rounding error about threefold.
layout(constant_id = 18) const bool CAREFUL = false;

const uint ROWS = 4 * TILES_M * LANES_M, COLUMNS = 4 * TILES_N * LANES_N, LANES = LANES_M * LANES_N;
const uint LOADS_A = CEIL_DIV(ROWS * DEPTH / 4, LANES), LOADS_B = CEIL_DIV(COLUMNS * DEPTH / 4, LANES);
const uint SLAB = DEPTH * (PITCH_A + PITCH_B);

#ifdef REAL_IS_F64
// A quad takes two reads. Its halves lie apart, so that each read finds its lanes' data side by side
// and in different banks.
shared dvec2 stage[2][BUFFERS * SLAB];
#define STAGED(slot) dvec4(stage[0][slot], stage[1][slot])
#define STAGED_ELEMENT(slot, i) stage[(i) / 2][slot][(i) % 2]
#define STAGE(slot, quad) { stage[0][slot] = (quad).xy; stage[1][slot] = (quad).zw; }
#else
shared real4 stage[BUFFERS * SLAB];
#define STAGED(slot) stage[slot]
#define STAGED_ELEMENT(slot, i) stage[slot][i]
#define STAGE(slot, quad) { stage[slot] = (quad); }
#endif

// The quads that this invocation carries to the stage: first those of A, then those of B.
Address sources[LOADS_A + LOADS_B];
real4 carried[LOADS_A + LOADS_B];
// Two steps of the stage: one is multiplied while the next is read.
real4 lefts[2][TILES_M], rights[2][TILES_N];
real4 sums[4 * TILES_M][TILES_N], totals[4 * TILES_M][TILES_N];
#define EACH_SUM UNROLLED(i, 4 * TILES_M) UNROLLED(j, TILES_N)

uint side_of(uint load) { return load < LOADS_A ? LEFT : RIGHT; }

// The line and depth, within a slab, of a carried quad. A quad that is not needed gets a depth
// beyond the slab.
ivec2 position(uint load) {
    bool left = load < LOADS_A;
    uint lines = left ? ROWS : COLUMNS;
    uint quad = gl_LocalInvocationIndex + (left ? load : load - LOADS_A) * LANES;
    // Along k, two neighbouring invocations read one 32-byte sector of memory, and write to
    // different banks of shared memory.
    if (ALONG_K(left ? A_ACCESS : B_ACCESS)) {
        return ivec2(quad / 2 % lines, quad / 2 / lines * 8 + quad % 2 * 4);
    }
    return ivec2(quad % (lines / 4) * 4, quad / (lines / 4));
}

bool is_needed(uint load) {
    uint quads = (load < LOADS_A ? ROWS : COLUMNS) * DEPTH / 4;
    return quads % LANES == 0 || position(load).y < DEPTH;
}

int line_of(Block block, uint load) {
    return (load < LOADS_A ? block.row : block.column) + position(load).x;
}

// Fetches the last slab, which may be ragged. It goes first, so that the loop needs no tests.
void fetch_last(Block block, int start) {
    UNROLLED(load, LOADS_A + LOADS_B) {
        Operand operand = factor(block, side_of(load));
        int line = line_of(block, load), depth = position(load).y;
        if (is_needed(load)) carried[load] = operand_quad(operand, line, start + depth);
        sources[load] = operand_address(operand, readable_line(operand, line), depth);
    }
}

void fetch_next(Block block) {
    UNROLLED(load, LOADS_A + LOADS_B) {
        Operand operand = factor(block, side_of(load));
        int line = readable_line(operand, line_of(block, load));
        if (is_needed(load)) carried[load] = operand_inner_quad(operand, sources[load], line);
        operand.origin = sources[load];
        sources[load] = operand_address(operand, 0, int(DEPTH));
    }
}

void fill_slab(uint slab) {
    UNROLLED(load, LOADS_A + LOADS_B) {
        if (!is_needed(load)) continue;
        bool left = load < LOADS_A;
        uvec2 at = position(load);
        uint pitch = left ? PITCH_A : PITCH_B;
        uint slot = slab + (left ? 0 : DEPTH * PITCH_A) + at.y * pitch + at.x / 4;
        if (ALONG_K(left ? A_ACCESS : B_ACCESS)) {
            UNROLLED(d, 4) STAGED_ELEMENT(slot + d * pitch, at.x % 4) = carried[load][d];
        } else {
            STAGE(slot, carried[load])
        }
    }
}

// This invocation's row and column among the lanes. Each 32 invocations cover 4 × 8 lanes in Z
// order, so that neighbours read the same quads, and shared memory serves them in one access.
uvec2 find_lane() {
    uint index = gl_LocalInvocationIndex, cluster = index / 32;
    return uvec2(cluster / (LANES_N / 8) * 4 + (index >> 3 & 2) + (index & 1),
                 cluster % (LANES_N / 8) * 8 + (index >> 1 & 7));
}

void read_step(uint slab, uint step, uint into, uvec2 lane) {
    uint left = slab + step * PITCH_A + lane.x;
    uint right = slab + DEPTH * PITCH_A + step * PITCH_B + lane.y;
    UNROLLED(i, TILES_M) lefts[into][i] = STAGED(left + i * LANES_M);
    UNROLLED(j, TILES_N) rights[into][j] = STAGED(right + j * LANES_N);
}

#ifdef REAL_IS_I32
int dot_of_bytes(int left, int right) {
#ifdef HAS_DOT_PRODUCTS
    return dotPacked4x8EXT(left, right);
#else
    ivec4 terms = split_bytes(left) * split_bytes(right);
    return terms.x + terms.y + terms.z + terms.w;
#endif
}

ivec4 multiply_add(int left, ivec4 right, ivec4 sum) {
    return sum + ivec4(dot_of_bytes(left, right.x), dot_of_bytes(left, right.y),
                       dot_of_bytes(left, right.z), dot_of_bytes(left, right.w));
}
#else
#define multiply_add(left, right, sum) fma(real4(left), right, sum)
#endif

void multiply(uint from) {
#ifdef REAL_IS_F64
    // Back and forth, so that each multiplication shares a factor with the last. That is 3% faster on
    // an H200.
    UNROLLED(e, 16 * TILES_M * TILES_N) {
        uint i = e / (4 * TILES_N), j = (i % 2 == 0 ? e : 16 * TILES_M * TILES_N - 1 - e) % (4 * TILES_N);
        sums[i][j / 4][j % 4] = fma(lefts[from][i / 4][i % 4], rights[from][j / 4][j % 4], sums[i][j / 4][j % 4]);
    }
#else
    EACH_SUM sums[i][j] = multiply_add(lefts[from][i / 4][i % 4], rights[from][j], sums[i][j]);
#endif
}

// Multiplies step `first + s` while the next is read. Steps are written out: see `UNROLLED`.
#define STEP(first, s) read_step(slab, first + s + 1, (s + 1) % 2, lane); multiply(s % 2);
#define SEVEN_STEPS(first) \
    STEP(first, 0) STEP(first, 1) STEP(first, 2) STEP(first, 3) STEP(first, 4) STEP(first, 5) STEP(first, 6)

// The row and column of `sums[i][j]`.
ivec2 locate(Block block, uvec2 lane, uint i, uint j) {
    return ivec2(block.row + 4 * (i / 4 * LANES_M + lane.x) + i % 4,
                 block.column + 4 * (j * LANES_N + lane.y));
}

// The common case, unrolled. A row of tiles loads all its old values before it stores any.
void write_whole_block(Block block, uvec2 lane) {
    const uint QUADS = 4 * TILES_N;
    UNROLLED(tile, TILES_M) {
        Address places[QUADS];
        real4 results[QUADS];
        UNROLLED(q, QUADS) {
            uint i = 4 * tile + q / TILES_N, j = q % TILES_N;
            ivec2 at = locate(block, lane, i, j);
            places[q] = operand_address(output_of(block), at.x, at.y);
            results[q] = alpha * sums[i][j];
            if (READS_C) results[q] += beta * load_wide(places[q], REAL);
        }
        UNROLLED(q, QUADS) store_wide(places[q], REAL, results[q]);
    }
}

#if defined(REAL_IS_F64)
#define needs_repair(block) is_handed_over(block.row, block.column)
#define write_repaired write_quad
#elif defined(REAL_IS_I32)
#define needs_repair(block) false
#define write_repaired write_quad
#else
// Whether any row or column of the block could not be scaled.
bool needs_repair(Block block) {
    uvec4 largest = uvec4(0);
    for (int i = int(gl_LocalInvocationIndex); i < ROWS && block.row + i < m; i += int(LANES)) {
        largest = max(largest, row_magnitude(block, block.row + i));
    }
    for (int j = 4 * int(gl_LocalInvocationIndex); j < COLUMNS && block.column + j < n; j += 4 * int(LANES)) {
        largest = max(largest, column_magnitudes(block, block.column + j));
    }
    if (gl_LocalInvocationIndex == 0) stage[0].x = 0;
    barrier();
    if (!all(is_scalable(largest))) stage[0].x = 1;
    barrier();
    bool found = stage[0].x != 0;
    barrier();
    return found;
}

void write_repaired(Block block, int row, int column, real4 sums) {
    write_chosen(block, row, column, sums, not(has_scaled_factors(block, row, column)));
}
#endif

// A rolled loop, since a copy of the epilogue for every quad takes drivers seconds to compile.
void write_any_block(Block block, uvec2 lane) {
    [[dont_unroll]] for (uint i = 0; i < 4 * TILES_M; i++) {
        UNROLLED(j, TILES_N) {
            ivec2 at = locate(block, lane, i, j);
            if (at.x >= m || at.y >= n) continue;
            if (REPAIRS) write_repaired(block, at.x, at.y, sums[0][j]);
            else write_quad(block, at.x, at.y, sums[0][j]);
        }
        // Moves the rows of sums up by one, so that the loop always reads row 0. Indexing them by
        // `i` would take them out of the registers.
        UNROLLED(row, 4 * TILES_M - 1) UNROLLED(j, TILES_N) sums[row][j] = sums[row + 1][j];
    }
}

void main() {
    Block block = find_block(ROWS, COLUMNS);
    if (REPAIRS && !needs_repair(block)) return;
    uvec2 lane = find_lane();
    int slabs_left = (factor(block, LEFT).depth - 1) / int(DEPTH);

    EACH_SUM sums[i][j] = totals[i][j] = real4(0);
    fetch_last(block, slabs_left * int(DEPTH));
    uint slab = 0;
    fill_slab(slab);
    barrier();
    read_step(slab, 0, 0, lane);
    do {
        if (slabs_left > 0) fetch_next(block);
        for (uint first = 0; first < DEPTH - 8; first += 8) {
            SEVEN_STEPS(first)
            STEP(first, 7)
        }
        SEVEN_STEPS(DEPTH - 8)
        // The last step is already in registers, so its arithmetic overlaps the change of slabs.
        if (BUFFERS == 1) barrier();
        else slab = SLAB - slab;
        fill_slab(slab);
        barrier();
        read_step(slab, 0, 0, lane);
        multiply(1);
        if (CAREFUL) EACH_SUM {
            totals[i][j] += sums[i][j];
            sums[i][j] = real4(0);
        }
    } while (--slabs_left >= 0);
    if (CAREFUL) EACH_SUM sums[i][j] = totals[i][j];

    bool is_whole = block.row + int(ROWS) <= m && block.column + int(COLUMNS) <= n;
    if (is_plain() && !REPAIRS && is_whole) write_whole_block(block, lane);
    else write_any_block(block, lane);
}
