// A CSR matrix times a dense one. A few lanes own a segment, and cover a strip of adjacent columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "compensated.glsl"
#include "product.glsl"

#include "segment.glsl"

layout(constant_id = 10) const uint LANES = 1;
// Entries that a lane has in flight, and quads that it sums.
layout(constant_id = 11) const uint UNROLL = 4;
layout(constant_id = 12) const uint QUADS = 1;
// Rows come in groups of this many with the same columns, which share their loads from B.
layout(constant_id = 13) const uint HEIGHT = 1;
// Whether a dense product has left its sums at `extra`. Those that are not finite may have met an
// absent entry, and are summed again.
layout(constant_id = 14) const bool REPAIRS = false;
// Whether rows are long enough to read their entries four at a time, starting at the first aligned
// entry.
layout(constant_id = 15) const bool LONG_ROWS = false;

const uint STRIP = 4 * QUADS * LANES;

// Row by row.
real4 sums[HEIGHT * QUADS];
// A repair does not cut a long row into segments, so it keeps these rounding errors for Kahan's
// summation.
real4 errors[QUADS];

// The column of a lane's quad.
int column_at(int first, uint quad) { return first + int(4 * LANES * quad); }

real4 load_b(uint row, int column) {
    Operand matrix = dense(b, b_strides, B_ACCESS);
    // Any readable column will do for one past the edge, whose sums are never stored.
    if (IS_WIDE(B_ACCESS)) return gather_quad(matrix, row, min(column, n - 1) / 4);
    return operand_quad(matrix, int(row), column);
}

// The entries in flight.
uint columns[UNROLL];
real2 factors[UNROLL][HEIGHT];

void fetch(Segment segment, uint first, uint entries) {
    In4 own_indices = In4(advance_by(indices, int(first), 2));
    UNROLLED(u, UNROLL) columns[u] = NARROW ? column_of(first + min(u, entries - 1)) : u < entries ? own_indices.at[u] : 0;
    UNROLLED(i, HEIGHT) {
        uint own_first = first + i * (segment.end - segment.start);
        UNROLLED(u, UNROLL) factors[u][i] = u < entries ? load_value(own_first, u) : real2(0);
    }
}

void fetch_aligned(uint first) {
    UNROLLED(quad, UNROLL / 4) {
        uvec4 own_indices = In16(advance_by(indices, int(first), 2)).at[quad];
        real4 own_values = VALUE_TYPE == REAL ? load_near_quad(advance(values, int(first), REAL), quad)
                                              : load_values(first + 4 * quad);
        UNROLLED(u, 4) {
            columns[4 * quad + u] = own_indices[u];
            factors[4 * quad + u][0] = real2(own_values[u], 0);
        }
    }
}

// Adds the first `entries` of those that have been fetched.
void accumulate(uint entries, int column) {
    real4 quads[UNROLL][QUADS];
    UNROLLED(e, UNROLL * QUADS) {
        uint u = e / QUADS, q = e % QUADS;
        quads[u][q] = u < entries ? load_b(columns[u], column_at(column, q)) : real4(0);
    }
    if (REPAIRS) {
        UNROLLED(e, UNROLL * QUADS) {
            uint u = e / QUADS, q = e % QUADS;
            add_compensated(sums[q], errors[q], factors[u][0].x * quads[u][q]);
        }
        return;
    }
    UNROLLED(e, UNROLL * HEIGHT * QUADS) {
        uint u = e / (HEIGHT * QUADS), s = e % (HEIGHT * QUADS);
        sums[s] = multiply_add(factors[u][s / QUADS], quads[u][s % QUADS], sums[s]);
    }
}

// Takes the dense product's sums if they are all finite.
bool take_dense_sums(uint row, int column) {
    real4 dense_sums[QUADS];
    bool finite = true;
    UNROLLED(q, QUADS) {
        int at = column_at(column, q);
        dense_sums[q] = at < n ? mix(real4(0), load_partial(row, at, n == 1), lessThan(at + ivec4(0, 1, 2, 3), ivec4(n))) : real4(0);
        finite = finite && !any(isnan(dense_sums[q])) && !any(isinf(dense_sums[q]));
    }
    if (finite) UNROLLED(q, QUADS) sums[q] = dense_sums[q];
    return finite;
}

void main() {
    // One strip is finished before the next starts, so that the cache holds more of B's rows.
    uint groups = CEIL_DIV(count, gl_WorkGroupSize.x / LANES);
    uint task = GROUP_INDEX % groups * (gl_WorkGroupSize.x / LANES) + gl_LocalInvocationIndex / LANES;
    int column = int(GROUP_INDEX / groups * STRIP + 4 * (gl_LocalInvocationIndex % LANES));
    Segment segment = find_segment(task, HEIGHT);
    if (segment.row == NONE || column >= n) return;

    UNROLLED(s, HEIGHT * QUADS) sums[s] = real4(0);
    UNROLLED(q, QUADS) errors[q] = real4(0);
    uint entry = segment.start;
    if (REPAIRS) entry = take_dense_sums(segment.row, column) ? segment.end : entry;
    uint unaligned = LONG_ROWS ? min(-entry % 4, segment.end - entry) : 0;
    if (unaligned > 0) {
        fetch(segment, entry, unaligned);
        accumulate(unaligned, column);
    }
    for (entry += unaligned; entry + UNROLL <= segment.end; entry += UNROLL) {
        if (LONG_ROWS) fetch_aligned(entry);
        else fetch(segment, entry, UNROLL);
        accumulate(UNROLL, column);
    }
    if (entry < segment.end) {
        fetch(segment, entry, segment.end - entry);
        accumulate(segment.end - entry, column);
    }

    UNROLLED(s, HEIGHT * QUADS) {
        int at = column_at(column, s % QUADS);
        if (at >= n) continue;
        if (segment.partial == NONE) write_quad(segment.row + s / QUADS, at, sums[s]);
        else store_wide(partial_sums(segment.partial, at), REAL, sums[s]);
    }
}
