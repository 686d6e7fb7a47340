// Walks a few adjacent rows of a CSR matrix together, from one square block to the next. The
// including shader defines `MOST_SIDE`, `NONE`, and the addresses `offsets` and `indices`.

// What is left of each row, and its next column.
uvec2 spans[MOST_SIDE];
uint heads[MOST_SIDE];
// A bit for each column of the last block that was taken, where the row has an entry.
uint masks[MOST_SIDE];

uint head_of(uvec2 span) { return span.x < span.y ? load_word(indices, span.x) : NONE; }

// Starts on `rows` rows from `first` on.
void start_walk(uint first, uint rows) {
    UNROLLED(i, MOST_SIDE) {
        spans[i] = i < rows ? uvec2(load_word(offsets, first + i), load_word(offsets, first + i + 1)) : uvec2(0);
    }
    UNROLLED(i, MOST_SIDE) heads[i] = head_of(spans[i]);
}

// The column, counted in blocks, of the next block that holds an entry.
uint next_block(uint side) {
    uint column = NONE;
    UNROLLED(i, MOST_SIDE) column = min(column, heads[i]);
    return column == NONE ? NONE : column / side;
}

// Moves past the entries of each row that lie in `block`.
// A row's columns are loaded together, since one after another each would wait for memory.
void take_block(uint block, uint side) {
    UNROLLED(i, MOST_SIDE) masks[i] = 0;
    UNROLLED(e, MOST_SIDE * MOST_SIDE) {
        uint i = e / MOST_SIDE, ahead = e % MOST_SIDE;
        uint column = ahead == 0 ? heads[i] : ahead < side ? head_of(spans[i] + uvec2(ahead, 0)) : NONE;
        masks[i] |= column != NONE && column - block * side < side ? 1u << column - block * side : 0;
    }
    UNROLLED(i, MOST_SIDE) {
        spans[i].x += bitCount(masks[i]);
        heads[i] = head_of(spans[i]);
    }
}

// Moves past at most `most` blocks, and returns how many.
uint count_blocks(uint side, uint most) {
    uint found = 0;
    for (; next_block(side) != NONE && found < most; found++) take_block(next_block(side), side);
    return found;
}
