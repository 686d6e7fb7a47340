// What the kernels for a few vectors share: each invocation's sums, and their way to the output.

#include "product.glsl"

#include "patch.glsl"

layout(constant_id = 12) const uint COLUMNS = 1;

shared real4 partial_sums[LINE_LANES * DEPTH_LANES];

// Four rows of each column.
real4 sums[COLUMNS];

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

// Adds up the depth lanes, and writes the results from the row and column `at` on.
void write_sums(Block block, uvec2 lane, ivec2 at) {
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
