// Finds the largest magnitude in each line of an operand. If k is cut into slices, their results
// are combined by an integer maximum, which does not depend on their order. The output must then
// start from zero.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "patch.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ACCESS = F32;

layout(push_constant) uniform Arguments {
    uint first_group;
    int slice_depth;
    Address source, magnitudes;
    Strides strides;
    int lines, depth;
    int magnitudes_batch_stride;
};

shared uint largest_in_group[SWEEP_LINES];

uvec4 largest = uvec4(0);

void include(Patch values) {
    UNROLLED(d, 4) largest = max(largest, floatBitsToUint(values[d]) & 0x7fffffffu);
}

void main() {
    uint blocks = CEIL_DIV(lines, SWEEP_LINES), slices = CEIL_DIV(depth, slice_depth);
    uint batch = GROUP_INDEX / blocks / slices, slice = GROUP_INDEX / blocks % slices;
    Operand operand = operand_slice(Operand(source, strides, ACCESS, lines, depth), batch,
                                    int(slice) * slice_depth, slice_depth);
    uvec2 lane = lanes(ACCESS);
    int line = int(GROUP_INDEX % blocks * SWEEP_LINES + 4 * lane.x), at = int(4 * lane.y);

    if (lane.y == 0) UNROLLED(i, 4) largest_in_group[4 * lane.x + i] = 0;
    while (operand.depth - at >= int(UNROLL - 1) * SWEEP_DEPTH + 4) {
        UNROLLED(u, UNROLL) {
            include(load_patch(operand, line, at, true));
            at += SWEEP_DEPTH;
        }
    }
    for (; at < operand.depth; at += SWEEP_DEPTH) include(load_patch(operand, line, at, false));

    barrier();
    UNROLLED(i, 4) atomicMax(largest_in_group[4 * lane.x + i], largest[i]);
    barrier();
    if (lane.y != 0 || line >= lines) return;
    Words target = Words(advance_by(magnitudes, int(batch) * magnitudes_batch_stride + line, 2));
    UNROLLED(i, 4) {
        uint magnitude = line + int(i) < lines ? largest_in_group[4 * lane.x + i] : 0;
        if (slices == 1) target.at[i] = magnitude;
        else atomicMax(target.at[i], magnitude);
    }
}
