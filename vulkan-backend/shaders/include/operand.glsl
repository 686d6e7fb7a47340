// A factor of a product, seen as lines that run along k: the rows of A, or the columns of B.
// One piece of code then serves both factors. For outputs and other matrices, the lines are rows.
#ifndef TILEWISE_OPERAND
#define TILEWISE_OPERAND

#include "memory.glsl"

// In elements. For the output and the bias, `line` steps down a column and `depth` along a row.
struct Strides {
    int batch;
    int line;
    int depth;
};

// How a kernel reads an operand, packed into one specialisation constant by `Operand::access`.
#define TYPE_OF(access) ((access) & 7u | (access) >> 7 << 3)
// Whether quads run along k, or else across four lines.
#define ALONG_K(access) (((access) & 8u) != 0)
#define IS_WIDE(access) (((access) & 16u) != 0)
// Whether a wide matrix lies in the 2 GiB after its origin, so that 32 bits can index it.
#define IS_NEAR(access) (((access) & 32u) != 0)
#define IS_CONJUGATED(access) (((access) & 64u) != 0)

struct Operand {
    Address origin;
    Strides strides;
    uint access;
    int lines;
    int depth;
};

Address operand_address(Operand operand, int line, int depth) {
    uint type = TYPE_OF(operand.access);
    if (IS_WIDE(operand.access)) {
        // One of the strides is known to be 1.
        ivec3 at = ALONG_K(operand.access) ? ivec3(depth, line, operand.strides.line)
                                           : ivec3(line, depth, operand.strides.depth);
        return advance(stride_by(operand.origin, at.y, at.z, type), at.x, type);
    }
    Address start = stride_by(operand.origin, line, operand.strides.line, type);
    return stride_by(start, depth, operand.strides.depth, type);
}

// The part of one matrix of the batch that starts at `start` along k, at most `depth` deep.
Operand operand_slice(Operand operand, uint batch, int start, int depth) {
    operand.origin = stride_by(operand_address(operand, 0, start), int(batch),
                               operand.strides.batch, TYPE_OF(operand.access));
    operand.depth = min(depth, operand.depth - start);
    return operand;
}

int quad_stride(Operand operand) {
    return ALONG_K(operand.access) ? operand.strides.depth : operand.strides.line;
}

// The quad that starts at a position, with zeros for whatever lies outside the operand.
real4 operand_quad(Operand operand, int line, int depth) {
    int lines_left = operand.lines - line, depth_left = operand.depth - depth;
    int count = ALONG_K(operand.access) ? (lines_left > 0 ? depth_left : 0)
                                        : (depth_left > 0 ? lines_left : 0);
    return load_quad(operand_address(operand, line, depth), TYPE_OF(operand.access),
                     IS_WIDE(operand.access), quad_stride(operand), count);
}

#ifndef REAL_IS_I32
// A quad of a wide matrix that runs along the depth. Gathers spend much of their time computing
// addresses, so this uses a 32-bit index where the matrix is small enough.
real4 gather_quad(Operand operand, uint line, uint quad) {
    uint type = TYPE_OF(operand.access), index = line * (uint(operand.strides.line) / 4) + quad;
    if (!IS_NEAR(operand.access)) return load_wide(operand_address(operand, int(line), int(4 * quad)), type);
    if (type == REAL) return load_near_quad(operand.origin, index);
    return load_wide(advance(operand.origin, int(4 * index), type), type);
}
#endif

// The nearest line at which a quad may start. Lines past the edge only feed sums that are never
// stored, so any readable line will do for them, and the loop over k needs no test.
int readable_line(Operand operand, int line) {
    return min(line, ALONG_K(operand.access) ? operand.lines - 1 : (operand.lines - 1) & ~3);
}

// The quad at `address`, which is on a readable `line` and not past the end of k.
real4 operand_inner_quad(Operand operand, Address address, int line) {
    if (IS_WIDE(operand.access)) return load_wide(address, TYPE_OF(operand.access));
    int count = ALONG_K(operand.access) ? 4 : operand.lines - line;
    return load_quad(address, TYPE_OF(operand.access), false, quad_stride(operand), count);
}

#endif
