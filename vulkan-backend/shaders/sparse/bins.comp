// Sorts the rows of C into bins. One launch counts the tasks of each bin. A second launch, given
// where each bin starts, lists the tasks. Their order within a bin varies from run to run, but no
// result depends on it.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "spgemm.glsl"

layout(constant_id = 1) const bool LISTS = false;
// Whether rows are binned by their number of entries (to compute the values), or by their number of
// products (to find the pattern).
layout(constant_id = 2) const bool BY_ENTRIES = false;
// The most that a row may have in each of the four sized bins.
layout(constant_id = 3) const uint LIMIT_0 = 0;
layout(constant_id = 4) const uint LIMIT_1 = 0;
layout(constant_id = 5) const uint LIMIT_2 = 0;
layout(constant_id = 6) const uint LIMIT_3 = 0;
// The entries in a chunk of a row.
layout(constant_id = 7) const uint CHUNK = 1;
// The longest row of A that the other kernels take.
layout(constant_id = 8) const uint LONGEST_ROW = 0;

// Whether B is no wider than a large row may span, and no row can be too heavy.
layout(constant_id = 9) const bool IS_NARROW = false;

// Numbered as in `bins.rs`. The bins before the sized ones merge up to 4, 8, 16 and 32 rows of B.
const uint SIZED = 4, LARGE = 8, WIDE = 9, CUT = 10, BINS = 11, MOST_WAYS = 2 << SIZED;
// When rows are binned by entries, this bin has the chunks of those that add very many rows of B.
const uint DEEP = WIDE;
// Two flags follow the bins' tallies.
const uint HAS_LONG_ROW = BINS, HAS_OVERFLOWED = BINS + 1;
const uint SIZE = gl_WorkGroupSize.x, LONGEST_SURVEY = 256;
// The most columns that a large row spans, and the fewest in a window of a wide one.
const uint NARROW = 1 << 16, SMALLEST_WINDOW = 1 << 16;

shared uint own_tallies[BINS];
// The rows with too many tasks for one invocation to list: each with its first task and their number.
shared uvec3 crowded[LISTS ? SIZE : 1];
shared uint crowded_count;

// A row's bin, and its number of tasks there.
struct Share {
    uint bin;
    uint tasks;
};

const Share NOTHING = Share(0, 0);

Share by_size(uint size) {
    uvec4 above = uvec4(greaterThan(uvec4(size), uvec4(LIMIT_0, LIMIT_1, LIMIT_2, LIMIT_3)));
    return Share(SIZED + above.x + above.y + above.z + above.w, min(size, 1));
}

// The number of a row's products, and the lowest and the highest of their columns. Without `extent`
// it only counts, and stops once the count is too large for every sized bin.
uvec3 survey(uvec2 entries, bool extent) {
    const uint IN_FLIGHT = 4;
    uint products = 0, lowest = NONE, highest = 0;
    for (uint first = entries.x; first < entries.y && (extent || products <= LIMIT_3); first += IN_FLIGHT) {
        uvec2 spans[IN_FLIGHT];
        UNROLLED(u, IN_FLIGHT) spans[u] = row_span(b_offsets, load_word(a_indices, min(first + u, entries.y - 1)));
        UNROLLED(u, IN_FLIGHT) {
            bool has_columns = extent && spans[u].x < spans[u].y;
            products += first + u < entries.y ? spans[u].y - spans[u].x : 0;
            lowest = min(lowest, has_columns ? load_word(b_indices, spans[u].x) : NONE);
            highest = max(highest, has_columns ? load_word(b_indices, spans[u].y - 1) : 0);
        }
    }
    return uvec3(products, lowest, highest);
}

Share by_products(uvec2 entries) {
    uint ways = entries.y - entries.x;
    if (ways > LONGEST_ROW) {
        store_word(tallies, HAS_LONG_ROW, 1);
        return NOTHING;
    }
    if (IS_NARROW && ways > LONGEST_SURVEY / 4) return Share(ways > LONGEST_SURVEY ? WIDE : LARGE, 1);
    uint products = ways > LIMIT_3 ? NONE : survey(entries, false).x;
    if (products == 0) return NOTHING;
    // One invocation merges a whole row, and its neighbours wait for it.
    uint most = min(max(patience, 32), LIMIT_3 / 2);
    if (products <= most && ways <= min(most / 4, MOST_WAYS)) return Share(findMSB(max(ways, 4) - 1) - 1, 1);
    if (products <= LIMIT_2) return by_size(products);
    if (IS_NARROW) return Share(LARGE, 1);
    // Surveying a long row on one invocation would hold up the launch, so it is taken to be wide.
    if (ways > LONGEST_SURVEY && products > LIMIT_3 && heaviest == NONE) return Share(WIDE, 1);

    uvec3 found = survey(entries, true);
    if (found.x == 0) return NOTHING;
    uint range = found.z - found.y + 1, weight = found.x + range;
    // Columns that lie close together are quicker to find in a bitmap than to sort.
    if (products <= LIMIT_3 && range / 256 >= products) return by_size(products);
    // A row visits no more windows than it has products, however far apart they are.
    if (weight <= heaviest || found.x <= heaviest / SMALLEST_WINDOW) return Share(range > NARROW ? WIDE : LARGE, 1);
    return Share(CUT, (weight - 1) / heaviest + 1);
}

Share find_share(uint row) {
    if (!BY_ENTRIES && !LISTS) {
        Share share = by_products(row_span(a_offsets, row));
        store_word(shares, row, share.tasks * 16 + share.bin);
        return share;
    }
    uint word = load_word(shares, row);
    if (!BY_ENTRIES) return Share(word % 16, word / 16);
    // A row whose columns were found by merging gets its values by merging too, and needs no task.
    if (word % 16 < SIZED) return NOTHING;
    uvec2 span = row_span(c_offsets, row), entries = row_span(a_offsets, row);
    return Share(entries.y - entries.x > max(16 * patience, 128) ? DEEP : by_size(span.y - span.x).bin, CEIL_DIV(span.y - span.x, CHUNK));
}

void list_task(uint first, uint row, uint part) {
    Out8(advance_by(tasks, int(first + part), 3)).at[0] = uvec2(row, part);
}

void main() {
    uint index = gl_LocalInvocationIndex, row = GROUP_INDEX * SIZE + index;
    if (index < BINS) own_tallies[index] = 0;
    if (index == 0) crowded_count = 0;
    barrier();

    Share share = row < count ? find_share(row) : NOTHING;
    uint first = share.tasks == 0 ? 0 : atomicAdd(own_tallies[share.bin], share.tasks);
    barrier();
    if (index < BINS && own_tallies[index] > 0) {
        own_tallies[index] = atomicAdd(Words(tallies).at[index], own_tallies[index]);
        if (!LISTS && own_tallies[index] >= 1u << 31) store_word(tallies, HAS_OVERFLOWED, 1);
    }
    if (!LISTS) return;
    barrier();

    first += own_tallies[share.bin];
    if (share.tasks > SIZE) crowded[atomicAdd(crowded_count, 1)] = uvec3(row, first, share.tasks);
    else for (uint part = 0; part < share.tasks; part++) list_task(first, row, part);
    barrier();
    for (uint i = 0; i < crowded_count; i++) {
        for (uint part = index; part < crowded[i].z; part += SIZE) list_task(crowded[i].y, crowded[i].x, part);
    }
}
