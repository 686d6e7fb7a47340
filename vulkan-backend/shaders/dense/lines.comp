// Finds one word for each line of an operand: its largest magnitude, or the sum of its integers.
// If k is cut into slices, their results are combined by integer atomics, which do not depend on
// their order. The output must then start from zero.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(HAS_BLOCKS)
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#include "patch.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ACCESS = F32;
layout(constant_id = 2) const bool SUMS = false;

layout(push_constant) uniform Arguments {
    uint first_group;
    int slice_depth;
    Address source, results;
    Strides strides;
    int lines, depth;
};

shared uint group_results[SWEEP_LINES];

uvec4 own_results = uvec4(0);

// Words that are ordered as the magnitudes are, with NaN above infinity, and zero only for zero.
#if defined(REAL_IS_F64)
uint rank(double value) {
    uvec2 words = unpackDouble2x32(value);
    return words.y & 0x7fffffffu | min(words.x, 1u);
}
#elif defined(REAL_IS_I32)
uint rank(int value) { return value < 0 ? -uint(value) : uint(value); }
#else
uint rank(float value) { return floatBitsToUint(value) & 0x7fffffffu; }
#endif

void include(Patch values) {
    UNROLLED(d, 4) {
        real4 quad = values[d];
        if (SUMS) own_results += uvec4(quad);
        else own_results = max(own_results, uvec4(rank(quad.x), rank(quad.y), rank(quad.z), rank(quad.w)));
    }
}

#define COMBINE(target, word) { if (SUMS) atomicAdd(target, word); else atomicMax(target, word); }

void main() {
    uint blocks = CEIL_DIV(lines, SWEEP_LINES), slices = CEIL_DIV(depth, slice_depth);
    uint batch = GROUP_INDEX / blocks / slices, slice = GROUP_INDEX / blocks % slices;
    Operand operand = operand_slice(Operand(source, strides, ACCESS, lines, depth), batch,
                                    int(slice) * slice_depth, slice_depth);
    uvec2 lane = lanes(ACCESS);
    int line = int(GROUP_INDEX % blocks * SWEEP_LINES + 4 * lane.x), at = int(4 * lane.y);

    if (lane.y == 0) UNROLLED(i, 4) group_results[4 * lane.x + i] = 0;
    while (operand.depth - at >= int(UNROLL - 1) * SWEEP_DEPTH + 4) {
        UNROLLED(u, UNROLL) {
            include(load_patch(operand, line, at, true));
            at += SWEEP_DEPTH;
        }
    }
    for (; at < operand.depth; at += SWEEP_DEPTH) include(load_patch(operand, line, at, false));

    barrier();
    UNROLLED(i, 4) COMBINE(group_results[4 * lane.x + i], own_results[i])
    barrier();
    if (lane.y != 0 || line >= lines) return;
    // Each matrix's results are padded with zeros to whole quads.
    Words target = Words(advance_by(results, int(batch) * ROUND_UP(lines, 4) + line, 2));
    UNROLLED(i, 4) {
        uint result = line + int(i) < lines ? group_results[4 * lane.x + i] : 0;
        if (slices == 1) target.at[i] = result;
        else COMBINE(target.at[i], result)
    }
}
