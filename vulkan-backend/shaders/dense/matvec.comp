// A matrix times a few vectors. It reads A once, and that reading limits its speed.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(HAS_BLOCKS)
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#include "compensated.glsl"
#include "vectors.glsl"

// Whether to carry each sum's rounding error on to its next term, as Kahan does.
layout(constant_id = 13) const bool CAREFUL = false;

real4 errors[COLUMNS];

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

    write_sums(block, lane, at.xy);
}
