// What the kernels for sparse times sparse share.

#include "memory.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    // A task is a row of C, and the number of one of its chunks or pieces.
    Address tasks;
    Address a_offsets, a_indices, a_values, b_offsets, b_indices, b_values;
    // While C's rows are being counted, their offsets hold the counts.
    Address c_offsets, c_indices, c_values;
    real alpha, beta;
    // A word for each row, with its bin.
    Address shares;
    // The bins' tallies while rows are sorted; later each piece's first column and number of entries.
    Address tallies;
    // The greatest weight of a row or a piece. Its weight is its number of products plus the number
    // of columns that it spans.
    uint heaviest;
    // How long a row may take by itself, as `bins.rs` works it out.
    uint patience;
};

#define pieces tallies

const uint NONE = ~0u;

uvec2 find_task(uint task) { return In8(advance_by(tasks, int(task), 3)).at[0]; }

// Where a row's entries start and end.
uvec2 row_span(Address offsets, uint row) {
    In4 pair = In4(advance_by(offsets, int(row), 2));
    return uvec2(pair.at[0], pair.at[1]);
}

// The first entry in `span` of B whose column is at least `column`, or the span's end.
uint first_from(uvec2 span, uint column) {
    if (span.x == span.y || load_word(b_indices, span.x) >= column) return span.x;
    if (load_word(b_indices, span.y - 1) < column) return span.y;
    while (span.y - span.x > 1) {
        uint middle = (span.x + span.y) / 2;
        if (load_word(b_indices, middle) < column) span.x = middle;
        else span.y = middle;
    }
    return span.y;
}

// Loads a value of C. The reference is not read-only, since this invocation may have written it.
real load_result(uint entry) {
    Words words = Words(advance(c_values, int(entry), REAL));
#ifdef REAL_IS_F64
    return packDouble2x32(uvec2(words.at[0], words.at[1]));
#else
    return uintBitsToFloat(words.at[0]);
#endif
}

// `alpha · sum + old_factor · C`. The kernels' arithmetic is `precise`, so that they all give the same bits.
void store_result(uint entry, real sum, real old_factor) {
    // Sums start from +0, so none should be −0. Mesa 22 drops an addition to a constant zero.
    precise real result = alpha * (sum == 0 ? 0 : sum);
    if (old_factor != 0) result = fma(old_factor, load_result(entry), result);
    store_real(c_values, entry, result);
}

real add_product(real sum, real factor, real term) {
    precise real result = fma(factor, term, sum);
    return result;
}
