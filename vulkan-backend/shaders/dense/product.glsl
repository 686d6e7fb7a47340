// What the dense product kernels share: their arguments, the batch level and the epilogue.

#include "activation.glsl"
#include "operand.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint A_ACCESS = F32;
layout(constant_id = 2) const uint B_ACCESS = F32;
layout(constant_id = 3) const uint C_ACCESS = F32;
layout(constant_id = 4) const uint BIAS_ACCESS = F32;
layout(constant_id = 5) const bool READS_C = false;
layout(constant_id = 6) const bool ADDS_BIAS = false;
layout(constant_id = 7) const uint ACTIVATION = IDENTITY;
// The steps of `quantization.glsl` that an integer product takes.
layout(constant_id = 8) const uint QUANTIZATION = 0;

// Whether the epilogue only scales the sums, adds C and stores them four at a time.
bool is_plain() {
    // One comparison, because glslang miscompiles a long chain of `&&` on specialisation constants.
    uvec4 steps = uvec4(TYPE_OF(C_ACCESS) ^ REAL, ADDS_BIAS, ACTIVATION, QUANTIZATION);
    return IS_WIDE(C_ACCESS) ? steps == uvec4(0) : false;
}

layout(push_constant) uniform Arguments {
    uint first_group;
    // k is cut into `slices` of this depth. Each pair of a batch and a slice has its own output.
    int slice_depth;
    Address a, b, c, bias;
    real alpha, beta;
    Strides a_strides, b_strides, c_strides, bias_strides;
    int m, n, k;
    uint slices;
    // What else a kernel needs: the magnitudes of A's rows and of B's columns, or else one table.
#ifdef REAL_IS_F64
    Address extras[1];
#else
    Address extras[2];
#endif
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

Operand output_of(Block block) {
    return operand_slice(Operand(c, c_strides, C_ACCESS, m, n),
                         block.batch * slices + block.slice, 0, n);
}

#ifdef REAL_IS_I32
#include "quantization.glsl"
#endif

// The results for four adjacent sums of a row.
real4 epilogue(Block block, int row, int column, real4 sums) {
#ifdef REAL_IS_I32
    sums = centre(sums, block.batch, row, column);
#endif
    real4 results = alpha * sums;
    if (READS_C) results += beta * operand_quad(output_of(block), row, column);
    if (ADDS_BIAS) {
        Operand all = Operand(bias, bias_strides, BIAS_ACCESS, m, n);
        results += operand_quad(operand_slice(all, block.batch, 0, n), row, column);
    }
    results = activate(ACTIVATION, results);
#ifdef REAL_IS_I32
    results = requantize(results, row, column);
#endif
    return results;
}

// Finishes and stores four adjacent sums of a row, the first of which is inside the output.
void write_quad(Block block, int row, int column, real4 sums) {
    store_quad(operand_address(output_of(block), row, column), TYPE_OF(C_ACCESS), IS_WIDE(C_ACCESS),
               c_strides.depth, n - column, epilogue(block, row, column, sums));
}
