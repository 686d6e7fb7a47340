// Zero points and requantisation, with the same bits as on the CPU.

// The bits of `QUANTIZATION`.
const uint CENTRES_A = 1, CENTRES_B = 2, REQUANTIZES = 4;

layout(buffer_reference, buffer_reference_align = 16, std430) readonly buffer Quantization {
    // The sums of A's rows and of B's columns, and the words from one matrix's sums to the next's.
    Address row_sums, column_sums;
    uvec2 sums_strides;
    ivec2 zero_points;
    // k times both zero points.
    int constant_term;
    int output_zero_point;
    ivec2 range;
    // The step through `scales` for a row, and for a column.
    ivec2 scale_strides;
    // A multiplier, and a shift to which 64 is added if the result is rounded twice.
    ivec2 scales[];
};

// Turns sums of a·b into those of (a − α)(b − β), which are Σ a·b − α·Σ b − β·Σ a + k·α·β.
ivec4 centre(ivec4 sums, uint batch, int row, int column) {
    if ((QUANTIZATION & (CENTRES_A | CENTRES_B)) == 0) return sums;
    Quantization table = Quantization(extras[0]);
    uvec2 places = batch * table.sums_strides + uvec2(row, column);
    if ((QUANTIZATION & CENTRES_A) != 0) {
        sums -= table.zero_points.x * load_wide(advance(table.column_sums, int(places.y), I32), I32);
    }
    if ((QUANTIZATION & CENTRES_B) != 0) sums -= table.zero_points.y * load_real(table.row_sums, places.x);
    return sums + table.constant_term;
}

// `sum · multiplier / 2^shift`, rounded as `FixedScale` rounds it, and saturated to 32 bits. The
// product has 64 bits, and `advance_by` is what adds to such a number.
int scale_sum(int sum, ivec2 scale) {
    int high, low;
    imulExtended(sum, scale.x, high, low);
    uvec2 wide = uvec2(low, high);
    uint shift = scale.y & 63;
    if (scale.y >= 64) wide = advance_by(wide, high < 0 ? -1 : 1, 30);
    if (shift > 32) return int(wide.y + (1u << shift - 33)) >> shift - 32;
    if (shift > 0) wide = advance_by(wide, 1, shift - 1);
    if (shift == 32) return int(wide.y);
    int result = int(wide.x >> shift | wide.y << 1 << 31 - shift), rest = int(wide.y) >> shift;
    return rest == result >> 31 ? result : rest >> 31 ^ 0x7fffffff;
}

ivec4 requantize(ivec4 sums, int row, int column) {
    if ((QUANTIZATION & REQUANTIZES) == 0) return sums;
    Quantization table = Quantization(extras[0]);
    ivec4 at = row * table.scale_strides.x + min(column + ivec4(0, 1, 2, 3), n - 1) * table.scale_strides.y;
    ivec4 scaled = ivec4(scale_sum(sums.x, table.scales[at.x]), scale_sum(sums.y, table.scales[at.y]),
                         scale_sum(sums.z, table.scales[at.z]), scale_sum(sums.w, table.scales[at.w]));
    ivec2 range = table.range - table.output_zero_point;
    return clamp(scaled, range.x, range.y) + table.output_zero_point;
}
