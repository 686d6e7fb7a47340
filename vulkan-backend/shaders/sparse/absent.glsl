// Padded layouts mark an absent entry with one particular NaN, which costs no extra bytes. It
// contributes nothing, even against an infinity.

#include "memory.glsl"

// All of an f32, or the high word of an f64.
const uint ABSENT = 0x7ffdcba9u;

bool is_absent(real value) {
#ifdef REAL_IS_F64
    return unpackDouble2x32(value).y == ABSENT;
#else
    return floatBitsToUint(value) == ABSENT;
#endif
}
