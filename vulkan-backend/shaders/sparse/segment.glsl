// The tasks of the kernels that work on CSR as it is.

// Whether `tasks` lists segments, or holds the row offsets and so has one task for each row.
layout(constant_id = 8) const bool LISTED = false;
// Whether a column index has 16 bits.
layout(constant_id = 9) const bool NARROW = false;

// Some of a row's entries. A long row has several segments, which leave partial sums.
struct Segment {
    uint row;
    uint start;
    uint end;
    uint partial;
};

// A task's segment, whose row is `NONE` if there is nothing to do. Unlisted tasks are `height` rows apart.
Segment find_segment(uint task, uint height) {
    const Segment NOTHING = Segment(NONE, 0, 0, NONE);
    if (task >= count) return NOTHING;
    if (LISTED) {
        uvec4 words = In16(advance_by(tasks, int(task), 4)).at[0];
        return Segment(words.x, words.y, words.z, words.w);
    }
    In4 offsets = In4(advance_by(tasks, int(task * height), 2));
    Segment whole = Segment(task * height, offsets.at[0], offsets.at[1], NONE);
    return whole.end - whole.start > longest ? NOTHING : whole;
}

uint column_of(uint entry) {
    return NARROW ? load_word(indices, entry / 2) >> entry % 2 * 16 & 0xffffu : load_word(indices, entry);
}
