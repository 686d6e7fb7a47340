// The share of `staged.comp`'s slab that is decoded from quantised weights. Each invocation carries a few
// runs as they are stored, and puts each in two slots as f16, scaled as `pack.comp` would have.

// Whether the device's own conversion to f16 is known to give the nearest.
layout(constant_id = 23) const bool CONVERTS_TO_NEAREST = false;

const uint WEIGHTS = DECODES_A ? LEFT : RIGHT, ACCESS = OF(WEIGHTS, A_ACCESS, B_ACCESS), FORMAT = TYPE_OF(ACCESS) / 8;
const uint RUN = 16, SLAB_RUNS = OF(WEIGHTS, ROWS, COLUMNS) * DEPTH / RUN, RUNS = CEIL_DIV(SLAB_RUNS, LANES);

struct Run {
    // Where it lies in the first slab, and the power of two that its line is scaled by.
    Address origin;
    int exponent;
    uvec2 pair_and_twin;
    uvec4 scales, low, high;
} runs[RUNS];

// The line and depth of a run within a slab.
uvec2 run_position(uint nth) {
    uint index = gl_LocalInvocationIndex + nth * LANES;
    return uvec2(index / (DEPTH / RUN), index % (DEPTH / RUN) * RUN);
}

void find_runs(Block block) {
    Operand weights = factor(block, WEIGHTS);
    UNROLLED(nth, RUNS) {
        int line = min(OF(WEIGHTS, block.row, block.column) + int(run_position(nth).x), weights.lines - 1);
        uint magnitude = OF(WEIGHTS, row_magnitude(block, line), column_magnitudes(block, line & ~3)[line & 3]);
        runs[nth].origin = operand_address(weights, line, 0);
        // In a line of zeros, the largest power might make a run's scale infinite.
        runs[nth].exponent = magnitude == 0 ? 0 : scale_exponent(uvec4(magnitude)).x;
    }
}

// Fetches the slab at `start`. Past the `end` of k a run repeats the last one, and meets only zeros.
void fetch_runs(uint start, uint end) {
    UNROLLED(nth, RUNS) {
        Address address = advance(runs[nth].origin, int(min(start + run_position(nth).y, end - 1)), F32);
        Address block = block_at(address, FORMAT);
        uvec2 at = runs[nth].pair_and_twin = pair_and_twin(address, FORMAT);
        runs[nth].scales = load_scales(FORMAT, block, at.x);
        runs[nth].low = In16(block).at[low_unit(FORMAT, at.x, at.y)];
        if (has_high_bits(FORMAT)) runs[nth].high = In16(block).at[high_unit(FORMAT, at.x)];
    }
}

uvec2 decode_to_f16(Run run, vec2 scale, uint word) {
    vec4 quad = decode(FORMAT, run.low[word], run.high[word], scale, run.pair_and_twin.x, run.pair_and_twin.y);
    return to_f16(CONVERTS_TO_NEAREST ? quad : high_part(quad));
}

void decode_runs() {
    UNROLLED(nth, RUNS) {
        if (SLAB_RUNS % LANES != 0 && gl_LocalInvocationIndex + nth * LANES >= SLAB_RUNS) continue;
        Run run = runs[nth];
        vec2 own = scale_of(FORMAT, run.scales, run.pair_and_twin.x, run.pair_and_twin.y);
        vec2 scaled = scale(own.xyxy, ivec4(run.exponent)).xy;
        uint slot = slot_of(WEIGHTS, run_position(nth));
        stage[slot] = uvec4(decode_to_f16(run, scaled, 0), decode_to_f16(run, scaled, 1));
        stage[slot + 1] = uvec4(decode_to_f16(run, scaled, 2), decode_to_f16(run, scaled, 3));
    }
}
