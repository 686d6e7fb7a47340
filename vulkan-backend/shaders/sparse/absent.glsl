// Padded layouts mark an absent entry with one particular NaN, which costs no extra bytes. It
// contributes nothing, even against an infinity.

#include "memory.glsl"

// All of an f32, or the high word of an f64.
const uint ABSENT = 0x7ffdcba9u;

#ifdef REAL_IS_F64
real from_high_word(uint word) { return packDouble2x32(uvec2(0, word)); }
uint high_word(real value) { return unpackDouble2x32(value).y; }
#else
#define from_high_word uintBitsToFloat
#define high_word floatBitsToUint
#endif

real absent() { return from_high_word(ABSENT); }

bool is_absent(real value) { return high_word(value) == ABSENT; }

// A stored value as a layout holds it: a NaN must not pass for an absent entry.
real present(real value) { return is_absent(value) ? from_high_word(ABSENT + 1) : value; }
