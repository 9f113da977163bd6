/* The columns of largest F. one_lane.c builds it again at a width of one. */
#include "gaussian/rule.h"

#ifndef choose_columns
#define choose_columns choose_columns_in_lanes
#endif

/* Shares that differ only by rounding must tie, so they are kept from 0 and lose their last bits. */
static const double LEAST_EXPLAINED = 0x1p-30;
static const int64_t LAST_KEPT_BIT = 1 << 16;

/* Between-class over total scatter, which orders the columns as F does; -1 for a constant column. */
static vec explained_share(const tile *t, int64_t j, vec rows, vec row_share) {
    const vec *count = (const vec *)t->count, *mean = (const vec *)t->mean + j;
    const vec overall = overall_mean(t, j, row_share), noise = ROUNDING * overall;
    vec between = {0};
    for (int64_t k = 0; k < t->classes; k++, mean += t->columns)
        between += count[k] * (*mean - overall) * (*mean - overall);
    const vec total = between + ((const vec *)t->scatter)[j];
    const mask bits = (mask)(between / total + LEAST_EXPLAINED) & INT64_MAX / 2;
    const vec rounded = (vec)((bits + LAST_KEPT_BIT / 2) & -LAST_KEPT_BIT);
    return choose((total > rows * noise * noise) & (total < INFINITY), rounded, splat(-1));
}

/* A tie goes to the later column. */
INLINE bool is_worse(ranked_column a, ranked_column b) {
    return (a.share < b.share) | ((a.share == b.share) & (a.column < b.column));
}

/* `heap` has its worst column first. */
static void replace_worst(ranked_column *heap, int64_t size, ranked_column better) {
    int64_t at = 0;
    for (int64_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], better)) break;
        heap[at] = heap[child];
    }
    heap[at] = better;
}

void choose_columns(const tile *t, int64_t count, ranked_column *heaps, int32_t *chosen) {
    vec rows = {0}, worst = splat(-INFINITY), *share = (vec *)t->scatter;
    for (int64_t k = 0; k < t->classes; k++) rows += ((const vec *)t->count)[k];
    const vec row_share = ratio_or_zero(splat(1), rows);
    for (int64_t j = 0; j < t->columns; j++) share[j] = explained_share(t, j, rows, row_share);
    for (int64_t at = 0; at < count * LANES; at++) heaps[at] = (ranked_column){-INFINITY, -1};
    for (int64_t j = 0; j < t->columns; j++) {
        if (!any(share[j] >= worst)) continue;
        for (int lane = 0; lane < LANES; lane++) {
            if (share[j][lane] < worst[lane]) continue;
            replace_worst(heaps + lane * count, count, (ranked_column){share[j][lane], j});
            worst[lane] = heaps[lane * count].share;
        }
    }
    int64_t found[LANES] = {0};
    for (int64_t j = 0; j < t->columns; j++) {
        if (!any(share[j] >= worst)) continue;
        for (int64_t lane = 0; lane < t->size; lane++)
            if (!is_worse((ranked_column){share[j][lane], j}, heaps[lane * count]))
                chosen[(t->first + lane) * count + found[lane]++] = (int32_t)j;
    }
}
