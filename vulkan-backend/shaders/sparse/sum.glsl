// `Sum`, the type that a semiring's terms are made and added in. For floats it is `real`. For integers
// it has 96 bits, which no sum of products can overflow, and infinities beyond all such sums.

#include "compensated.glsl"

#ifdef REAL_IS_I32

// Two's complement, with the lowest word first.
#define Sum uvec3

Sum widened(int x) { return Sum(x, x >> 31, x >> 31); }

Sum infinity(bool is_positive) { return Sum(0, 0, is_positive ? 0x7fffffffu : 0x80000000u); }

// The value that stands for an infinity.
int extreme(bool is_positive) { return is_positive ? 0x7fffffff : int(0x80000000u); }

Sum plus(Sum a, Sum b) {
    uint low_carry, carry, second_carry;
    uint low = uaddCarry(a.x, b.x, low_carry);
    uint middle = uaddCarry(uaddCarry(a.y, b.y, carry), low_carry, second_carry);
    return Sum(low, middle, a.z + b.z + carry + second_carry);
}

Sum times(int a, int b) {
    int high, low;
    imulExtended(a, b, high, low);
    return Sum(low, high, high >> 31);
}

// `a + b`, unless one of them stands for the given infinity.
Sum plus_unless(int a, int b, bool is_positive) {
    bool is_infinite = a == extreme(is_positive) || b == extreme(is_positive);
    return is_infinite ? infinity(is_positive) : plus(widened(a), widened(b));
}

bool is_less(Sum a, Sum b) { return a.z != b.z ? int(a.z) < int(b.z) : a.y != b.y ? a.y < b.y : a.x < b.x; }
Sum smaller(Sum a, Sum b) { return is_less(b, a) ? b : a; }
Sum larger(Sum a, Sum b) { return is_less(a, b) ? b : a; }

void add_term(inout Sum sum, inout Sum error, Sum term) { sum = plus(sum, term); }

// Says whether the sum fits the `value`.
bool narrowed(Sum sum, out int value) {
    bool is_infinite = sum == infinity(true) || sum == infinity(false);
    value = is_infinite ? extreme(sum == infinity(true)) : int(sum.x);
    return is_infinite || sum == widened(value);
}

#else

#define Sum real

Sum widened(real x) { return x; }
Sum infinity(bool is_positive) { return uintBitsToFloat(is_positive ? 0x7f800000u : 0xff800000u); }
Sum plus(Sum a, Sum b) { return a + b; }
Sum times(real a, real b) { return a * b; }
Sum plus_unless(real a, real b, bool is_positive) { return a + b; }

// These two give NaN if either argument is NaN.
Sum smaller(Sum a, Sum b) { return b < a || isnan(b) ? b : a; }
Sum larger(Sum a, Sum b) { return b > a || isnan(b) ? b : a; }

// `plus` for a sum of any length. `error` starts at zero, and keeps what rounding has lost.
void add_term(inout Sum sum, inout Sum error, Sum term) {
    real4 sums = real4(sum), errors = real4(error);
    add_compensated(sums, errors, real4(term));
    sum = sums.x, error = errors.x;
}

bool narrowed(Sum sum, out real value) {
    value = sum;
    return true;
}

#endif
