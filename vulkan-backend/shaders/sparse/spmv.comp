// A CSR matrix times a vector. A few lanes share each segment.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64, HAS_SHUFFLES)
#ifdef HAS_SHUFFLES
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#include "product.glsl"

#include "lanes.glsl"
#include "segment.glsl"

// A power of two.
layout(constant_id = 10) const uint LANES = 1;
// Entries that a lane has in flight.
layout(constant_id = 11) const uint UNROLL = 4;

shared real sums[gl_WorkGroupSize.x];

// The sum over a segment's lanes, in the first of them. Both ways add in the same order.
real total(real sum) {
#ifdef HAS_SHUFFLES
    if (LANES <= SUBGROUP_SIZE) {
        UNROLLED(level, findMSB(LANES)) sum += subgroupShuffleXor(sum, LANES / 2 >> level);
        return sum;
    }
#endif
    uint lane = INVOCATION % LANES;
    if (IS_COMPLEX) barrier();
    for (uint live = LANES / 2; live > 0; live /= 2) {
        if (lane >= live && lane < 2 * live) sums[INVOCATION] = sum;
        barrier();
        if (lane < live) sum += sums[INVOCATION + live];
    }
    return sum;
}

real2 gather(uint column) {
    return IS_COMPLEX ? load_pair(stride_by(b, int(column), b_strides.x, REAL), REAL) : real2(load_x(column), 0);
}

void main() {
    uint lane = INVOCATION % LANES;
    Segment segment = find_segment(GROUP_INDEX * (gl_WorkGroupSize.x / LANES) + INVOCATION / LANES, 1);
    real4 sum = real4(0);
    for (uint first = segment.start + lane; first < segment.end; first += UNROLL * LANES) {
        // Lanes past the end load the first entry again, so that no load waits for a branch.
        uint columns[UNROLL];
        real2 factors[UNROLL], x[UNROLL];
        UNROLLED(u, UNROLL) {
            uint entry = first + u * LANES < segment.end ? first + u * LANES : first;
            columns[u] = column_of(entry);
            factors[u] = load_value(entry, 0);
        }
        UNROLLED(u, UNROLL) x[u] = first + u * LANES < segment.end ? gather(columns[u]) : real2(0);
        UNROLLED(u, UNROLL) sum = first + u * LANES < segment.end ? multiply_add(factors[u], x[u].xyxy, sum) : sum;
    }
    sum.x = total(sum.x);
    if (IS_COMPLEX) sum.y = total(sum.y);
    if (lane != 0 || segment.row == NONE) return;
    if (!IS_COMPLEX) {
        if (segment.partial == NONE) write_y(segment.row, sum.x);
        else store_real(extra, segment.partial, sum.x);
    } else {
        if (segment.partial == NONE) write_quad(segment.row, 0, sum);
        else store_wide(partial_sums(segment.partial, 0), REAL, sum);
    }
}
