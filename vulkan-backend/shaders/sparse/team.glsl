// Adding up the partial sums of a team: adjacent invocations, whose number is a power of two.
// The includer defines the type `Partial`, and `combine` for two of them.

shared Partial partials[gl_WorkGroupSize.x];

// The team's total, in its first invocation. The whole workgroup must call it with the same `lanes`,
// and pass a barrier before it calls it again.
Partial team_total(Partial sum, uint lanes) {
    uint own = gl_LocalInvocationIndex, lane = own & lanes - 1;
    for (uint live = lanes / 2; live > 0; live /= 2) {
        if (lane >= live && lane < 2 * live) partials[own] = sum;
        barrier();
        if (lane < live) sum = combine(sum, partials[own + live]);
    }
    return sum;
}
