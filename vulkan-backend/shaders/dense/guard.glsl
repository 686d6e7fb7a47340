// Which parts of an f64 product the residues compute, and which are handed over to `tiled.comp`.

#include "residues.glsl"

// Results are handed over in square patches of this side.
const int PATCH = 128;

layout(buffer_reference, buffer_reference_align = 16, std430) readonly buffer Guard {
    Address moduli, row_magnitudes, column_magnitudes;
    // A word for each patch, row by row, which is set if the patch is handed over.
    Address verdicts;
    // The bits that a line's largest value is rounded to.
    int bits;
    // What the product of the factors' floored magnitudes must reach for that to be enough.
    int least_sum;
};

Address verdict_on(int row, int column) {
    return advance_by(Guard(extras[0]).verdicts, row / PATCH * CEIL_DIV(n, PATCH) + column / PATCH, 2);
}

bool is_handed_over(int row, int column) { return In4(verdict_on(row, column)).at[0] != 0; }

bool is_all_handed_over(Block block, uint rows, uint columns) {
    ivec2 end = min(ivec2(block.row + rows, block.column + columns), ivec2(m, n));
    bool is_all = true;
    for (int row = block.row / PATCH * PATCH; row < end.x; row += PATCH) {
        for (int column = block.column / PATCH * PATCH; column < end.y; column += PATCH) {
            is_all = is_all && is_handed_over(row, column);
        }
    }
    return is_all;
}

uint magnitude_of_row(int row) { return load_word(Guard(extras[0]).row_magnitudes, row); }

uvec4 magnitudes_of_columns(int column) {
    return In16(advance_by(Guard(extras[0]).column_magnitudes, column, 2)).at[0];
}

// Takes four adjacent sums of floored magnitudes. A line of zeros loses nothing, and the columns past
// the edge count as such.
void check_guards(int row, int column, ivec4 sums) {
    uvec4 left = uvec4(magnitude_of_row(row)), right = magnitudes_of_columns(column);
    sums = mix(sums, ivec4(0x7fffffff), equal(min(left, right), uvec4(0)));
    bool is_finite = all(lessThan(max(left, right), uvec4(0x7ff00000u)));
    if (!is_finite || any(lessThan(sums, ivec4(Guard(extras[0]).least_sum)))) {
        Words(verdict_on(row, column)).at[0] = 1;
    }
}
