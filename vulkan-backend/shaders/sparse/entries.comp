// Operations with one invocation for each entry of a matrix.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "memory.glsl"

const uint FIND_ROWS = 0, GATHER = 1, NARROW = 2, DIAGONAL = 3, SAMPLE = 4, SCALE = 5, SPREAD = 6;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = 0;
// The type of what is gathered.
layout(constant_id = 2) const uint SOURCE_TYPE = REAL;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    Address target, source;
    // Two more arrays: see each operation.
    Address first, second;
    real alpha, beta;
    int size;
    uint rows;
};

// The last row whose offset, in `first`, is not above `entry`.
uint find_row(uint entry) {
    uint row = 0;
    for (uint step = 1u << findMSB(rows); step > 0; step /= 2) {
        if (row + step < rows && load_word(first, row + step) <= entry) row += step;
    }
    return row;
}

void main() {
    uint entry = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (entry >= count) return;
    if (OPERATION == FIND_ROWS) {
        store_word(target, entry, find_row(entry));
    } else if (OPERATION == GATHER) {
        // `first` has the place of each value in `source`, whose elements are `size` apart.
        Address place = stride_by(source, int(load_word(first, entry)), size, SOURCE_TYPE);
        store_real(target, entry, load(place, SOURCE_TYPE));
    } else if (OPERATION == NARROW) {
        // Two of the words at `first` become one. An odd one out is paired with the buffer's padding.
        uvec2 pair = In8(advance_by(first, int(entry), 3)).at[0];
        store_word(target, entry, pair.x | pair.y << 16);
    } else if (OPERATION == SPREAD) {
        // `target` is a dense matrix whose rows are `size` apart. The other two are the pattern.
        Address row = stride_by(target, int(find_row(entry)), size, REAL);
        store_real(row, load_word(second, entry), load_real(source, entry));
    } else if (OPERATION == SCALE) {
        // `first` has each entry's row or column, and `second` their factors, `size` apart.
        real factor = load(stride_by(second, int(load_word(first, entry)), size, REAL), REAL);
        store_real(target, entry, factor * load_real(source, entry));
    } else {
        int row = int(load_word(first, entry)), column = int(load_word(second, entry));
        if (OPERATION == DIAGONAL) {
            // `size` is the diagonal's offset.
            if (column - row == size) store_real(target, min(row, column), load_real(source, entry));
        } else {
            // `source` is a dense matrix whose rows are `size` apart.
            real result = alpha * load_real(stride_by(source, row, size, REAL), column);
            store_real(target, entry, beta == 0 ? result : result + beta * load_real(target, entry));
        }
    }
}
