// Copies elements bit for bit, whatever their type, or decodes quantised weights to f32.
// Each may come from a row that an index names.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(HAS_BLOCKS)
#include "operand.glsl"

layout(local_size_x_id = 0) in;
// An element has 2^SHIFT bytes, at most 16.
layout(constant_id = 1) const uint SHIFT = 2;
// The words in an index, or zero if there are no indices.
layout(constant_id = 2) const uint INDEX_WORDS = 0;
layout(constant_id = 3) const uint SOURCE_FORMAT = 0;

layout(push_constant) uniform Arguments {
    uint first_group;
    Address target, source, indices;
    // In bytes.
    Strides target_strides, source_strides, index_strides;
    int row_stride;
    uint lines, depth, rows;
    // The value of each word of a row whose index is out of range.
    uint missing;
};

Address step_by(Address origin, uint count, int bytes) {
    int high, low;
    uint carry;
    imulExtended(int(count), bytes, high, low);
    origin.x = uaddCarry(origin.x, uint(low), carry);
    return Address(origin.x, origin.y + uint(high) + carry);
}

Address locate(Address origin, Strides strides, uvec3 at) {
    return step_by(step_by(step_by(origin, at.x, strides.batch), at.y, strides.line), at.z, strides.depth);
}

uvec4 read(Address from) {
#ifdef HAS_BLOCKS
    uvec4 quad = floatBitsToUint(load_weights(from, SOURCE_FORMAT));
    return SHIFT == 4 ? quad : uvec4(quad[from.x / 4 % 4], quad[from.x / 4 % 4 | 1], 0, 0);
#else
    if (SHIFT == 4) return In16(from).at[0];
    if (SHIFT == 3) return In8(from).at[0].xyxy;
    return uvec4(SHIFT == 2 ? In4(from).at[0] : load_subword(from));
#endif
}

void write(Address to, uvec4 words) {
    if (SHIFT == 4) Out16(to).at[0] = words;
    else if (SHIFT == 3) Out8(to).at[0] = words.xy;
    else if (SHIFT == 2) Words(to).at[0] = words.x;
    else store_subword(to, SHIFT == 1 ? 0xffffu : 0xffu, words.x);
}

void main() {
    uint groups = CEIL_DIV(lines * depth, gl_WorkGroupSize.x);
    uint index = GROUP_INDEX % groups * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    uvec3 at = uvec3(GROUP_INDEX / groups, index / depth, index % depth);
    if (at.y >= lines) return;
    Address from = locate(source, source_strides, at);
    uvec4 words = uvec4(missing);
    if (INDEX_WORDS == 0) {
        words = read(from);
    } else {
        // Read as unsigned, a negative index is above any number of rows.
        In4 row = In4(locate(indices, index_strides, at));
        uint low = row.at[0], high = INDEX_WORDS == 2 ? row.at[1] : 0;
        if (low < rows && high == 0) words = read(step_by(from, low, row_stride));
    }
    write(locate(target, target_strides, at), words);
}
