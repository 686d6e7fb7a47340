// Rewrites an operand as panels of f16 fragments, padded with zeros.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "fragment.glsl"
#include "operand.glsl"
#include "scaling.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ACCESS = F32;
layout(constant_id = 2) const bool IS_LEFT = true;
layout(constant_id = 3) const uint PANEL_FRAGMENTS = 1;
// A workgroup takes a block of this size, which is longer in the direction that memory runs.
layout(constant_id = 4) const uint BLOCK_LINES = 32;
layout(constant_id = 5) const uint BLOCK_DEPTH = 64;

layout(push_constant) uniform Arguments {
    uint first_group;
    int magnitudes_batch_stride;
    Address source, magnitudes, target;
    Strides strides;
    int lines, depth;
    // The packed operand's size.
    uint panels, steps;
};

const uint FRAGMENT_LINES = IS_LEFT ? TILE_M : TILE_N, UNITS = IS_LEFT ? UNITS_A : UNITS_B;

// The block is staged as it lies in memory: `RUNS` runs of `QUADS` quads, and 16 bytes of padding.
const uint RUNS = ALONG_K(ACCESS) ? BLOCK_LINES : BLOCK_DEPTH;
const uint QUADS = (ALONG_K(ACCESS) ? BLOCK_DEPTH : BLOCK_LINES) / 4, PITCH = QUADS + 2;
const uint LOADS = RUNS * QUADS / gl_WorkGroupSize.x;
shared uvec2 stage[PLANES * RUNS * PITCH];

uvec2 to_f16(vec4 quad) {
    return uvec2(packFloat2x16(f16vec2(quad.xy)), packFloat2x16(f16vec2(quad.zw)));
}

// The line and depth of a quad of the block.
ivec2 position(uint quad) {
    ivec2 at = ivec2(quad / QUADS, quad % QUADS * 4);
    return ALONG_K(ACCESS) ? at : at.yx;
}

void fill_stage(uint batch, ivec2 corner) {
    Operand operand = operand_slice(Operand(source, strides, ACCESS, lines, depth), batch, 0, depth);
    bool inner = corner.x + int(BLOCK_LINES) <= lines && corner.y + int(BLOCK_DEPTH) <= depth;
    vec4 quads[LOADS];
    if (inner) {
        UNROLLED(i, LOADS) {
            ivec2 at = corner + position(gl_LocalInvocationIndex + i * gl_WorkGroupSize.x);
            quads[i] = operand_inner_quad(operand, operand_address(operand, at.x, at.y), at.x);
        }
    } else {
        UNROLLED(i, LOADS) {
            ivec2 at = corner + position(gl_LocalInvocationIndex + i * gl_WorkGroupSize.x);
            quads[i] = operand_quad(operand, at.x, at.y);
        }
    }

    UNROLLED(i, LOADS) {
        uint quad = gl_LocalInvocationIndex + i * gl_WorkGroupSize.x;
        uint slot = quad / QUADS * PITCH + quad % QUADS;
        if (!SCALED) {
            stage[slot] = to_f16(quads[i]);
            continue;
        }
        int line = readable_line(operand, corner.x + position(quad).x);
        Address own = advance_by(magnitudes, int(batch) * magnitudes_batch_stride + line, 2);
        uvec4 magnitude = ALONG_K(ACCESS) ? uvec4(In4(own).at[0]) : In16(own).at[0];
        vec4 scaled = scale(quads[i], scale_exponent(magnitude));
        // Rounds to the 11 bits of an f16 by integer arithmetic, since compilers remove a
        // conversion to f16 and back.
        vec4 high = uintBitsToFloat(floatBitsToUint(scaled) + 0x1000u & ~0x1fffu);
        stage[slot] = to_f16(high);
        if (PLANES == 2) stage[(PLANES - 1) * RUNS * PITCH + slot] = to_f16(scaled - high);
    }
}

void write_fragment(uint slot, Units units) {
    uvec4 words;
    if (IS_LEFT) {
        FragmentA fragment;
        if (ALONG_K(ACCESS)) coopMatLoad(fragment, stage, slot, PITCH, ROW_MAJOR);
        else coopMatLoad(fragment, stage, slot, PITCH, COLUMN_MAJOR);
        if (in_register_order()) TO_WORDS(words, fragment);
        else coopMatStore(fragment, units.at, 0, TILE_K / 8, ROW_MAJOR);
        words = words.A_WORDS;
    } else {
        FragmentB fragment;
        if (ALONG_K(ACCESS)) coopMatLoad(fragment, stage, slot, PITCH, COLUMN_MAJOR);
        else coopMatLoad(fragment, stage, slot, PITCH, ROW_MAJOR);
        if (in_register_order()) TO_WORDS(words, fragment);
        else coopMatStore(fragment, units.at, 0, TILE_K / 8, COLUMN_MAJOR);
    }
    if (in_register_order()) units.at[gl_SubgroupInvocationID] = words;
}

void main() {
    uvec2 blocks = uvec2(CEIL_DIV(panels * PANEL_FRAGMENTS * FRAGMENT_LINES, BLOCK_LINES),
                         CEIL_DIV(steps * TILE_K, BLOCK_DEPTH));
    uint batch = GROUP_INDEX / (blocks.x * blocks.y), index = GROUP_INDEX % (blocks.x * blocks.y);
    uvec2 block = ALONG_K(ACCESS) ? uvec2(index / blocks.y, index % blocks.y)
                                  : uvec2(index % blocks.x, index / blocks.x);
    uvec2 corner = block * uvec2(BLOCK_LINES, BLOCK_DEPTH);
    fill_stage(batch, ivec2(corner));
    barrier();

    const uint ACROSS = BLOCK_LINES / FRAGMENT_LINES, FRAGMENTS = ACROSS * (BLOCK_DEPTH / TILE_K);
    for (uint i = gl_SubgroupID; i < FRAGMENTS; i += gl_NumSubgroups) {
        uint line = i % ACROSS * FRAGMENT_LINES, at = i / ACROSS * TILE_K;
        uint fragment = (corner.x + line) / FRAGMENT_LINES, step = (corner.y + at) / TILE_K;
        uint panel = fragment / PANEL_FRAGMENTS;
        if (panel >= panels || step >= steps) continue;

        uint slot = ALONG_K(ACCESS) ? line * PITCH + at / 4 : at * PITCH + line / 4;
        UNROLLED(plane, PLANES) {
            uint row = ((batch * panels + panel) * steps + step) * PLANES + plane;
            uint unit = (row * PANEL_FRAGMENTS + fragment % PANEL_FRAGMENTS) * UNITS;
            write_fragment(plane * RUNS * PITCH + slot, Units(advance_by(target, int(unit), 4)));
        }
    }
}
