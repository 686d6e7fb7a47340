// A matrix in padded slices times a vector. An invocation owns a row of blocks.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "absent.glsl"
#include "product.glsl"

// The side of a block.
layout(constant_id = 8) const uint SIDE = 1;
// If not zero, the matrix is this many diagonals, whose offsets are at `indices`, and has no `tasks`.
layout(constant_id = 9) const uint DIAGONALS = 0;
// Blocks that an invocation has in flight: an even number.
layout(constant_id = 10) const uint UNROLL = 4;
// Whether the tasks have places, at `rows`.
layout(constant_id = 11) const bool SORTED = false;

#include "slice.glsl"

const uint AREA = SIDE * SIDE;

uint columns[UNROLL];

// The columns of the slots from `first` on. That of an absent entry is some column of the matrix.
void find_columns(Slice slice, uint row, uint first) {
    if (DIAGONALS > 0) {
        UNROLLED(u, UNROLL) {
            columns[u] = clamp(int(row + In4(indices).at[min(first + u, DIAGONALS - 1)]), 0, k - 1);
        }
        return;
    }
    bool narrow = slice.base != NONE;
    In4 words = In4(advance_by(indices, int((slice.first_index + (narrow ? first / 2 : first)) * HEIGHT + row % HEIGHT), 2));
    if (narrow) {
        UNROLLED(pair, UNROLL / 2) {
            uint word = first + 2 * pair < slice.width ? words.at[pair * HEIGHT] : 0;
            columns[2 * pair] = slice.base + (word & 0xffffu);
            columns[2 * pair + 1] = slice.base + (word >> 16);
        }
    } else {
        UNROLLED(u, UNROLL) columns[u] = first + u < slice.width ? words.at[u * HEIGHT] : 0;
    }
}

void main() {
    uint task = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (task >= count) return;
    Slice slice = find_slice(tasks, task / HEIGHT);
    uint place = SORTED ? load_place(rows, task) : 0;

    real sums[SIDE];
    UNROLLED(i, SIDE) sums[i] = 0;
    for (uint first = 0; first < slice.width; first += UNROLL) {
        Address block = advance(values, int((slice.first_slot + first) * AREA * HEIGHT + task % HEIGHT), REAL);
        real factors[UNROLL][AREA], x[UNROLL][SIDE];
        UNROLLED(u, UNROLL) UNROLLED(e, AREA) {
            factors[u][e] = first + u < slice.width ? load_near(block, (u * AREA + e) * HEIGHT) : 0;
        }
        find_columns(slice, task, first);
        UNROLLED(u, UNROLL) UNROLLED(j, SIDE) {
            x[u][j] = first + u < slice.width ? load_x(columns[u] * SIDE + j) : 0;
        }
        UNROLLED(e, UNROLL * AREA) {
            uint u = e / AREA, i = e / SIDE % SIDE, j = e % SIDE;
            real factor = factors[u][i * SIDE + j];
            sums[i] = is_absent(factor) ? sums[i] : fma(factor, x[u][j], sums[i]);
        }
    }

    uint row = SORTED ? find_row(place, task) : task;
    if (row == NONE) return;
    UNROLLED(i, SIDE) write_y(row * SIDE + i, sums[i]);
}
