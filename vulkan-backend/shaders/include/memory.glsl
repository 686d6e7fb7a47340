// Loads and stores by address. They need neither 64-bit integers nor 16-bit storage.
#ifndef TILEWISE_MEMORY
#define TILEWISE_MEMORY

#include "prelude.glsl"

// The low and high words of a device address.
#define Address uvec2

layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) readonly buffer In4 { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer In8 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) readonly buffer In16 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 8) writeonly buffer Out8 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) writeonly buffer Out16 { uvec4 at[]; };
#ifdef REAL_IS_F64
layout(buffer_reference, buffer_reference_align = 8) readonly buffer InDoubles { double at[]; };
layout(buffer_reference, buffer_reference_align = 16) readonly buffer InPairs { dvec2 at[]; };
#endif

// `address + count · 2^shift` in 64 bits. Drivers compute an index into a buffer reference in 32
// bits, which reach only 4 GiB, so large offsets must come through here and not go in brackets.
Address advance_by(Address address, int count, uint shift) {
    uint carry;
    uint low = uaddCarry(address.x, uint(count) << shift, carry);
    return Address(low, address.y + uint(count >> 1 >> (31 - shift)) + carry);
}

// An element has 2^shift bytes. The constant has one digit for each type, the first type's last.
uint size_shift(uint type) { return 0x43203211u >> type % 8 * 4 & 15; }

Address advance(Address address, int elements, uint type) {
    return advance_by(address, elements, size_shift(type));
}

// `address + count · stride` elements, in 64 bits. One stride must be less than 2 GiB.
Address stride_by(Address address, int count, int stride, uint type) {
    int high, low;
    uint carry;
    imulExtended(count, stride << size_shift(type), high, low);
    address.x = uaddCarry(address.x, uint(low), carry);
    return Address(address.x, address.y + uint(high) + carry);
}

uint load_word(Address words, uint index) { return In4(advance_by(words, int(index), 2)).at[0]; }

void store_word(Address words, uint index, uint value) {
    Words(advance_by(words, int(index), 2)).at[0] = value;
}

// The word that holds `address`, shifted so that the addressed byte comes lowest.
uint load_subword(Address address) {
    return In4(Address(address.x & ~3u, address.y)).at[0] >> (address.x % 4 * 8);
}

// Replaces the bits of `mask`. The rest of the word may belong to another invocation.
void store_subword(Address address, uint mask, uint value) {
    Words word = Words(Address(address.x & ~3u, address.y));
    uint shift = address.x % 4 * 8;
    atomicAnd(word.at[0], ~(mask << shift));
    atomicOr(word.at[0], (value & mask) << shift);
}

// A quad is four elements. It is wide if they are adjacent and aligned to their total size, so
// that one access moves them all.

// The four signed bytes of a word, the lowest first.
ivec4 split_bytes(uint word) { return ivec4(word) << ivec4(24, 16, 8, 0) >> 24; }

// The lowest byte of each of four words, in one word.
uint join_bytes(uvec4 words) {
    return words.x & 0xffu | (words.y & 0xffu) << 8 | (words.z & 0xffu) << 16 | words.w << 24;
}

#ifdef REAL_IS_I32

int load(Address address, uint type) {
    return type == I8 ? split_bytes(load_subword(address)).x : int(In4(address).at[0]);
}

// A value that is too large for an i8 saturates.
void store(Address address, uint type, int value) {
    if (type == I8) store_subword(address, 0xffu, clamp(value, -128, 127));
    else Words(address).at[0] = value;
}

ivec4 load_wide(Address address, uint type) {
    return type == I8 ? split_bytes(In4(address).at[0]) : ivec4(In16(address).at[0]);
}

void store_wide(Address address, uint type, ivec4 quad) {
    if (type == I8) Words(address).at[0] = join_bytes(clamp(quad, -128, 127));
    else Out16(address).at[0] = quad;
}

#else

// Whether the device has been told to keep the subnormals of f16. Else it may unpack them as zeros.
layout(constant_id = 1000) const bool KEEPS_F16_SUBNORMALS = false;

// The two 16-bit floats in a word.
vec2 widen(uint pair, uint type) {
    if (type == BF16) return uintBitsToFloat(uvec2(pair << 16, pair & ~0xffffu));
    if (KEEPS_F16_SUBNORMALS) return unpackHalf2x16(pair);
    uvec2 bits = uvec2(pair, pair >> 16);
    uvec2 subnormals = floatBitsToUint(vec2(bits & 0x3ffu) * (1.0 / 16777216.0)) | (bits & 0x8000u) << 16;
    return mix(unpackHalf2x16(pair), uintBitsToFloat(subnormals), equal(bits & 0x7c00u, uvec2(0)));
}

// The bits of the nearest 16-bit float, ties to even, which `packHalf2x16` does not promise.
uint narrow(float value, uint type) {
    uint bits = floatBitsToUint(value), magnitude = bits & 0x7fffffffu;
    if (magnitude > 0x7f800000u) return 0x7fffu;
    if (type == BF16) return (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
    uint normal = (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1)) >> 13;
    uint subnormal = uint(roundEven(min(abs(value), 1.0) * 16777216.0));
    return bits >> 16 & 0x8000u | (magnitude < 0x38800000u ? subnormal : min(normal, 0x7c00u));
}

#ifdef HAS_BLOCKS
#include "quantized.glsl"
#endif

real load(Address address, uint type) {
#ifdef HAS_BLOCKS
    if (type >= 8) return load_weights(address, type / 8)[address.x / 4 % 4];
#endif
#ifdef REAL_IS_F64
    if (type == F64) return InDoubles(address).at[0];
#endif
    if (type == F32) return uintBitsToFloat(In4(address).at[0]);
    return widen(load_subword(address), type).x;
}

void store(Address address, uint type, real value) {
#ifdef REAL_IS_F64
    if (type == F64) {
        Out8(address).at[0] = unpackDouble2x32(value);
        return;
    }
#endif
    if (type == F32) Words(address).at[0] = floatBitsToUint(float(value));
    else store_subword(address, 0xffffu, narrow(float(value), type));
}

// An element in the first 2 GiB of an array of the kernel's own type.
real load_near(Address values, uint index) {
#ifdef REAL_IS_F64
    return InDoubles(values).at[index];
#else
    return uintBitsToFloat(In4(values).at[index]);
#endif
}

// A quad in the first 2 GiB of such an array.
real4 load_near_quad(Address values, uint quad) {
#ifdef REAL_IS_F64
    return dvec4(InPairs(values).at[2 * quad], InPairs(values).at[2 * quad + 1]);
#else
    return uintBitsToFloat(In16(values).at[quad]);
#endif
}

real4 load_wide(Address address, uint type) {
#ifdef HAS_BLOCKS
    if (type >= 8) return load_weights(address, type / 8);
#endif
#ifdef REAL_IS_F64
    if (type == F64) return load_near_quad(address, 0);
#endif
    if (type == F32) return uintBitsToFloat(In16(address).at[0]);
    uvec2 pairs = In8(address).at[0];
    return vec4(widen(pairs.x, type), widen(pairs.y, type));
}

void store_wide(Address address, uint type, real4 quad) {
#ifdef REAL_IS_F64
    if (type == F64) {
        Out16(address).at[0] = uvec4(unpackDouble2x32(quad.x), unpackDouble2x32(quad.y));
        Out16(address).at[1] = uvec4(unpackDouble2x32(quad.z), unpackDouble2x32(quad.w));
        return;
    }
#endif
    vec4 single = vec4(quad);
    if (type == F32) Out16(address).at[0] = floatBitsToUint(single);
    else Out8(address).at[0] = uvec2(narrow(single.x, type) | narrow(single.y, type) << 16,
                                     narrow(single.z, type) | narrow(single.w, type) << 16);
}

// Two adjacent elements that are aligned to their total size, such as a complex number.
real2 load_pair(Address address, uint type) {
#ifdef REAL_IS_F64
    if (type == F64) return InPairs(address).at[0];
#endif
    return uintBitsToFloat(In8(address).at[0]);
}

#endif

// An element of an array of the kernel's own type.
real load_real(Address values, uint index) { return load(advance(values, int(index), REAL), REAL); }

void store_real(Address values, uint index, real value) {
    store(advance(values, int(index), REAL), REAL, value);
}

// The first `count` elements of a quad, then zeros. A wide quad is read whole if any of it is
// wanted: buffers end on a quad's boundary.
real4 load_quad(Address address, uint type, bool wide, int stride, int count) {
    real4 quad = real4(0);
    if (wide) {
        if (count > 0) quad = load_wide(address, type);
        return mix(real4(0), quad, lessThan(ivec4(0, 1, 2, 3), ivec4(count)));
    }
    if (count > 0) quad.x = load(address, type);
    if (count > 1) quad.y = load(stride_by(address, 1, stride, type), type);
    if (count > 2) quad.z = load(stride_by(address, 2, stride, type), type);
    if (count > 3) quad.w = load(stride_by(address, 3, stride, type), type);
    return quad;
}

// Stores the first `count` elements of a quad.
void store_quad(Address address, uint type, bool wide, int stride, int count, real4 quad) {
    if (wide && count >= 4) {
        store_wide(address, type, quad);
        return;
    }
    [[dont_unroll]] for (int i = 0; i < min(count, 4); i++) {
        store(stride_by(address, i, stride, type), type, quad.x);
        quad = quad.yzwx;
    }
}

#endif
