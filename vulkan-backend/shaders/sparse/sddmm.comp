// The entries of A·B that a pattern picks. A team of lanes takes a run of entries and spreads along
// k, so the work is even whatever the rows' lengths, and entries of one row share their loads of A.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(REAL_IS_F64)
#include "operand.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint A_ACCESS = REAL;
layout(constant_id = 2) const uint B_ACCESS = REAL;
layout(constant_id = 3) const uint LANES = 8;
// Entries for each team: a multiple of four.
layout(constant_id = 4) const uint RUN = 8;
// If not zero, both factors are wide, and the lanes cover k in exactly this many iterations.
layout(constant_id = 5) const uint TURNS = 0;
// If not zero, k is so long that each lane sums this much of it at a time, from zero.
layout(constant_id = 6) const int BLOCK = 0;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    Address rows, columns, values, a, b;
    real alpha, beta;
    // The lines are the rows of A and the columns of B.
    Strides a_strides, b_strides;
    int k, last_row;
};

const uint TEAMS = gl_WorkGroupSize.x / LANES, PITCH = LANES + 1;

shared real partial_sums[TEAMS * RUN * PITCH];

// The team's entries.
int row[RUN], column[RUN];
real sums[RUN];

real4 load_line(Operand operand, int line, int depth) {
    if (TURNS > 0) return gather_quad(operand, line, depth / 4);
    return operand_quad(operand, line, depth);
}

real add_dot(real sum, real4 x, real4 y) {
    return fma(x.w, y.w, fma(x.z, y.z, fma(x.y, y.y, fma(x.x, y.x, sum))));
}

// Adds the terms at `depth` to each entry's sum.
void accumulate(int depth) {
    Operand left = Operand(a, a_strides, A_ACCESS, 0x7fffffff, k);
    Operand right = Operand(b, b_strides, B_ACCESS, 0x7fffffff, k);
    real4 lefts[RUN], rights[RUN];
    UNROLLED(u, RUN) rights[u] = load_line(right, column[u], depth);
    lefts[0] = load_line(left, row[0], depth);
    if (row[0] == row[RUN - 1]) {
        UNROLLED(u, RUN) sums[u] = add_dot(sums[u], lefts[0], rights[u]);
        return;
    }
    UNROLLED(u, RUN - 1) lefts[u + 1] = load_line(left, row[u + 1], depth);
    UNROLLED(u, RUN) sums[u] = add_dot(sums[u], lefts[u], rights[u]);
}

void accumulate_in_blocks(uint lane) {
    real totals[RUN];
    UNROLLED(u, RUN) totals[u] = 0;
    for (int start = 0; start < k; start += BLOCK) {
        for (int depth = start + int(4 * lane); depth < min(start + BLOCK, k); depth += int(4 * LANES)) accumulate(depth);
        UNROLLED(u, RUN) {
            totals[u] += sums[u];
            sums[u] = 0;
        }
    }
    UNROLLED(u, RUN) sums[u] = totals[u];
}

void main() {
    uint team = gl_LocalInvocationIndex / LANES, lane = gl_LocalInvocationIndex % LANES;
    uint first_of_group = GROUP_INDEX * TEAMS * RUN, first = first_of_group + team * RUN;
    UNROLLED(quad, RUN / 4) {
        // Reading a whole quad is safe, since buffers end on a quad's boundary. Entries past the
        // end get the last row, so that the rows stay sorted.
        uint entry = first + 4 * quad;
        uvec4 own_rows = entry < count ? In16(advance_by(rows, int(entry), 2)).at[0] : uvec4(0);
        uvec4 own_columns = entry < count ? In16(advance_by(columns, int(entry), 2)).at[0] : uvec4(0);
        UNROLLED(i, 4) {
            row[4 * quad + i] = entry + i < count ? int(own_rows[i]) : last_row;
            column[4 * quad + i] = entry + i < count ? int(own_columns[i]) : 0;
            sums[4 * quad + i] = 0;
        }
    }

    if (TURNS > 0) UNROLLED(turn, TURNS) accumulate(int(4 * (turn * LANES + lane)));
    else if (BLOCK > 0) accumulate_in_blocks(lane);
    else for (int depth = int(4 * lane); depth < k; depth += int(4 * LANES)) accumulate(depth);

    UNROLLED(u, RUN) partial_sums[(team * RUN + u) * PITCH + lane] = sums[u];
    barrier();
    for (uint own = gl_LocalInvocationIndex; own < TEAMS * RUN; own += gl_WorkGroupSize.x) {
        uint entry = first_of_group + own;
        if (entry >= count) return;
        real sum = 0;
        UNROLLED(i, LANES) sum += partial_sums[own * PITCH + i];
        store_real(values, entry, beta == 0 ? alpha * sum : alpha * sum + beta * load_real(values, entry));
    }
}
