/* A bitonic sorting network, which sorts every lane at once and never branches on a value. */
#include "scoring/sort.h"

INLINE void order(vec *low, vec *high) {
    const vec a = *low, b = *high;
    *low = vec_min(a, b);
#ifdef __AVX512F__ /* This is one instruction, for units that minima and maxima leave idle. */
    *high = (vec)((mask)a ^ (mask)b ^ (mask)*low);
#else
    *high = vec_max(a, b);
#endif
}

/* The last steps of a merge, between neighbours from `distance` apart down to 1. */
INLINE void clean(vec *run, int distance) {
    UNROLLED for (int step = 3; step >= 0; step--)
        UNROLLED for (int i = 0; i < SORT_RUN; i++)
            if (1 << step <= distance && !(i & 1 << step)) order(run + i, run + (i | 1 << step));
}

/* Sorts one run in registers, or only finishes its merge. */
INLINE void in_registers(vec *keys, bool from_scratch) {
    vec run[SORT_RUN];
    UNROLLED for (int i = 0; i < SORT_RUN; i++) run[i] = keys[i];
    UNROLLED for (int step = 0; step < 4 * from_scratch; step++) {
        const int size = 2 << step;
        UNROLLED for (int i = 0; i < SORT_RUN; i++)
            if (!(i & size / 2)) order(run + i, run + (i ^ (size - 1)));
        clean(run, size / 4);
    }
    if (!from_scratch) clean(run, SORT_RUN / 2);
    UNROLLED for (int i = 0; i < SORT_RUN; i++) keys[i] = run[i];
}

/* In these two, `size` is a power of 2 and only `count` keys exist. The others would be infinite
 * and would never move, so their comparisons are left out. Recursion keeps the work in cache. */
static void merge(vec *keys, int64_t size, int64_t count) {
    if (size == SORT_RUN) {
        in_registers(keys, false);
        return;
    }
    const int64_t half = size / 2, quarter = size / 4;
    if (count == size && quarter >= SORT_RUN) { /* Two steps at once halve the loads and stores. */
        for (vec *at = keys; at < keys + quarter; at++) {
            vec four[] = {at[0], at[quarter], at[half], at[half + quarter]};
            order(four, four + 2), order(four + 1, four + 3);
            order(four, four + 1), order(four + 2, four + 3);
            UNROLLED for (int i = 0; i < 4; i++) at[i * quarter] = four[i];
        }
        for (int i = 0; i < 4; i++) merge(keys + i * quarter, quarter, quarter);
        return;
    }
    for (int64_t i = half; i < count; i++) order(keys + i - half, keys + i);
    merge(keys, half, smaller(count, half));
    if (count > half) merge(keys + half, half, count - half);
}

static void sort(vec *keys, int64_t size, int64_t count) {
    if (size == SORT_RUN) {
        in_registers(keys, true);
        return;
    }
    const int64_t half = size / 2;
    sort(keys, half, smaller(count, half));
    if (count <= half) return;
    sort(keys + half, half, count - half);
    for (int64_t i = half; i < count; i++) order(keys + size - 1 - i, keys + i);
    merge(keys, half, half);
    merge(keys + half, half, count - half);
}

void sort_lanes(vec *keys, int64_t count) {
    int64_t size = SORT_RUN;
    while (size < count) size *= 2;
    if (count) sort(keys, size, count);
}
