// Operations with one invocation for each entry of a matrix.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "absent.glsl"

const uint FIND_ROWS = 0, SCATTER = 1, MARK_ABSENT = 2, DIAGONAL = 3, SAMPLE = 4, SCALE = 5;

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = 0;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    Address target, source;
    // Two more arrays: see each operation.
    Address first, second;
    real alpha, beta;
    int size;
};

// The last row whose offset, in `first`, is not above `entry`. There are `size` rows.
uint find_row(uint entry) {
    uint row = 0;
    for (uint step = 1u << findMSB(size); step > 0; step /= 2) {
        if (row + step < size && load_word(first, row + step) <= entry) row += step;
    }
    return row;
}

// The word of a value that tells whether it is absent.
Address high_word(uint slot) { return advance_by(advance(target, int(slot), REAL), REAL == F64 ? 1 : 0, 2); }

void main() {
    uint entry = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (entry >= count) return;
    if (OPERATION == FIND_ROWS) {
        store_word(target, entry, find_row(entry));
    } else if (OPERATION == MARK_ABSENT) {
        store_word(high_word(entry), 0, ABSENT);
    } else if (OPERATION == SCATTER) {
        // `first` has each entry's slot, if any. A stored NaN must not pass for an absent entry.
        uint slot = load_word(first, entry);
        if (slot == ~0u) return;
        real value = load_real(source, entry);
        if (is_absent(value)) store_word(high_word(slot), 0, ABSENT + 1);
        else store_real(target, slot, value);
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
