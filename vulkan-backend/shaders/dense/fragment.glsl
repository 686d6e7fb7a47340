// The packed form of an operand, which `pack.comp` writes and `packed.comp` reads.
//
// A fragment is one f16 input of a cooperative-matrix multiply. A panel is the lines that one
// subgroup multiplies, and holds, for each step of k in turn, each plane's fragments. So a subgroup
// reads two unbroken streams, whatever the operands' types, strides and sizes were.

#include "prelude.glsl"

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(constant_id = 8) const uint TILE_M = 16;
layout(constant_id = 9) const uint TILE_N = 16;
layout(constant_id = 10) const uint TILE_K = 16;
// 1, or 2 for the high and the low half of each value.
layout(constant_id = 11) const uint PLANES = 1;
// Whether each line is scaled by a power of two.
layout(constant_id = 12) const bool SCALED = false;
// Whether a fragment may be stored in register order: as its invocations hold it, 16 bytes each,
// and not line by line. One plain load then fetches it, a step or two before it is needed.
layout(constant_id = 13) const bool WANTS_REGISTER_ORDER = false;

#define FragmentA coopmat<float16_t, gl_ScopeSubgroup, TILE_M, TILE_K, gl_MatrixUseA>
#define FragmentB coopmat<float16_t, gl_ScopeSubgroup, TILE_K, TILE_N, gl_MatrixUseB>

const int ROW_MAJOR = gl_CooperativeMatrixLayoutRowMajor;
const int COLUMN_MAJOR = gl_CooperativeMatrixLayoutColumnMajor;

// Packed memory is counted in units of 16 bytes.
layout(buffer_reference, buffer_reference_align = 16) buffer Units { uvec4 at[]; };
const uint UNITS_A = TILE_M * TILE_K / 8, UNITS_B = TILE_N * TILE_K / 8;

// The host asks for register order only if a fragment has eight elements for each invocation. A
// driver may still give an invocation more, by repeating elements, so the length is checked here.
bool in_register_order() {
    FragmentA left;
    FragmentB right;
    return WANTS_REGISTER_ORDER && left.length() == 8 && right.length() == 8;
}

// The order of an invocation's words for A. Any order would work, and this is the one that NVIDIA's
// instruction takes.
#define A_WORDS xzyw

#define TO_WORDS(words, fragment) \
    UNROLLED(w, 4) words[w] = packFloat2x16(f16vec2(fragment[2 * w], fragment[2 * w + 1]))

#define FROM_WORDS(fragment, words) { \
    f16vec2 x = unpackFloat2x16(words.x), y = unpackFloat2x16(words.y); \
    f16vec2 z = unpackFloat2x16(words.z), w = unpackFloat2x16(words.w); \
    fragment[0] = x.x; fragment[1] = x.y; fragment[2] = y.x; fragment[3] = y.y; \
    fragment[4] = z.x; fragment[5] = z.y; fragment[6] = w.x; fragment[7] = w.y; \
}
