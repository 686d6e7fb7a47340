// What the kernels on matrix cores share: each subgroup's sums, and their way to the output.

#include "fragment.glsl"
#include "product.glsl"

// Tiles for each subgroup, and subgroups for each workgroup.
layout(constant_id = 12) const uint TILES_M = 1;
layout(constant_id = 13) const uint TILES_N = 1;
layout(constant_id = 14) const uint SUBGROUPS_M = 1;
layout(constant_id = 15) const uint SUBGROUPS_N = 1;
// The steps of k in one iteration of the loop. Each kernel says what its buffers are.
layout(constant_id = 16) const uint STEPS = 1;
layout(constant_id = 17) const uint BUFFERS = 1;
layout(constant_id = 18) const uint SHARED_UNITS = 1;
// What the sums stand for, numbered as `Outcome` is.
const uint RESULTS = 0, SCALED_RESULTS = 1, RESIDUES = 2, GUARDS = 3;
layout(constant_id = 19) const uint OUTCOME = RESULTS;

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
const uint STRIP_PITCH = PANEL_N / 4 + 2;

// Memory is counted in units of 16 bytes.
layout(buffer_reference, buffer_reference_align = 16) buffer Units { uvec4 at[]; };
shared uvec4 stage[SHARED_UNITS];

// The row and column at which this subgroup's sums start.
ivec2 corner_of(Block block) {
    return ivec2(block.row + gl_SubgroupID / SUBGROUPS_N * PANEL_M,
                 block.column + gl_SubgroupID % SUBGROUPS_N * PANEL_N);
}

void write_outcome(Block block, int row, int column, uvec4 bits) {
#ifdef REAL_IS_I32
    if (OUTCOME == RESULTS) write_quad(block, row, column, ivec4(bits));
    if (OUTCOME == GUARDS) check_guards(row, column, ivec4(bits));
    if (OUTCOME == RESIDUES) {
        Words(operand_address(output_of(block), row, column)).at[0] =
            residues_of_sums(Guard(extras[0]).moduli, block.batch, ivec4(bits));
    }
#else
    vec4 sums = uintBitsToFloat(bits);
    if (OUTCOME == RESULTS) {
        write_quad(block, row, column, sums);
        return;
    }
    ivec4 exponents = scale_exponent(uvec4(row_magnitude(block, row)))
                    + scale_exponent(column_magnitudes(block, column));
    write_chosen(block, row, column, scale(sums, -exponents), has_scaled_factors(block, row, column));
#endif
}

// Finishes and stores the strip that this subgroup has left in the stage from unit `first` on.
void write_strip(Block block, ivec2 corner, uint first) {
    const uint LANES = gl_WorkGroupSize.x / (SUBGROUPS_M * SUBGROUPS_N), ACROSS = PANEL_N / 4;
    [[dont_unroll]] for (uint quad = gl_SubgroupInvocationID; quad < TILE_M * ACROSS; quad += LANES) {
        ivec2 at = corner + ivec2(quad / ACROSS, quad % ACROSS * 4);
        if (at.x >= m || at.y >= n) continue;
        write_outcome(block, at.x, at.y, stage[first + quad / ACROSS * STRIP_PITCH + quad % ACROSS]);
    }
}

// Whether the tiles can go to the output as they are, since nothing but alpha is applied to them.
bool stores_whole_tiles(Block block) {
    if (READS_C) return false;
    if (OUTCOME != RESULTS || !is_plain()) return false;
    // A tile is addressed in 32 bits.
    bool is_near = uint(c_strides.line) < 1u << 24;
    return is_near && block.row + int(ROWS) <= m && block.column + int(COLUMNS) <= n;
}

// The layout of a cooperative matrix's elements is opaque, so any other epilogue goes through the
// stage. This is a macro, because an array that is passed to a function may leave the registers.
#define WRITE_SUMS(block, sums) { \
    ivec2 corner = corner_of(block); \
    if (stores_whole_tiles(block)) { \
        EACH_TILE { \
            Address tile = operand_address(output_of(block), corner.x + int(i * TILE_M), corner.y + int(j * TILE_N)); \
            coopMatStore(sums[i][j] * alpha, Units(tile).at, 0, c_strides.line / 4, ROW_MAJOR); \
        } \
    } else { \
        uint first = gl_SubgroupID * TILE_M * STRIP_PITCH; \
        [[dont_unroll]] for (uint strip = 0; strip < TILES_M; strip++) { \
            subgroupBarrier(); \
            UNROLLED(i, TILES_M) if (i == strip) UNROLLED(j, TILES_N) { \
                coopMatStore(sums[i][j], stage, first + j * TILE_N / 4, STRIP_PITCH, ROW_MAJOR); \
            } \
            subgroupBarrier(); \
            write_strip(block, corner + ivec2(strip * TILE_M, 0), first); \
        } \
    } \
}
