// Copies elements bit for bit, whatever their type.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "operand.glsl"

layout(local_size_x_id = 0) in;
// An element has 2^SHIFT bytes, at most 16.
layout(constant_id = 1) const uint SHIFT = 2;

layout(push_constant) uniform Arguments {
    uint first_group;
    Address target, source;
    // In bytes.
    Strides target_strides, source_strides;
    uint lines, depth;
};

Address locate(Address origin, Strides strides, uvec3 at) {
    UNROLLED(axis, 3) {
        int high, low;
        uint carry;
        imulExtended(int(at[axis]), ivec3(strides.batch, strides.line, strides.depth)[axis], high, low);
        origin.x = uaddCarry(origin.x, uint(low), carry);
        origin.y += uint(high) + carry;
    }
    return origin;
}

void main() {
    uint groups = CEIL_DIV(lines * depth, gl_WorkGroupSize.x);
    uint index = GROUP_INDEX % groups * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    uvec3 at = uvec3(GROUP_INDEX / groups, index / depth, index % depth);
    if (at.y >= lines) return;
    Address to = locate(target, target_strides, at), from = locate(source, source_strides, at);
    if (SHIFT == 4) Out16(to).at[0] = In16(from).at[0];
    else if (SHIFT == 3) Out8(to).at[0] = In8(from).at[0];
    else if (SHIFT == 2) Words(to).at[0] = In4(from).at[0];
    else store_subword(to, SHIFT == 1 ? 0xffffu : 0xffu, load_subword(from));
}
