// Adds up the slices of a product that was cut along k, in a fixed order, and applies the epilogue.
// Here `a` holds the partial sums and `k` counts them; with none, only the epilogue is left.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "product.glsl"

void main() {
    uint quads = CEIL_DIV(uint(n), 4), groups = CEIL_DIV(uint(m) * quads, gl_WorkGroupSize.x);
    uint index = GROUP_INDEX % groups * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    Block block = Block(GROUP_INDEX / groups, 0, int(index / quads), int(index % quads * 4));
    if (block.row >= m) return;

    int first = int(block.batch) * k * a_strides.batch + block.row * a_strides.line + block.column;
    const int IN_FLIGHT = 8;
    real4 sums = real4(0);
    for (int slice = 0; slice < k; slice += IN_FLIGHT) {
        real4 parts[IN_FLIGHT];
        UNROLLED(i, IN_FLIGHT) {
            Address part = advance(a, first + (slice + int(i)) * a_strides.batch, REAL);
            parts[i] = slice + int(i) < k ? load_wide(part, REAL) : real4(0);
        }
        sums += ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
    }
    write_quad(block, block.row, block.column, sums);
}
