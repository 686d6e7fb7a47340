// The results of a product whose factors were scaled to fit f16. A line that could not be is left
// to `tiled.comp`, with every result that it feeds.

#include "scaling.glsl"

// Each matrix's magnitudes are padded with zeros to whole quads. A broadcast factor has one set.
uint row_magnitude(Block block, int row) {
    int matrix = a_strides.batch == 0 ? 0 : int(block.batch);
    return load_word(extras[0], matrix * ROUND_UP(m, 4) + row);
}

uvec4 column_magnitudes(Block block, int column) {
    int matrix = b_strides.batch == 0 ? 0 : int(block.batch);
    return In16(advance_by(extras[1], matrix * ROUND_UP(n, 4) + column, 2)).at[0];
}

// For which of four adjacent results both the row of A and the column of B could be scaled.
bvec4 has_scaled_factors(Block block, int row, int column) {
    return is_scalable(max(column_magnitudes(block, column), row_magnitude(block, row)));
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
