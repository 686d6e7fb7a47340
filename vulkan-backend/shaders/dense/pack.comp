// Rewrites a factor as planes of the values that are multiplied, along k and padded with zeros.
//
// In each turn, an invocation makes one unit of 16 bytes for each plane. A panel is `PANEL_LINES` lines, and each of
// its steps of k holds `LINE_UNITS` units of one line after another.
#version 460
#extension GL_GOOGLE_include_directive : require
#pragma variants(IN_REGISTER_ORDER, FACTORS_ARE_BF16)
#pragma variants(IN_REGISTER_ORDER, HAS_BLOCKS)
#pragma variants(REAL_IS_F64)
#pragma variants(REAL_IS_I32)
#ifdef IN_REGISTER_ORDER
#include "fragment.glsl"
#endif
#include "operand.glsl"
#include "panels.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ACCESS = F32;
layout(constant_id = 2) const uint PANEL_LINES = 16;
layout(constant_id = 3) const uint LINE_UNITS = 2;
// Neighbouring invocations take one step of this many lines, which is a fragment if order matters.
layout(constant_id = 4) const uint GROUP_LINES = 16;
// All of an invocation's turns have their loads in flight. They take one step after another, or, if
// quads are read across the lines, the four lines of a quad.
layout(constant_id = 5) const uint TURNS = 1;
// For floats of up to 32 bits, numbered as `Encoding::code` numbers them.
const uint SAME = 0, EXACT = 1, ROUNDED = 2, SPLIT = 3;
layout(constant_id = 6) const uint ENCODING = SAME;
layout(constant_id = 7) const bool IS_LEFT = true;
layout(constant_id = 8) const bool IS_STAGED = false;

layout(push_constant) uniform Arguments {
    uint first_group;
    // For residues: the bits that a line's largest value is rounded to.
    int bits;
    Address source, magnitudes, moduli, target;
    Strides strides;
    int lines, depth;
    // The packed operand's groups of lines and its steps, in one matrix.
    uint groups, steps;
    // In units: for each matrix, panel and step, and then for each plane.
    Strides target_strides;
    int plane_stride;
};

#if defined(REAL_IS_F64) || defined(REAL_IS_I32)
const uint QUADS = 4;
#else
const uint QUADS = 2;
#endif

real4 quads[TURNS][QUADS];

#ifdef IN_REGISTER_ORDER
#define INVOCATION (gl_SubgroupID * GROUP_LINES * LINE_UNITS + gl_SubgroupInvocationID)
shared uvec4 stage[gl_WorkGroupSize.x];

// Takes this invocation's unit of a fragment, and gives the words that it holds in its registers.
uvec4 in_register_order(uvec4 unit) {
    if (!fits_register_order()) return unit;
    subgroupBarrier();
    stage[INVOCATION] = unit;
    subgroupBarrier();
    uint first = gl_SubgroupID * GROUP_LINES * LINE_UNITS;
    if (IS_LEFT) {
        FragmentA fragment;
        coopMatLoad(fragment, stage, first, LINE_UNITS, ROW_MAJOR);
        TO_WORDS(unit, fragment);
        return unit.A_WORDS;
    }
    FragmentB fragment;
    coopMatLoad(fragment, stage, first, LINE_UNITS, COLUMN_MAJOR);
    TO_WORDS(unit, fragment);
    return unit;
}
#else
#define INVOCATION gl_LocalInvocationIndex
#define in_register_order(unit) (unit)
#endif

// Where a unit goes. One that lies beyond the packed operand is made like any other, since its
// subgroup must stay together, and then dropped.
struct Place {
    int unit;
    bool exists;
};

void write_unit(Place place, uint plane, uvec4 unit) {
    unit = in_register_order(unit);
    if (place.exists) Out16(advance_by(target, place.unit + int(plane) * plane_stride, 4)).at[0] = unit;
}

#if defined(REAL_IS_I32)

void encode(uint turn, Place place, Address magnitude) {
    uvec4 unit;
    UNROLLED(q, QUADS) unit[q] = join_bytes(quads[turn][q]);
    write_unit(place, 0, unit);
}

#elif defined(REAL_IS_F64)
#include "residues.glsl"

// `value · 2^(bits − exponent)` rounded to an integer, as four limbs with its sign. `floored` becomes
// `⌊|value| · 2^(7 − exponent)⌋`. All of it is integer arithmetic, since f64 may be slow.
vec4 limbs_of(double value, int exponent, out uint floored) {
    uvec2 words = unpackDouble2x32(value);
    uint rank = words.y & 0x7fffffffu, high = rank & 0xfffffu | (rank >> 20 == 0 ? 0 : 1u << 20);
    int below = exponent - exponent_above(rank);
    floored = high >> min(14 + below, 31);

    // The significand in two halves of 28 bits, shifted right and rounded.
    uvec2 halves = uvec2(words.x << 3 & 0xfffffffu, high << 7 | words.x >> 25);
    int shift = min(below + 56 - bits, 57);
    if (shift > 28) {
        halves = uvec2(halves.y, 0);
        shift -= 28;
    }
    halves.x += 1u << shift - 1;
    uint low = (halves.x >> shift) + (shift > 28 ? 0 : halves.y << 28 - shift & 0xfffffffu);
    halves = uvec2(low & 0xfffffffu, (halves.y >> shift) + (low >> 28));
    vec4 limbs = vec4(halves.x & 0x3fffu, halves.x >> 14, halves.y & 0x3fffu, halves.y >> 14);
    return int(words.y) < 0 ? -limbs : limbs;
}

// A plane for each modulus, and then one of floored magnitudes.
void encode(uint turn, Place place, Address magnitude) {
    int exponent = exponent_above(In4(magnitude).at[0]);
    mat4 limbs[QUADS];
    uvec4 unit;
    UNROLLED(q, QUADS) {
        dvec4 quad = quads[turn][q];
        uint x, y, z, w;
        limbs[q] = transpose(mat4(limbs_of(quad.x, exponent, x), limbs_of(quad.y, exponent, y),
                                  limbs_of(quad.z, exponent, z), limbs_of(quad.w, exponent, w)));
        unit[q] = join_bytes(uvec4(x, y, z, w));
    }
    write_unit(place, MODULI, unit);
    [[dont_unroll]] for (uint nth = 0; nth < MODULI; nth++) {
        UNROLLED(q, QUADS) unit[q] = residues(Moduli(moduli).at[nth].powers, Moduli(moduli).at[nth].value, limbs[q]);
        write_unit(place, nth, unit);
    }
}

#else
#include "scaling.glsl"

uvec2 to_bf16(vec4 quad) { return floatBitsToUint(quad.xz) >> 16 | floatBitsToUint(quad.yw); }

// Whether scaled bf16 values are multiples of the smallest f16, and none has vanished.
bool is_exact(vec4 quad, vec4 scaled) {
    vec4 multiples = scaled * 16777216.0;
    return multiples == trunc(multiples) && equal(quad, vec4(0)) == equal(scaled, vec4(0));
}

void encode(uint turn, Place place, Address magnitude) {
    vec4 first = quads[turn][0], second = quads[turn][1];
    if (ENCODING == SAME) {
        if (TYPE_OF(ACCESS) == BF16) write_unit(place, 0, uvec4(to_bf16(first), to_bf16(second)));
        else write_unit(place, 0, uvec4(to_f16(first), to_f16(second)));
        return;
    }
    ivec4 exponent = scale_exponent(uvec4(Words(magnitude).at[0]));
    mat2x4 scaled = mat2x4(scale(first, exponent), scale(second, exponent));
    mat2x4 high = mat2x4(high_part(scaled[0]), high_part(scaled[1])), low = scaled - high;
    write_unit(place, 0, uvec4(to_f16(high[0]), to_f16(high[1])));
    if (ENCODING == SPLIT) write_unit(place, 1, uvec4(to_f16(low[0]), to_f16(low[1])));
    if (ENCODING == EXACT && !(is_exact(first, scaled[0]) && is_exact(second, scaled[1]))) {
        atomicOr(Words(magnitude).at[0], LOST_BITS);
    }
}

#endif

// Fetches every turn's quads. Unless they are `inner`, some may lie past the end of k.
void fetch(Operand operand, int line, int start, bool inner) {
    UNROLLED(e, TURNS * QUADS) {
        int at = start + int(ALONG_K(ACCESS) ? (e / QUADS * LINE_UNITS * QUADS + e % QUADS) * 4 : e);
        real4 quad = inner ? operand_inner_quad(operand, operand_address(operand, line, at), line)
                           : operand_quad(operand, line, at);
        if (ALONG_K(ACCESS)) quads[e / QUADS][e % QUADS] = quad;
        else UNROLLED(turn, TURNS) quads[turn][e / 4 % QUADS][e % 4] = quad[turn % 4];
    }
}

void main() {
    const uint LINE_TURNS = ALONG_K(ACCESS) ? 1 : TURNS, STEP_TURNS = TURNS / LINE_TURNS, UNIT_DEPTH = 4 * QUADS;
    const uint GROUP = GROUP_LINES / LINE_TURNS * LINE_UNITS, SHARE = gl_WorkGroupSize.x / GROUP;
    // A workgroup's tasks follow one another in the direction that memory runs.
    uint stretches = CEIL_DIV(steps, STEP_TURNS), shares = CEIL_DIV(groups * stretches, SHARE);
    uint batch = GROUP_INDEX / shares, task = GROUP_INDEX % shares * SHARE + INVOCATION / GROUP;
    bool is_along = strides.line == 0 || uint(abs(strides.depth)) - 1 < uint(abs(strides.line));
    uint inner = is_along ? stretches : groups;
    uvec2 at = is_along ? uvec2(task / inner, task % inner) : uvec2(task % inner, task / inner);
    uint first_line = at.x * GROUP_LINES + INVOCATION % GROUP / LINE_UNITS * LINE_TURNS;
    uint first_step = at.y * STEP_TURNS, unit = INVOCATION % LINE_UNITS;

    Operand operand = operand_slice(Operand(source, strides, ACCESS, lines, depth), batch, 0, depth);
    int own_line = readable_line(operand, int(first_line)), start = int((first_step * LINE_UNITS + unit) * UNIT_DEPTH);
    if (start + int(((STEP_TURNS - 1) * LINE_UNITS + 1) * UNIT_DEPTH) <= depth) fetch(operand, own_line, start, true);
    else fetch(operand, own_line, start, false);

    Address magnitude = advance_by(magnitudes, int(batch) * ROUND_UP(lines, 4) + own_line, 2);
    UNROLLED(turn, TURNS) {
        uint line = first_line + turn % LINE_TURNS, step = first_step + turn / LINE_TURNS;
        uint in_panel = IS_STAGED ? place_of(line % PANEL_LINES) : line % PANEL_LINES;
        uint place = batch * target_strides.batch + line / PANEL_LINES * target_strides.line
                   + step * target_strides.depth + in_panel * LINE_UNITS + unit;
        encode(turn, Place(int(place), at.x < groups && step < steps), magnitude);
    }
}
