// Sorting a window of rows by length, which lets neighbouring invocations end together while their
// rows stay near each other.

const uint WINDOW = 1024;

shared uint keys[WINDOW];

// Longer rows come first, and rows of one length keep their order.
uint key_of(uint entries, uint place) { return min(entries, 1 << 21) * WINDOW + (WINDOW - 1 - place); }
uint place_of(uint key) { return WINDOW - 1 - key % WINDOW; }
uint entries_of(uint key) { return key / WINDOW; }

// A bitonic network.
void sort_keys() {
    barrier();
    for (uint run = 1; run < WINDOW; run *= 2) {
        for (uint distance = run; distance > 0; distance /= 2) {
            UNROLLED(i, WINDOW / 2 / gl_WorkGroupSize.x) {
                uint pair = i * gl_WorkGroupSize.x + gl_LocalInvocationIndex, low = 2 * pair - (pair & distance - 1);
                uint high = low ^ (distance == run ? 2 * run - 1 : distance), first = keys[low], second = keys[high];
                keys[low] = max(first, second);
                keys[high] = min(first, second);
            }
            barrier();
        }
    }
}
