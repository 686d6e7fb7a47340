// A workgroup that sweeps a few lines of an operand along k, for kernels bound by memory.
// Each invocation takes patches of four lines by four steps of k.

#include "operand.glsl"

#define Patch real4[4]

layout(constant_id = 9) const uint LINE_LANES = 1;
layout(constant_id = 10) const uint DEPTH_LANES = 1;
// Patches that an invocation has in flight.
layout(constant_id = 11) const uint UNROLL = 1;

const int SWEEP_LINES = int(4 * LINE_LANES), SWEEP_DEPTH = int(4 * DEPTH_LANES);

// This invocation's line lane and depth lane. Neighbours read neighbouring memory.
uvec2 lanes(uint access) {
    uint index = gl_LocalInvocationIndex;
    return ALONG_K(access) ? uvec2(index / DEPTH_LANES, index % DEPTH_LANES)
                           : uvec2(index % LINE_LANES, index / LINE_LANES);
}

// How far apart the invocations of adjacent depth lanes are.
uint depth_lane_distance(uint access) { return ALONG_K(access) ? 1 : LINE_LANES; }

// Quad `d` of the result holds the four lines at `depth + d`. An `inner` patch must not cross
// the end of k.
Patch load_patch(Operand operand, int line, int depth, bool inner) {
    Patch quads;
    UNROLLED(i, 4) {
        ivec2 at = ALONG_K(operand.access) ? ivec2(line + i, depth) : ivec2(line, depth + i);
        if (inner) {
            at.x = readable_line(operand, at.x);
            quads[i] = operand_inner_quad(operand, operand_address(operand, at.x, at.y), at.x);
        } else {
            quads[i] = operand_quad(operand, at.x, at.y);
        }
    }
    if (!ALONG_K(operand.access)) return quads;
    Patch transposed;
    UNROLLED(d, 4) transposed[d] = real4(quads[0][d], quads[1][d], quads[2][d], quads[3][d]);
    return transposed;
}
