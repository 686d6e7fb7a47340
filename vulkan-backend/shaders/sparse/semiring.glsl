// The operations of each `Semiring`. The includer declares `semiring`, which says which one applies.

#include "compensated.glsl"

// Numbered as `sparse::semiring::code` numbers them.
const uint PLUS_TIMES = 0, PLUS_PAIR = 1, MIN_PLUS = 2, MAX_PLUS = 3, MAX_TIMES = 4, MAX_MIN = 5,
           MIN_SECOND = 6, OR_AND = 7;

// These two give NaN if either argument is NaN.
real smaller(real a, real b) { return b < a || isnan(b) ? b : a; }
real larger(real a, real b) { return b > a || isnan(b) ? b : a; }

bool sums_by_plus() { return semiring == PLUS_TIMES || semiring == PLUS_PAIR; }
bool sums_by_min() { return semiring == MIN_PLUS || semiring == MIN_SECOND; }

real identity() {
    if (sums_by_plus() || semiring == OR_AND) return 0;
    return uintBitsToFloat(sums_by_min() ? 0x7f800000u : 0xff800000u);
}

real multiply(real a, real b) {
    if (semiring == PLUS_TIMES || semiring == MAX_TIMES) return a * b;
    if (semiring == MIN_PLUS || semiring == MAX_PLUS) return a + b;
    if (semiring == MAX_MIN) return smaller(a, b);
    if (semiring == MIN_SECOND) return b;
    return real(semiring == PLUS_PAIR || !(a == 0 || b == 0));
}

real add(real sum, real term) {
    if (sums_by_plus()) return sum + term;
    return sums_by_min() ? smaller(sum, term) : larger(sum, term);
}

// `add` for a sum of any length. `error` starts at zero, and keeps what rounding has lost.
void accumulate(inout real4 sum, inout real4 error, real term) {
    if (sums_by_plus()) add_compensated(sum, error, real4(term));
    else sum = real4(add(sum.x, term));
}

// Whether no further term can change the sum.
bool is_absorbing(real sum) { return semiring == OR_AND && sum == 1; }
