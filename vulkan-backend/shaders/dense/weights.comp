// Quantised weights times a few vectors. In each turn, an invocation decodes one pair of runs from each of
// four rows. The workgroup shares the vectors, since loading them would take longer than the weights do.
#version 460
#extension GL_GOOGLE_include_directive : require
#define HAS_BLOCKS
#include "vectors.glsl"

const uint FORMAT = TYPE_OF(A_ACCESS) / 8;
const int PAIR = 32, TURN = PAIR * int(DEPTH_LANES);

// For each vector and each of a pair's eight quads, those of the depth lanes lie side by side.
const uint PITCH = DEPTH_LANES + 2;
shared vec4 stage[COLUMNS * 8 * PITCH];

void fill_stage(Operand vectors, int first, int start) {
    const uint QUADS = COLUMNS * 8 * DEPTH_LANES, LANES = gl_WorkGroupSize.x;
    UNROLLED(load, CEIL_DIV(QUADS, LANES)) {
        uint index = load * LANES + gl_LocalInvocationIndex;
        uint word = index % 4, lane = index / 4 % DEPTH_LANES, part = index / 4 / DEPTH_LANES;
        uint run = lane / 8 * 16 + run_of(FORMAT, lane % 8, part % 2);
        vec4 quad = operand_quad(vectors, first + int(part / 2), start + int(16 * run + 4 * word));
        if (QUADS % LANES == 0 || index < QUADS) stage[(4 * part + word) * PITCH + lane] = quad;
    }
}

void main() {
    Block block = find_block(SWEEP_LINES, COLUMNS);
    Operand matrix = factor(block, LEFT), vectors = factor(block, RIGHT);
    uvec2 lane = lanes(A_ACCESS);
    int row = block.row + 4 * int(lane.x);

    UNROLLED(j, COLUMNS) sums[j] = vec4(0);
    for (int start = 0; start < matrix.depth; start += TURN) {
        int depth = start + PAIR * int(lane.y);
        bool is_inside = depth < matrix.depth;
        Twins pairs[4];
        UNROLLED(i, 4) {
            Address address = operand_address(matrix, min(row + int(i), m - 1), is_inside ? depth : 0);
            pairs[i] = load_twins(FORMAT, block_at(address, FORMAT), address.x / 128 % 8);
        }
        fill_stage(vectors, block.column, start);
        barrier();
        if (is_inside) UNROLLED(e, 8) {
            uint twin = e / 4, word = e % 4;
            mat4 weights;
            UNROLLED(i, 4) {
                Twins own = pairs[i];
                vec2 scale = scale_of(FORMAT, own.scales, own.pair, twin);
                weights[i] = decode(FORMAT, low_of(own, FORMAT, twin)[word], own.second[word], scale, own.pair, twin);
            }
            weights = transpose(weights);
            UNROLLED(j, COLUMNS) {
                vec4 x = stage[(8 * j + e) * PITCH + lane.y];
                sums[j] = fma(weights[1], x.yyyy, fma(weights[0], x.xxxx, sums[j]));
                sums[j] = fma(weights[3], x.wwww, fma(weights[2], x.zzzz, sums[j]));
            }
        }
        barrier();
    }
    write_sums(block, lane, ivec2(row, block.column));
}
