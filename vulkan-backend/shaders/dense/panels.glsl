// The order of the lines in a panel that is packed for `staged.comp`.
//
// Eight invocations store to shared memory together: two lines of four units each. Lines that are four
// apart fall in different banks, so they are the ones that are taken together, and that lie side by
// side in a panel.

// The line that comes at a place in that order.
uint line_at(uint place) { return place & ~7u | (place & 1) << 2 | place >> 1 & 3; }

uint place_of(uint line) { return line & ~7u | (line & 3) << 1 | line >> 2 & 1; }
