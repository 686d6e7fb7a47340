// Batches of matrices of one shape, walked together quad by quad.

#include "operand.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OPERATION = 0;
// Quads that an invocation has in flight.
layout(constant_id = 2) const uint UNROLL = 1;

// The line and depth of a matrix's `index`-th quad.
ivec2 locate(uint index, int lines, int depth) {
    uint quads = CEIL_DIV(uint(depth), 4);
    if (lines == 1) return index < quads ? ivec2(0, 4 * index) : ivec2(1, 0);
    return ivec2(index / quads, index % quads * 4);
}
