// Softmax, and layer and RMS normalisation, of rows with no gaps. The target may be the source.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "functions.glsl"
#include "operand.glsl"

layout(local_size_x_id = 0) in;
// Numbered as in `Normalization::ALL`.
const uint SOFTMAX = 0, CAUSAL_SOFTMAX = 1, LAYER = 2, RMS = 3;
layout(constant_id = 1) const uint FUNCTION = SOFTMAX;
// The invocations that share a row.
layout(constant_id = 2) const uint LANES = 1;
layout(constant_id = 3) const uint SOURCE_ACCESS = F32;
layout(constant_id = 4) const uint TARGET_ACCESS = F32;

layout(push_constant) uniform Arguments {
    uint first_group;
    // All the rows, their length, and the rows in one matrix.
    int lines, depth, rows;
    Address source, target;
    real root_of_epsilon;
};

shared real4 partial[gl_WorkGroupSize.x];

int line, seen;

#define EACH_QUAD(end) for (int at = 4 * int(gl_LocalInvocationIndex % LANES); at < end; at += 4 * int(LANES))

real4 quad_at(int at) {
    return operand_quad(Operand(source, Strides(0, depth, 1), SOURCE_ACCESS, lines, depth), line, at);
}

// `quad`, with `other` in the places that the row does not see.
real4 visible(real4 quad, int at, real other) {
    return mix(real4(other), quad, lessThan(at + ivec4(0, 1, 2, 3), ivec4(seen)));
}

// The largest of a row's `own` values, or their sum.
real combine(real4 own, bool is_peak) {
    uint index = gl_LocalInvocationIndex;
    barrier();
    partial[index] = own;
    barrier();
    for (uint live = LANES / 2; live > 0; live /= 2) {
        if (index % LANES < live) {
            own = is_peak ? larger(own, partial[index + live]) : own + partial[index + live];
            partial[index] = own;
        }
        barrier();
    }
    own = partial[index / LANES * LANES];
    own = is_peak ? larger(own, own.zwxy) : own + own.zwxy;
    return is_peak ? larger(own, own.yxwz).x : own.x + own.y;
}

// What a quad becomes before the row's factor is known.
real4 term(int at, real shift, real unit, real mean) {
    precise real4 x = quad_at(at) - shift;
    if (FUNCTION >= LAYER) return visible(x * unit - mean, at, 0);
    return visible(real4(exponential(x.x), exponential(x.y), exponential(x.z), exponential(x.w)), at, 0);
}

void main() {
    line = int(GROUP_INDEX * (gl_WorkGroupSize.x / LANES) + gl_LocalInvocationIndex / LANES);
    int length = uint(line) < uint(lines) ? depth : 0;
    seen = FUNCTION == CAUSAL_SOFTMAX ? length - (rows - 1 - line % rows) : length;

    // Less its first value, a row's mean does not drown its spread. Divided by the peak, no square overflows.
    real shift = FUNCTION == LAYER ? quad_at(0).x : 0, unit = 1, mean = 0;
    real4 own = real4(-INFINITY);
    EACH_QUAD(seen) own = larger(own, visible(FUNCTION >= LAYER ? abs(quad_at(at) - shift) : quad_at(at), at, -INFINITY));
    real peak = combine(own, true);
    if (FUNCTION >= LAYER) unit = 1 / clamp(max(peak, root_of_epsilon), 1e-37, 1e37);
    else shift = peak;

    if (FUNCTION == LAYER) {
        own = real4(0);
        EACH_QUAD(seen) own += term(at, shift, unit, 0);
        mean = combine(own, false) / depth;
    }
    own = real4(0);
    EACH_QUAD(seen) {
        real4 x = term(at, shift, unit, mean);
        own += FUNCTION >= LAYER ? x * x : x;
    }
    real divisor = combine(own, false), margin = root_of_epsilon * unit;
    if (FUNCTION >= LAYER) divisor = square_root(divisor / depth + margin * margin);

    Operand results = Operand(target, Strides(0, depth, 1), TARGET_ACCESS, lines, depth);
    EACH_QUAD(length) {
        store_quad(operand_address(results, line, at), TYPE_OF(TARGET_ACCESS), IS_WIDE(TARGET_ACCESS), 1,
                   depth - at, visible(term(at, shift, unit, mean) / divisor, at, 0));
    }
}
