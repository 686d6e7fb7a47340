// A CSR matrix times a vector, whatever the lengths of its rows. Each team of lanes takes an equal
// stretch of the entries, a quad to a lane at each turn, and sums them up to the marks that end
// the rows. The rows that cross from one stretch to the next are left to `finish.comp`.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64, HAS_SHUFFLES)
#ifdef HAS_SHUFFLES
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#include "product.glsl"

#include "lanes.glsl"
#include "marks.glsl"

// Whether `rows` lists the rows that have entries. Otherwise all of them do.
layout(constant_id = 8) const bool SKIPS_ROWS = false;
// Whether the indices are those that `marks.comp` narrows.
layout(constant_id = 9) const bool NARROW = false;
// If not zero, the indices are those of `popular.comp`, and this many elements of x precede `extra`.
layout(constant_id = 10) const uint POPULAR = 0;

const uint MOST_LANES = 32, SIZE = gl_WorkGroupSize.x;

// `tasks` has the marks, `count` is the number of entries, and `longest` that in a stretch.
#define stretch longest

shared real popular[POPULAR > 0 ? POPULAR : 1];

#ifdef HAS_SHUFFLES
// Narrower subgroups make more teams, which leaves the last workgroups with nothing to do.
#define LANES min(SUBGROUP_SIZE, MOST_LANES)
#define from_below(value, distance) subgroupShuffle(value, gl_SubgroupInvocationID - (distance))
#else
#define LANES MOST_LANES
shared real exchanged[SIZE];

real from_below(real value, uint distance) {
    barrier();
    exchanged[INVOCATION] = value;
    barrier();
    return exchanged[INVOCATION - distance];
}
#endif

// A lane's four entries.
struct Quad {
    uvec4 columns;
    real4 factors;
    // A bit for each entry that ends its row, and the rank of the first entry's row.
    uvec2 marks;
};

// Entries past the end of the matrix are read from its last quad, and end no row.
Quad fetch(uint first, uint base, uint wanted) {
    uint entry = min(wanted, (count - 1) / 4 * 4);
    Address start = NARROW ? advance_by(indices, int(ROUND_UP(CEIL_DIV(count, stretch), 32)), 2) : indices;
    Quad quad;
    if (NARROW && base != NONE) quad.columns = In8(advance_by(start, int(first + (entry - first) / 2), 2)).at[0].xxyy;
    else quad.columns = In16(advance_by(start, int(entry), 2)).at[0];
    quad.factors = load_values(entry);
    quad.marks = find_marks(tasks, count, entry);
    quad.marks.x &= wanted == entry ? 15 : 0;
    if (NARROW && base != NONE) quad.columns = base + (quad.columns >> uvec4(0, 16, 0, 16) & 0xffffu);
    return quad;
}

// The last quad may end in arbitrary words, so a column is kept within bounds.
real gather(uint column) {
    if (POPULAR > 0 && int(column) < 0) return popular[min(column & 0x7fffffffu, POPULAR - 1)];
    return load_x(min(column, k - 1));
}

// Given what each lane has summed since its last mark, what the lanes up to the one before this
// have summed of this lane's first row. The first lane gets what the whole team leaves unfinished.
real sum_of_earlier_lanes(real open, bool has_mark, uint lane, uint lanes) {
    // A float, so that one function exchanges both values.
    float is_closed = float(has_mark);
    UNROLLED(level, findMSB(MOST_LANES)) {
        uint distance = lane >= 1u << level ? 1u << level : 0;
        real earlier = from_below(open, distance);
        float was_closed = float(from_below(is_closed, distance));
        if (distance > 0 && is_closed == 0) {
            open += earlier;
            is_closed = was_closed;
        }
    }
    return from_below(open, lane == 0 ? 1 - lanes : 1);
}

void main() {
    uint lanes = LANES, lane = INVOCATION % lanes, stretches = CEIL_DIV(count, stretch);
    uint number = GROUP_INDEX * (SIZE / lanes) + INVOCATION / lanes, first = min(number, stretches - 1) * stretch;
    uint base = NARROW ? load_word(indices, first / stretch) : NONE, first_rank = find_marks(tasks, count, first).y;
    if (POPULAR > 0) {
        Address source = advance(extra, -int(POPULAR), REAL);
        for (uint at = gl_LocalInvocationIndex; at < POPULAR; at += SIZE) popular[at] = load_near(source, at);
        barrier();
    }
#ifdef HAS_SHUFFLES
    if (number >= stretches) return;
#endif

    real carry = 0;
    uint rank = 0;
    for (uint done = 0; done < stretch; done += 4 * lanes) {
        Quad quad = fetch(first, base, first + done + 4 * lane);
        real4 x = real4(gather(quad.columns.x), gather(quad.columns.y), gather(quad.columns.z), gather(quad.columns.w));

        uint ends = number < stretches ? quad.marks.x : 0, targets[4];
        real sums[4], open = lane == 0 ? carry : 0;
        rank = quad.marks.y;
        UNROLLED(i, 4) {
            bool is_last = (ends >> i & 1) != 0;
            targets[i] = rank == first_rank ? NONE : SKIPS_ROWS && is_last ? load_word(rows, rank) : rank;
            rank += uint(is_last);
        }
        UNROLLED(i, 4) {
            sums[i] = fma(quad.factors[i], x[i], open);
            open = (ends >> i & 1) != 0 ? 0 : sums[i];
        }
        carry = sum_of_earlier_lanes(open, ends != 0, lane, lanes);
        UNROLLED(i, 4) {
            if ((ends >> i & 1) == 0) continue;
            real sum = lane > 0 && (ends & (1u << i) - 1) == 0 ? carry + sums[i] : sums[i];
            if (targets[i] == NONE) store_real(extra, 2 * number, sum);
            else write_y(targets[i], sum);
        }
    }
    if (number + 1 >= stretches) return;
    if (lane == 0) store_real(extra, 2 * number + 1, carry);
    if (lane == lanes - 1 && rank == first_rank) store_real(extra, 2 * number, 0);
}
