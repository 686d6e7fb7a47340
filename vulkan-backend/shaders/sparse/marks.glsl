// Where the rows of a pattern end. Each 32 entries have a word with a bit for each that ends its
// row. After all those words come as many that count the rows which have ended before. That count
// is the rank of an entry's row among the rows that have entries.

uint marked_words(uint nnz) { return CEIL_DIV(nnz, 32); }

// The marks from `entry` to the end of its word, and the rank of its row.
uvec2 find_marks(Address marks, uint nnz, uint entry) {
    uint ends = load_word(marks, entry / 32), before = load_word(marks, marked_words(nnz) + entry / 32);
    return uvec2(ends >> entry % 32, before + bitCount(ends & (1u << entry % 32) - 1));
}
