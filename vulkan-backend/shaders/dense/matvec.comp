// A matrix times a few vectors. It reads A once, and that reading limits its speed.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#include "compensated.glsl"
#include "product.glsl"

#include "patch.glsl"

layout(constant_id = 12) const uint COLUMNS = 1;
// Whether to carry each sum's rounding error on to its next term, as Kahan does.
layout(constant_id = 13) const bool CAREFUL = false;

shared real4 partial_sums[LINE_LANES * DEPTH_LANES];

// Four rows of each column.
real4 sums[COLUMNS], errors[COLUMNS];

void accumulate(Operand matrix, Operand vectors, ivec3 at, bool inner) {
    Patch values = load_patch(matrix, at.x, at.z, inner);
    UNROLLED(j, COLUMNS) {
        int column = min(at.y + int(j), n - 1);
        real4 x = inner ? operand_inner_quad(vectors, operand_address(vectors, column, at.z), column)
                        : operand_quad(vectors, column, at.z);
        real4 sum = CAREFUL ? real4(0) : sums[j];
        UNROLLED(d, 4) sum = fma(values[d], real4(x[d]), sum);
        if (CAREFUL) add_compensated(sums[j], errors[j], sum);
        else sums[j] = sum;
    }
}

// The total over the depth lanes, in the first of them.
real4 total(real4 sum, uint depth_lane) {
    uint index = gl_LocalInvocationIndex;
    for (uint live = DEPTH_LANES / 2; live > 0; live /= 2) {
        if (depth_lane >= live && depth_lane < 2 * live) partial_sums[index] = sum;
        barrier();
        if (depth_lane < live) sum += partial_sums[index + live * depth_lane_distance(A_ACCESS)];
    }
    return sum;
}

void main() {
    Block block = find_block(SWEEP_LINES, COLUMNS);
    Operand matrix = factor(block, LEFT), vectors = factor(block, RIGHT);
    uvec2 lane = lanes(A_ACCESS);
    ivec3 at = ivec3(block.row + 4 * lane.x, block.column, 4 * lane.y);

    UNROLLED(j, COLUMNS) sums[j] = errors[j] = real4(0);
    while (matrix.depth - at.z >= int(UNROLL - 1) * SWEEP_DEPTH + 4) {
        UNROLLED(u, UNROLL) {
            accumulate(matrix, vectors, at, true);
            at.z += SWEEP_DEPTH;
        }
    }
    for (; at.z < matrix.depth; at.z += SWEEP_DEPTH) accumulate(matrix, vectors, at, false);

    // The sums take turns at the front. Indexing them by `j` would take them out of the registers.
    [[dont_unroll]] for (uint j = 0; j < COLUMNS; j++) {
        if (j > 0) barrier();
        real4 first = total(sums[0], lane.y);
        UNROLLED(next, COLUMNS - 1) sums[next] = sums[next + 1];
        sums[COLUMNS - 1] = first;
    }
    if (lane.y != 0) return;
    [[dont_unroll]] for (int row = at.x; row < min(at.x + 4, m); row++) {
        UNROLLED(j, CEIL_DIV(COLUMNS, 4)) {
            real4 quad;
            UNROLLED(e, 4) quad[e] = sums[min(4 * j + e, COLUMNS - 1)].x;
            if (at.y + int(4 * j) < n) write_quad(block, row, at.y + int(4 * j), quad);
        }
        UNROLLED(j, COLUMNS) sums[j] = sums[j].yzwx;
    }
}
