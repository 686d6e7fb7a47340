// A fragment is one input of a multiplication on the matrix cores.

#include "prelude.glsl"

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

// `Factor` is the type that the cores multiply, and `UNIT` how many of them fill 16 bytes.
#if defined(REAL_IS_I32)
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define Factor int8_t
const uint UNIT = 16;
#elif defined(FACTORS_ARE_BF16)
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_spirv_intrinsics : require
#define Factor bfloat16_t
#define Pair bf16vec2
const uint UNIT = 8;
// GLSL's own casts go through 16-bit integers, which a device need not have. 124 is `OpBitcast`.
spirv_instruction(id = 124) Pair to_pair(uint word);
spirv_instruction(id = 124) uint to_word(Pair pair);
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Factor float16_t
#define Pair f16vec2
const uint UNIT = 8;
#define to_pair unpackFloat2x16
#define to_word packFloat2x16
#endif

layout(constant_id = 9) const uint TILE_M = 16;
layout(constant_id = 10) const uint TILE_N = 16;
layout(constant_id = 11) const uint TILE_K = 16;

#define FragmentA coopmat<Factor, gl_ScopeSubgroup, TILE_M, TILE_K, gl_MatrixUseA>
#define FragmentB coopmat<Factor, gl_ScopeSubgroup, TILE_K, TILE_N, gl_MatrixUseB>

const int ROW_MAJOR = gl_CooperativeMatrixLayoutRowMajor;
const int COLUMN_MAJOR = gl_CooperativeMatrixLayoutColumnMajor;

// A fragment of 16-bit floats may be packed in register order: as its invocations hold it, 16 bytes
// each, and not line by line. The host asks for that only if there are eight elements for each
// invocation. A driver may still give an invocation more, by repeating elements, so this checks.
bool fits_register_order() {
    FragmentA left;
    FragmentB right;
    return left.length() == 8 && right.length() == 8;
}

// The order of an invocation's words for A. Any order would work, and this is the one that NVIDIA's
// instruction takes.
#define A_WORDS xzyw

#define TO_WORDS(words, fragment) \
    UNROLLED(w, 4) words[w] = to_word(Pair(fragment[2 * w], fragment[2 * w + 1]))

#define FROM_WORDS(fragment, words) { \
    Pair x = to_pair(words.x), y = to_pair(words.y), z = to_pair(words.z), w = to_pair(words.w); \
    fragment[0] = x.x; fragment[1] = x.y; fragment[2] = y.x; fragment[3] = y.y; \
    fragment[4] = z.x; fragment[5] = z.y; fragment[6] = w.x; fragment[7] = w.y; \
}
