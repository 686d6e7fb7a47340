// Quantised weights, in the blocks of 256 that `tensor/weights.rs` lays out.
//
// Kernels address them as if they were f32, in an address space of their own, where the block at
// `n · block_bytes` starts at `n · 1024`. So strides, slices and transposes need no second form.
//
// A run is 16 weights with one scale. A block has eight pairs of runs, and in the formats that have
// nibbles, a pair shares one unit of 16 bytes.

// Numbered as `Operand::access` numbers them. An element's type is `F32 + 8 · format`.
const uint Q8_0 = 1, Q4_0 = 2, Q4_K = 3, Q5_K = 4, Q6_K = 5, PER_CHANNEL = 6;

bool has_bytes(uint format) { return format == Q8_0 || format == PER_CHANNEL; }
bool has_minima(uint format) { return format == Q4_K || format == Q5_K; }
bool has_high_bits(uint format) { return format == Q5_K || format == Q6_K; }

uint block_bytes(uint format) {
    return has_bytes(format) ? 272 : format == Q6_K ? 224 : format == Q5_K ? 176 : 144;
}

Address block_at(Address address, uint format) {
    uint high, low;
    umulExtended(address.x >> 10 | address.y << 22, block_bytes(format), high, low);
    return Address(low, high + uint(int(address.y) >> 10) * block_bytes(format));
}

// The bit of a run's number that tells the two of a pair apart. The other three number the pair.
uint twin_bit(uint format) { return format == Q6_K ? 2 : has_minima(format) ? 1 : 0; }

uint run_of(uint format, uint pair, uint twin) {
    uint bit = twin_bit(format);
    return (pair >> bit << 1 | twin) << bit | pair & (1u << bit) - 1;
}

// The pair that a weight lies in, and which of its two runs.
uvec2 pair_and_twin(Address address, uint format) {
    uint run = address.x / 64 % 16, bit = twin_bit(format);
    return uvec2(run >> bit + 1 << bit | run & (1u << bit) - 1, run >> bit & 1);
}

// The unit with a run's bytes or nibbles, and the one with its high bits.
uint low_unit(uint format, uint pair, uint twin) {
    return has_bytes(format) ? 1 + 2 * pair + twin : pair + (format == Q6_K ? 0 : format == Q5_K ? 3 : 1);
}

uint high_unit(uint format, uint pair) { return pair % 2 + (format == Q6_K ? 8 + pair / 4 * 2 : 1); }

// The words that hold the scales of a pair.
uvec4 load_scales(uint format, Address block, uint pair) {
    if (has_minima(format)) return In16(block).at[0];
    if (format == Q6_K) return uvec4(In4(block).at[52], In8(block).at[24 + pair / 4], 0);
    return uvec4(In4(block).at[pair / 2]);
}

// A run's scale, and what is subtracted from its weights.
vec2 scale_of(uint format, uvec4 words, uint pair, uint twin) {
    if (format == PER_CHANNEL) return vec2(uintBitsToFloat(words.x), 0);
    vec2 halves = widen(words.x, F16);
    if (format == Q6_K) return vec2(halves.x * bitfieldExtract(int(twin == 0 ? words.y : words.z), int(pair % 4 * 8), 8), 0);
    if (!has_minima(format)) return vec2(pair % 2 == 0 ? halves.x : halves.y, 0);
    // Six bits each, for both runs at once. The last four groups of 32 take two from the first four, and a nibble.
    uvec3 bytes = words.yzw >> pair / 2 % 2 * 16;
    uvec2 fields = mix(bytes.zz >> uvec2(0, 4) & 0x0f0fu | bytes.xy >> 2 & 0x3030u, bytes.xy & 0x3f3fu, bvec2(pair < 4));
    return halves * vec2(fields >> 8 * twin & 0xffu);
}

// Four quants of a run as unsigned bytes, from a word of each of its units.
//
// It must not call `run_of`. With calls nested that deep, NVIDIA's compiler spills the sums of
// `staged.comp`, which then takes six times as long.
uint quants_of(uint format, uint low, uint high, uint pair, uint twin) {
    uint bytes = has_bytes(format) ? low ^ 0x80808080u : low >> 4 * twin & 0x0f0f0f0fu;
    if (format == Q5_K) bytes |= (high >> (pair & ~1u | twin) & 0x01010101u) << 4;
    if (format == Q6_K) bytes |= (high >> (pair & 2 | 4 * twin) & 0x03030303u) << 4;
    return bytes;
}

// The byte that stands for a quant of zero.
float zero_of(uint format) { return has_bytes(format) ? 128 : format == Q6_K ? 32 : format == Q4_0 ? 8 : 0; }

// The four weights of those quants.
vec4 decode(uint format, uint low, uint high, vec2 scale, uint pair, uint twin) {
    uint bytes = quants_of(format, low, high, pair, twin);
    // A byte in the significand of 2²³ or 2¹⁵ adds its value to that, which is faster than a conversion.
    const vec4 POWERS = vec4(8388608, 32768, 8388608, 32768);
    uvec4 fields = uvec4(bytes, bytes, bytes >> 16, bytes >> 16) & uvec4(0xffu, 0xff00u, 0xffu, 0xff00u);
    precise vec4 quants = uintBitsToFloat(fields | floatBitsToUint(POWERS)) - (POWERS + zero_of(format));
    precise vec4 weights = has_minima(format) ? fma(quants, scale.xxxx, -scale.yyyy) : quants * scale.x;
    return weights;
}

// The aligned quad of weights that `address` lies in.
vec4 load_weights(Address address, uint format) {
    Address block = block_at(address, format);
    uint pair = pair_and_twin(address, format).x, twin = pair_and_twin(address, format).y, word = address.x / 16 % 4;
    uint low = In4(block).at[4 * low_unit(format, pair, twin) + word];
    uint high = has_high_bits(format) ? In4(block).at[4 * high_unit(format, pair) + word] : 0;
    return decode(format, low, high, scale_of(format, load_scales(format, block, pair), pair, twin), pair, twin);
}

// A pair of runs as it is stored.
struct Twins {
    uint pair;
    // The second unit has the other run's bytes, or else the high bits.
    uvec4 scales, first, second;
};

Twins load_twins(uint format, Address block, uint pair) {
    uint second = has_high_bits(format) ? high_unit(format, pair) : low_unit(format, pair, 1);
    return Twins(pair, load_scales(format, block, pair),
                 In16(block).at[low_unit(format, pair, 0)], In16(block).at[second]);
}

// The unit with the bytes or nibbles of one of them.
uvec4 low_of(Twins twins, uint format, uint twin) { return has_bytes(format) && twin == 1 ? twins.second : twins.first; }
