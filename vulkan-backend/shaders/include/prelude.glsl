// What every kernel starts with.
#ifndef TILEWISE_PRELUDE
#define TILEWISE_PRELUDE

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require

// Element types, numbered as `shader::type_code` numbers them.
const uint F16 = 0, BF16 = 1, F32 = 2, F64 = 3, I8 = 4, I32 = 5, C32 = 6, C64 = 7;

// `real` is the type that the kernel computes in.
#if defined(REAL_IS_F64)
#define real double
#define real2 dvec2
#define real4 dvec4
const uint REAL = F64;
#elif defined(REAL_IS_I32)
#define real int
#define real2 ivec2
#define real4 ivec4
#define fma(a, b, c) ((a) * (b) + (c))
const uint REAL = I32;
#else
#define real float
#define real2 vec2
#define real4 vec4
const uint REAL = F32;
#endif

// A loop to unroll, so that the arrays it indexes can live in registers. NVIDIA's compiler ignores
// the request in a shader with very many loops, and the kernel is then several times slower. To
// keep their number down, code that is inlined often spells out its four components instead of
// looping, and rarely run code does not ask for unrolling.
#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < (count); i++)

// Macros, so that they can size arrays from specialisation constants.
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

// A launch is cut into as many dispatches as the device's limits ask for. Every argument block
// starts with `uint first_group`, the number of this dispatch's first workgroup in the launch.
#define GROUP_INDEX (first_group + gl_WorkGroupID.x)

#endif
