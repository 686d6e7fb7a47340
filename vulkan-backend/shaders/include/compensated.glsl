// Sums that carry each rounding error on to the next term, as Kahan's do. Their error does not grow
// with their length.

#include "prelude.glsl"

void add_compensated(inout real4 sum, inout real4 error, real4 part) {
#ifdef REAL_IS_I32
    sum += part;
#else
    precise real4 term = part - error, next = sum + term, lost = (next - sum) - term;
    // The error of an infinite sum computes as NaN, which would spoil the sum, so it is dropped.
    error = mix(real4(0), lost, lessThan(abs(lost), abs(next)));
    sum = next;
#endif
}
