// Dot products over a semiring. A team of lanes computes one position of the result.
//
// With two sparse factors, the team walks the shorter of the row and the column, and searches the
// longer. A first launch has small teams, and only lists the positions whose walk is long. In a second,
// each of those gets a whole workgroup. The list's order varies, but no result depends on it.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#include "memory.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool B_IS_DENSE = false;
layout(constant_id = 2) const bool HAS_PATTERN = false;

// The rows of a matrix. If it is the transpose of what is stored, `sources` leads to its values.
// A pattern has no values, and each entry counts as one.
struct Lines {
    Address offsets, indices, values, sources;
};

// An array that is not needed has the address zero.
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Operands {
    // The rows of A, and the columns of B. A dense B has only `values`.
    Lines a, b;
    Address mask_offsets, mask_indices;
    // The row and the column of each position. Without them, the positions are all, row by row.
    Address rows, columns;
};

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    Operands operands;
    // The sums, and for a sparse result, a word for each that is set to one if it has a term.
    Address sums, flags;
    // The number of long walks, a word that is set to one if a sum overflows, and the walks' positions.
    Address notes;
    // Down a column and along a row, for a dense B and its result.
    ivec2 b_strides, c_strides;
    uint width, semiring, lanes, longest_walk, takes_long_walks;
    // Whether the mask lists the positions to leave out, and whether this is really Bᵀ·Aᵀ.
    uint is_complemented, is_transposed;
};

#include "semiring.glsl"

const uint NO_TERM = 0, HAS_TERM = 1, TOO_LONG = 2;

struct Partial {
    Sum sum;
    uint state;
};

Partial combine(Partial left, Partial right) {
    return Partial(add(left.sum, right.sum), max(left.state, right.state));
}

#include "team.glsl"

const uint NONE = ~0u;

bool exists(Address array) { return (array.x | array.y) != 0; }

uvec2 span_of(Address offsets, uint line) {
    return uvec2(load_word(offsets, line), load_word(offsets, line + 1));
}

// The place of `index` within a `span` of sorted `indices`, or `NONE`.
uint search(Address indices, uvec2 span, uint index) {
    while (span.x < span.y) {
        uint middle = (span.x + span.y) / 2, found = load_word(indices, middle);
        if (found == index) return middle;
        span = found < index ? uvec2(middle + 1, span.y) : uvec2(span.x, middle);
    }
    return NONE;
}

real value_of(Lines lines, uint entry) {
    if (HAS_PATTERN && !exists(lines.values)) return real(1);
    return load_real(lines.values, exists(lines.sources) ? load_word(lines.sources, entry) : entry);
}

bool is_wanted(uint row, uint column) {
    if (!exists(operands.mask_offsets)) return true;
    uint place = search(operands.mask_indices, span_of(operands.mask_offsets, row), column);
    return (place == NONE) == (is_complemented != 0);
}

Address element(Address origin, ivec2 strides, uint row, uint column) {
    return stride_by(stride_by(origin, int(column), strides.y, REAL), int(row), strides.x, REAL);
}

// One lane's share of a dot product.
Partial walk(uint row, uint column, uint lane) {
    Lines walked = operands.a, other = operands.b;
    uvec2 span = span_of(walked.offsets, row), other_span;
    bool is_swapped = is_transposed != 0;
    if (!B_IS_DENSE) {
        other_span = span_of(other.offsets, column);
        if (other_span.y - other_span.x < span.y - span.x) {
            uvec2 longer = span;
            walked = operands.b, span = other_span;
            other = operands.a, other_span = longer;
            is_swapped = !is_swapped;
        }
    }
    if (span.y - span.x > longest_walk) return Partial(identity(), TOO_LONG);

    Sum sum = identity(), error = Sum(0);
    uint state = NO_TERM;
    for (uint entry = span.x + lane; entry < span.y && !is_absorbing(sum); entry += lanes) {
        uint inner = load_word(walked.indices, entry);
        real right;
        if (B_IS_DENSE) {
            right = load(element(other.values, b_strides, inner, column), REAL);
        } else {
            uint place = search(other.indices, other_span, inner);
            if (place == NONE) continue;
            right = value_of(other, place);
        }
        real left = value_of(walked, entry);
        accumulate(sum, error, multiply(is_swapped ? right : left, is_swapped ? left : right));
        state = HAS_TERM;
    }
    return Partial(sum, state);
}

void main() {
    uint lane = gl_LocalInvocationIndex % lanes;
    uint position = GROUP_INDEX * (gl_WorkGroupSize.x / lanes) + gl_LocalInvocationIndex / lanes;
    if (takes_long_walks != 0) {
        position = position < load_word(notes, 0) ? load_word(notes, position + 2) : NONE;
    }
    uint row = position / width, column = position % width;
    Partial result = Partial(identity(), NO_TERM);
    if (position < count) {
        if (exists(operands.rows)) {
            row = load_word(operands.rows, position);
            column = load_word(operands.columns, position);
        }
        if (is_wanted(row, column)) result = walk(row, column, lane);
    }
    result = team_total(result, lanes);
    if (lane != 0 || position >= count) return;

    real value;
    if (result.state == TOO_LONG) {
        store_word(notes, atomicAdd(Words(notes).at[0], 1) + 2, position);
    } else if (!narrowed(result.sum, value)) {
        atomicOr(Words(notes).at[1], 1);
    } else if (B_IS_DENSE) {
        store(element(sums, c_strides, row, column), REAL, value);
    } else if (result.state == HAS_TERM) {
        store_real(sums, position, value);
        store_word(flags, position, 1);
    }
}
