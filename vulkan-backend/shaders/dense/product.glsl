// What the dense product kernels share: their arguments, the batch level and the epilogue.

#include "activation.glsl"
#include "operand.glsl"
#include "scaling.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint A_ACCESS = F32;
layout(constant_id = 2) const uint B_ACCESS = F32;
layout(constant_id = 3) const uint C_ACCESS = F32;
layout(constant_id = 4) const uint BIAS_ACCESS = F32;
layout(constant_id = 5) const bool READS_C = false;
layout(constant_id = 6) const bool ADDS_BIAS = false;
layout(constant_id = 7) const uint ACTIVATION = IDENTITY;

// Whether the epilogue only scales the sums, adds C and stores them four at a time.
bool is_plain() {
    // One comparison, because glslang miscompiles a long chain of `&&` on specialisation constants.
    uvec3 extras = uvec3(TYPE_OF(C_ACCESS) ^ REAL, ADDS_BIAS, ACTIVATION);
    return IS_WIDE(C_ACCESS) ? extras == uvec3(0) : false;
}

layout(push_constant) uniform Arguments {
    uint first_group;
    // k is cut into `slices` of this depth. Each pair of a batch and a slice has its own output.
    int slice_depth;
    Address a, b, c, bias;
    // The magnitudes of B's columns lie from this address on, and those of A's rows just before it.
    Address magnitudes;
    real alpha, beta;
    Strides a_strides, b_strides, c_strides, bias_strides;
    int m, n, k;
    uint slices;
};

// A workgroup's share of the product.
struct Block {
    uint batch;
    uint slice;
    int row;
    int column;
};

// Workgroups go down bands of this many blocks, so that those running together share operands in
// the cache. On an H100, f16 products are 2% slower with 8.
const uint BAND = 16;

Block find_block(uint rows, uint columns) {
    uint down = CEIL_DIV(uint(m), rows), across = CEIL_DIV(uint(n), columns);
    uint matrix = GROUP_INDEX / (down * across), index = GROUP_INDEX % (down * across);
    uint top = index / (BAND * across) * BAND, height = min(BAND, down - top);
    index -= top * across;
    return Block(matrix / slices, matrix % slices,
                 int((top + index % height) * rows), int(index / height * columns));
}

const uint LEFT = 0, RIGHT = 1;

// The block's slice of A or of B.
Operand factor(Block block, uint side) {
    Operand whole = side == LEFT ? Operand(a, a_strides, A_ACCESS, m, k)
                                 : Operand(b, b_strides, B_ACCESS, n, k);
    return operand_slice(whole, block.batch, int(block.slice) * slice_depth, slice_depth);
}

// Each matrix's magnitudes are padded with zeros to whole quads. A broadcast factor has one set.
uint row_magnitude(Block block, int row) {
    int matrix = a_strides.batch == 0 ? 0 : int(block.batch);
    return load_word(magnitudes, row - (matrix + 1) * ROUND_UP(m, 4));
}

uvec4 column_magnitudes(Block block, int column) {
    int matrix = b_strides.batch == 0 ? 0 : int(block.batch);
    return In16(advance_by(magnitudes, matrix * ROUND_UP(n, 4) + column, 2)).at[0];
}

// Which of four adjacent results have only finite values in their row of A and column of B.
bvec4 has_finite_factors(Block block, int row, int column) {
    return is_finite(max(column_magnitudes(block, column), row_magnitude(block, row)));
}

Operand output_of(Block block) {
    return operand_slice(Operand(c, c_strides, C_ACCESS, m, n),
                         block.batch * slices + block.slice, 0, n);
}

// The results for four adjacent sums of a row.
real4 epilogue(Block block, int row, int column, real4 sums) {
    real4 results = alpha * sums;
    if (READS_C) results += beta * operand_quad(output_of(block), row, column);
    if (ADDS_BIAS) {
        Operand all = Operand(bias, bias_strides, BIAS_ACCESS, m, n);
        results += operand_quad(operand_slice(all, block.batch, 0, n), row, column);
    }
    results = activate(ACTIVATION, results);
    return results;
}

// Finishes and stores four adjacent sums of a row, the first of which is inside the output.
void write_quad(Block block, int row, int column, real4 sums) {
    store_quad(operand_address(output_of(block), row, column), TYPE_OF(C_ACCESS), IS_WIDE(C_ACCESS),
               c_strides.depth, n - column, epilogue(block, row, column, sums));
}

// As `write_quad`, leaving the results that are not `chosen` to another kernel.
void write_chosen(Block block, int row, int column, real4 sums, bvec4 chosen) {
    real4 results = epilogue(block, row, column, sums);
    Operand target = output_of(block);
    if (IS_WIDE(C_ACCESS) && all(chosen) && column + 4 <= n) {
        store_wide(operand_address(target, row, column), TYPE_OF(C_ACCESS), results);
        return;
    }
    [[dont_unroll]] for (uint i = 0; i < 4; i++) {
        if (chosen[i] && column + int(i) < n) {
            store(operand_address(target, row, column + int(i)), TYPE_OF(C_ACCESS), results[i]);
        }
    }
}
