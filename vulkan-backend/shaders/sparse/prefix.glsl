// Prefix sums over a workgroup. They saturate, so that an overflow shows in the total.

uint saturating_add(uint a, uint b) { return a + min(b, ~a); }

// Two copies, so that one barrier serves each step.
shared uint prefixes[2 * gl_WorkGroupSize.x];

// The sum of `value` over the invocations before this one, and over all of them. Afterwards
// `prefixes[i]` is the sum up to and including invocation i, until the next call.
uvec2 prefix_sum(uint value) {
    const uint SIZE = gl_WorkGroupSize.x;
    uint index = gl_LocalInvocationIndex, steps = findMSB(SIZE);
    barrier();
    prefixes[steps % 2 * SIZE + index] = value;
    barrier();
    UNROLLED(step, findMSB(SIZE)) {
        uint from = (steps - step) % 2 * SIZE, distance = 1u << step;
        if (index >= distance) value = saturating_add(value, prefixes[from + index - distance]);
        prefixes[SIZE - from + index] = value;
        barrier();
    }
    return uvec2(index == 0 ? 0 : prefixes[index - 1], prefixes[SIZE - 1]);
}

// The invocation whose share of the last prefix sum has the item of this `rank`.
uint owner_of(uint rank) {
    uint owner = 0;
    UNROLLED(level, findMSB(gl_WorkGroupSize.x)) {
        uint step = gl_WorkGroupSize.x / 2 >> level;
        if (prefixes[owner + step - 1] <= rank) owner += step;
    }
    return owner;
}
