// What the kernels for sparse times dense share: their arguments and their epilogue.

#include "activation.glsl"
#include "operand.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint B_ACCESS = REAL;
layout(constant_id = 2) const uint C_ACCESS = REAL;
layout(constant_id = 3) const uint BIAS_ACCESS = REAL;
layout(constant_id = 4) const bool READS_C = false;
layout(constant_id = 5) const bool ADDS_BIAS = false;
layout(constant_id = 6) const uint ACTIVATION = IDENTITY;
// The type of the values in CSR order. With complex ones, B and C are real matrices of their parts.
layout(constant_id = 7) const uint VALUE_TYPE = REAL;
const bool IS_COMPLEX = VALUE_TYPE >= C32;

layout(push_constant) uniform Arguments {
    uint first_group;
    // The number of tasks, which each kernel finds in `tasks` in its own form.
    uint count;
    Address tasks, indices, values, b, c, bias, extra;
    real alpha, beta;
    // Down a column, and along a row.
    ivec2 b_strides, c_strides, bias_strides;
    // The columns of B, the rows of B, and the longest row that a kernel takes whole.
    int n, k;
    uint longest;
    // For the kernels that take the rows in an order of their own.
    Address rows;
};

const uint NONE = ~0u;

Operand dense(Address origin, ivec2 strides, uint access) {
    return Operand(origin, Strides(0, strides.x, strides.y), access, 0x7fffffff, n);
}

// An element of a B that has one column. For such a B, `IS_WIDE` means that it is contiguous.
real load_x(uint row) {
    uint type = TYPE_OF(B_ACCESS);
    return load(IS_WIDE(B_ACCESS) ? advance(b, int(row), type) : stride_by(b, int(row), b_strides.x, type), type);
}

// The value that lies a few entries after `first`, and its imaginary part.
real2 load_value(uint first, uint ahead) {
    Address start = advance(values, int(first), VALUE_TYPE);
    if (VALUE_TYPE == REAL) return real2(load_near(start, ahead), 0);
    Address own = advance(start, int(ahead), VALUE_TYPE);
    return IS_COMPLEX ? load_pair(own, REAL) : real2(load(own, VALUE_TYPE), 0);
}

// Four real values, from an entry that is a multiple of four.
real4 load_values(uint first) { return load_wide(advance(values, int(first), VALUE_TYPE), VALUE_TYPE); }

// `sums + value · quad`, where a complex value takes the quad as two complex numbers.
real4 multiply_add(real2 value, real4 quad, real4 sums) {
    sums = fma(value.xxxx, quad, sums);
    return IS_COMPLEX ? fma(value.yyyy, real4(-quad.y, quad.x, -quad.w, quad.z), sums) : sums;
}

// Finishes and stores the sum for a C that has one column.
void write_y(uint row, real sum) {
    Address target = stride_by(c, int(row), c_strides.x, REAL);
    real result = alpha * sum;
    if (READS_C) result += beta * load(target, REAL);
    if (ADDS_BIAS) result += load(stride_by(bias, int(row), bias_strides.x, REAL), REAL);
    store(target, REAL, activate(ACTIVATION, result));
}

// Finishes and stores four adjacent sums of a row, the first of which is inside C.
void write_quad(uint row, int column, real4 sums) {
    Operand target = dense(c, c_strides, C_ACCESS);
    real4 results = alpha * sums;
    if (READS_C) results += beta * operand_quad(target, int(row), column);
    if (ADDS_BIAS) results += operand_quad(dense(bias, bias_strides, BIAS_ACCESS), int(row), column);
    results = activate(ACTIVATION, results);
    store_quad(operand_address(target, int(row), column), REAL, IS_WIDE(C_ACCESS), c_strides.y, n - column, results);
}

// Unfinished sums lie at `extra`, in rows of whole quads unless there is one column.
Address partial_sums(uint row, int column) {
    return advance(stride_by(extra, int(row), n == 1 ? 1 : ROUND_UP(n, 4), REAL), column, REAL);
}

// `is_vector` is `n == 1`. A kernel that has it as a constant compiles faster.
real4 load_partial(uint row, int column, bool is_vector) {
    if (is_vector) return real4(load_real(extra, row), 0, 0, 0);
    return load_wide(partial_sums(row, column), REAL);
}
