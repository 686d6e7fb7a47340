// What the kernels on matrix cores share: each subgroup's sums, and their way to the output.

#include "fragment.glsl"
#include "product.glsl"

// Tiles for each subgroup, and subgroups for each workgroup.
layout(constant_id = 12) const uint TILES_M = 1;
layout(constant_id = 13) const uint TILES_N = 1;
layout(constant_id = 14) const uint SUBGROUPS_M = 1;
layout(constant_id = 15) const uint SUBGROUPS_N = 1;
// The steps of k in one iteration of the loop.
layout(constant_id = 16) const uint STEPS = 1;
layout(constant_id = 17) const uint SHARED_UNITS = 1;
// What the sums stand for, numbered as `Outcome` is.
const uint RESULTS = 0, SCALED_RESULTS = 1, RESIDUES = 2, GUARDS = 3;
layout(constant_id = 18) const uint OUTCOME = RESULTS;

#ifdef REAL_IS_I32
#include "guard.glsl"
#else
#include "scaled.glsl"
#endif

#define Sums coopmat<real, gl_ScopeSubgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
#define EACH_TILE UNROLLED(i, TILES_M) UNROLLED(j, TILES_N)

const uint PANEL_M = TILES_M * TILE_M, PANEL_N = TILES_N * TILE_N;
const uint ROWS = SUBGROUPS_M * PANEL_M, COLUMNS = SUBGROUPS_N * PANEL_N;
// A strip is one row of a subgroup's tiles. The padding puts its rows in different banks.
const uint STRIP_QUADS = PANEL_N / 4, STRIP_PITCH = STRIP_QUADS + 2;
const uint SUBGROUP_SIZE = gl_WorkGroupSize.x / (SUBGROUPS_M * SUBGROUPS_N);

// Memory is counted in units of 16 bytes.
shared uvec4 stage[SHARED_UNITS];

// The row and column at which this subgroup's sums start.
ivec2 corner_of(Block block) {
    return ivec2(block.row + gl_SubgroupID / SUBGROUPS_N * PANEL_M,
                 block.column + gl_SubgroupID % SUBGROUPS_N * PANEL_N);
}

#ifdef REAL_IS_I32
#define as_sums(bits) ivec4(bits)
#define WRITE_RESIDUES(place, bits) Words(place).at[0] = residues_of_sums(Guard(extras[0]).moduli, block.batch, ivec4(bits));
#else
#define as_sums(bits) uintBitsToFloat(bits)
#define WRITE_RESIDUES(place, bits) {}
#endif

void write_outcome(Block block, int row, int column, uvec4 bits) {
    if (OUTCOME == RESULTS) write_quad(block, row, column, as_sums(bits));
    if (OUTCOME == RESIDUES) WRITE_RESIDUES(operand_address(output_of(block), row, column), bits)
#ifdef REAL_IS_I32
    if (OUTCOME == GUARDS) check_guards(row, column, ivec4(bits));
#else
    if (OUTCOME != SCALED_RESULTS) return;
    ivec4 exponents = scale_exponent(uvec4(row_magnitude(block, row)))
                    + scale_exponent(column_magnitudes(block, column));
    write_chosen(block, row, column, scale(as_sums(bits), -exponents), has_scaled_factors(block, row, column));
#endif
}

// The common case, unrolled: each invocation keeps to one column, and needs no more than an address.
void write_whole_strip(Block block, ivec2 corner, uint first) {
    const uint ROWS_AT_ONCE = CEIL_DIV(SUBGROUP_SIZE, STRIP_QUADS);
    uvec2 own = uvec2(gl_SubgroupInvocationID / STRIP_QUADS, gl_SubgroupInvocationID % STRIP_QUADS);
    Address place = operand_address(output_of(block), corner.x + int(own.x), corner.y + int(4 * own.y));
    UNROLLED(turn, TILE_M / ROWS_AT_ONCE) {
        uvec4 bits = stage[first + (own.x + turn * ROWS_AT_ONCE) * STRIP_PITCH + own.y];
        if (OUTCOME == RESIDUES) WRITE_RESIDUES(place, bits)
        else if (READS_C) store_wide(place, REAL, alpha * as_sums(bits) + beta * load_wide(place, REAL));
        else store_wide(place, REAL, alpha * as_sums(bits));
        place = stride_by(place, int(ROWS_AT_ONCE), c_strides.line, TYPE_OF(C_ACCESS));
    }
}

// Finishes and stores the strip that this subgroup has left in the stage from unit `first` on.
void write_strip(Block block, ivec2 corner, uint first) {
    bool is_simple = OUTCOME == RESULTS ? is_plain() : OUTCOME == RESIDUES;
    bool is_even = SUBGROUP_SIZE % STRIP_QUADS + TILE_M * STRIP_QUADS % SUBGROUP_SIZE == 0;
    if (is_simple && is_even && corner.x + int(TILE_M) <= m && corner.y + int(PANEL_N) <= n) {
        write_whole_strip(block, corner, first);
        return;
    }
    [[dont_unroll]] for (uint quad = gl_SubgroupInvocationID; quad < TILE_M * STRIP_QUADS; quad += SUBGROUP_SIZE) {
        uvec2 own = uvec2(quad / STRIP_QUADS, quad % STRIP_QUADS);
        ivec2 at = corner + ivec2(own.x, 4 * own.y);
        if (at.x < m && at.y < n) write_outcome(block, at.x, at.y, stage[first + own.x * STRIP_PITCH + own.y]);
    }
}

// The layout of a cooperative matrix's elements is opaque, so the sums go out through the stage. On an
// H200 that is faster than storing them directly, even with no epilogue. This is a macro, because an
// array that is passed to a function may leave the registers.
#define WRITE_SUMS(block, sums) \
    [[dont_unroll]] for (uint strip = 0; strip < TILES_M; strip++) { \
        uint first = gl_SubgroupID * TILE_M * STRIP_PITCH; \
        subgroupBarrier(); \
        UNROLLED(i, TILES_M) if (i == strip) UNROLLED(j, TILES_N) { \
            coopMatStore(sums[i][j], stage, first + j * TILE_N / 4, STRIP_PITCH, ROW_MAJOR); \
        } \
        subgroupBarrier(); \
        write_strip(block, corner_of(block) + ivec2(strip * TILE_M, 0), first); \
    }
