// Adds up the partial sums of the long rows, in order. A task is (row, first sum, end of the sums).
// One with no sums is skipped.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "compensated.glsl"
#include "product.glsl"

layout(constant_id = 8) const bool IS_VECTOR = false;

void main() {
    uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex, quads = CEIL_DIV(uint(n), 4);
    if (index / quads >= count) return;
    uvec4 task = In16(advance_by(tasks, int(index / quads), 4)).at[0];
    if (task.y == task.z) return;
    int column = int(index % quads * 4);

    const uint IN_FLIGHT = 16;
    real4 sums = real4(0), errors = real4(0);
    for (uint first = task.y; first < task.z; first += IN_FLIGHT) {
        real4 parts[IN_FLIGHT];
        UNROLLED(i, IN_FLIGHT) parts[i] = first + i < task.z ? load_partial(first + i, column, IS_VECTOR) : real4(0);
        UNROLLED(i, IN_FLIGHT - 1) parts[0] += parts[i + 1];
        add_compensated(sums, errors, parts[0]);
    }
    if (IS_VECTOR) write_y(task.x, sums.x);
    else write_quad(task.x, column, sums);
}
