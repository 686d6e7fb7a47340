// A CSR matrix times a dense one. A few lanes own a segment, and cover a strip of adjacent columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "product.glsl"

#include "segment.glsl"

layout(constant_id = 9) const uint LANES = 1;
// Entries that a lane has in flight, and quads that it sums.
layout(constant_id = 10) const uint UNROLL = 4;
layout(constant_id = 11) const uint QUADS = 1;
// Rows come in groups of this many with the same columns, which share their loads from B.
layout(constant_id = 12) const uint HEIGHT = 1;
// Whether a dense product has left its sums at `extra`. Those that are not finite may have met an
// absent entry, and are summed again.
layout(constant_id = 13) const bool REPAIRS = false;

const uint STRIP = 4 * QUADS * LANES;

real4 sums[HEIGHT][QUADS];

// The column of a lane's quad.
int column_at(int first, uint quad) { return first + int(4 * LANES * quad); }

real4 load_b(uint row, int column) {
    Operand matrix = dense(b, b_strides, B_ACCESS);
    // Any readable column will do for one past the edge, whose sums are never stored.
    if (IS_WIDE(B_ACCESS)) return load_wide(operand_address(matrix, int(row), min(column, (n - 1) & ~3)), REAL);
    return operand_quad(matrix, int(row), column);
}

// Adds `entries` entries from `first` on.
void accumulate(Segment segment, uint first, uint entries, int column) {
    real factors[UNROLL][HEIGHT];
    real4 quads[UNROLL][QUADS];
    uint rows[UNROLL];
    UNROLLED(u, UNROLL) {
        uint entry = first + min(u, entries - 1);
        rows[u] = column_of(entry);
        UNROLLED(i, HEIGHT) factors[u][i] = load_real(values, entry + i * (segment.end - segment.start));
    }
    UNROLLED(u, UNROLL) UNROLLED(q, QUADS) {
        quads[u][q] = u < entries ? load_b(rows[u], column_at(column, q)) : real4(0);
    }
    UNROLLED(u, UNROLL) UNROLLED(i, HEIGHT) UNROLLED(q, QUADS) {
        sums[i][q] = fma(real4(u < entries ? factors[u][i] : 0), quads[u][q], sums[i][q]);
    }
}

// Takes the dense product's sums if they are all finite.
bool take_dense_sums(uint row, int column) {
    real4 dense_sums[QUADS];
    bool finite = true;
    UNROLLED(q, QUADS) {
        int at = column_at(column, q);
        dense_sums[q] = at < n ? mix(real4(0), load_partial(row, at), lessThan(at + ivec4(0, 1, 2, 3), ivec4(n))) : real4(0);
        finite = finite && !any(isnan(dense_sums[q])) && !any(isinf(dense_sums[q]));
    }
    if (finite) UNROLLED(q, QUADS) sums[0][q] = dense_sums[q];
    return finite;
}

void main() {
    // One strip is finished before the next starts, so that the cache holds more of B's rows.
    uint groups = CEIL_DIV(count, gl_WorkGroupSize.x / LANES);
    uint task = GROUP_INDEX % groups * (gl_WorkGroupSize.x / LANES) + gl_LocalInvocationIndex / LANES;
    int column = int(GROUP_INDEX / groups * STRIP + 4 * (gl_LocalInvocationIndex % LANES));
    Segment segment = find_segment(task, HEIGHT);
    if (segment.row == NONE || column >= n) return;

    UNROLLED(i, HEIGHT) UNROLLED(q, QUADS) sums[i][q] = real4(0);
    uint entry = REPAIRS && take_dense_sums(segment.row, column) ? segment.end : segment.start;
    for (; entry + UNROLL <= segment.end; entry += UNROLL) accumulate(segment, entry, UNROLL, column);
    if (entry < segment.end) accumulate(segment, entry, segment.end - entry, column);

    UNROLLED(i, HEIGHT) UNROLLED(q, QUADS) {
        int at = column_at(column, q);
        if (at >= n) continue;
        if (segment.partial == NONE) write_quad(segment.row + i, at, sums[i][q]);
        else store_wide(partial_sums(segment.partial, at), REAL, sums[i][q]);
    }
}
