// The layout of `sliced.comp`. A slice keeps the values of its rows of blocks side by side, so that
// every load is of adjacent words. The including shader defines `NONE` and `DIAGONALS`.

const uint HEIGHT = 32;
// The place of a row that is too long for a slice, and is left to another kernel.
const uint NO_PLACE = 0xffffu;

// Positions count rows of `HEIGHT` words or blocks.
struct Slice {
    uint first_slot;
    uint width;
    uint first_index;
    // Two 16-bit indices share a word and count from this column, unless it is `NONE`.
    uint base;
};

Slice find_slice(Address slices, uint slice) {
    if (DIAGONALS > 0) return Slice(slice * DIAGONALS, DIAGONALS, 0, NONE);
    uvec4 words = In16(advance_by(slices, int(slice), 4)).at[0];
    return Slice(words.x, words.y, words.z, words.w);
}

// If any window of rows is sorted by length, each task has a 16-bit place in its window.
uint load_place(Address places, uint task) { return load_word(places, task / 2) >> task % 2 * 16 & 0xffffu; }

// The row of blocks that a task stands for, or `NONE`.
uint find_row(uint place, uint task) {
    const uint WINDOW = 1024;
    return place == NO_PLACE ? NONE : task / WINDOW * WINDOW + place;
}
