// The operations of each `Semiring`. The includer declares `semiring`, which says which one applies.

#include "sum.glsl"

// Numbered as `sparse::semiring::code` numbers them.
const uint PLUS_TIMES = 0, PLUS_PAIR = 1, MIN_PLUS = 2, MAX_PLUS = 3, MAX_TIMES = 4, MAX_MIN = 5,
           MIN_SECOND = 6, OR_AND = 7;

bool sums_by_plus() { return semiring == PLUS_TIMES || semiring == PLUS_PAIR; }
bool sums_by_min() { return semiring == MIN_PLUS || semiring == MIN_SECOND; }

Sum identity() { return sums_by_plus() || semiring == OR_AND ? Sum(0) : infinity(sums_by_min()); }

Sum multiply(real a, real b) {
    if (semiring == PLUS_TIMES || semiring == MAX_TIMES) return times(a, b);
    if (semiring == MIN_PLUS || semiring == MAX_PLUS) return plus_unless(a, b, sums_by_min());
    if (semiring == MAX_MIN) return smaller(widened(a), widened(b));
    if (semiring == MIN_SECOND) return widened(b);
    return widened(real(semiring == PLUS_PAIR || !(a == 0 || b == 0)));
}

Sum add(Sum sum, Sum term) {
    if (sums_by_plus()) return plus(sum, term);
    return sums_by_min() ? smaller(sum, term) : larger(sum, term);
}

// `add` for a sum of any length; see `add_term`.
void accumulate(inout Sum sum, inout Sum error, Sum term) {
    if (sums_by_plus()) add_term(sum, error, term);
    else sum = add(sum, term);
}

// Whether no further term can change the sum.
bool is_absorbing(Sum sum) { return semiring == OR_AND && sum == widened(1); }
