// Walks a few adjacent rows of a CSR matrix together, from one square block to the next. The
// including shader defines `SIDE`, `NONE`, and the addresses `offsets` and `indices`.

// What is left of each row, and its next column.
uvec2 spans[SIDE];
uint heads[SIDE];
// A bit for each column of the last block that was taken, where the row has an entry.
uint masks[SIDE];

uint head_of(uvec2 span) { return span.x < span.y ? load_word(indices, span.x) : NONE; }

// Starts on `rows` rows from `first` on.
void start_walk(uint first, uint rows) {
    UNROLLED(i, SIDE) {
        spans[i] = i < rows ? uvec2(load_word(offsets, first + i), load_word(offsets, first + i + 1)) : uvec2(0);
    }
    UNROLLED(i, SIDE) heads[i] = head_of(spans[i]);
}

// The column, counted in blocks, of the next block that holds an entry.
uint next_block() {
    uint column = NONE;
    UNROLLED(i, SIDE) column = min(column, heads[i]);
    return column == NONE ? NONE : column / SIDE;
}

// Moves past the entries of each row that lie in `block`.
// A row's columns are loaded together, since one after another each would wait for memory.
void take_block(uint block) {
    UNROLLED(i, SIDE) masks[i] = 0;
    UNROLLED(e, SIDE * SIDE) {
        uint i = e / SIDE, ahead = e % SIDE;
        uint column = ahead == 0 ? heads[i] : head_of(spans[i] + uvec2(ahead, 0));
        masks[i] |= column != NONE && column - block * SIDE < SIDE ? 1u << column - block * SIDE : 0;
    }
    UNROLLED(i, SIDE) {
        spans[i].x += bitCount(masks[i]);
        heads[i] = head_of(spans[i]);
    }
}
