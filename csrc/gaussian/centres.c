/* The mean or the median of the known cells in each column, for filling the others. */
#include "core/simd.h"
#include "gaussian/kernels.h"

/* Sums differences from one of the replicate's cells, so a constant column's mean is exact. */
static double known_mean(int64_t n, const double *column, const double *weight) {
    int64_t first = 0, i = 0;
    while (first < n && (weight[first] == 0 || isnan(column[first]))) first++;
    if (first == n) return NAN;
    vec sums = {0}, counts = {0};
    for (; i + LANES <= n; i += LANES) {
        const vec moved = *(const vec *)(column + i) - column[first];
        const vec own = choose(moved == moved, *(const vec *)(weight + i), splat(0));
        sums += own * choose(own == 0, splat(0), moved);
        counts += own;
    }
    double sum = vec_sum(sums), count = vec_sum(counts);
    for (; i < n; i++)
        if (weight[i] != 0 && !isnan(column[i]))
            sum += weight[i] * (column[i] - column[first]), count += weight[i];
    return column[first] + sum / count;
}

/* `left` starts as the weight of all the rows. Empty cells come last in `order`. */
static double known_median(int64_t n, const double *column, const int32_t *order,
                           const double *weight, double left) {
    enum { STRIDE = 8 };
    while (n > 0 && isnan(column[order[n - 1]])) left -= weight[order[--n]];
    left /= 2;
    int64_t at = 0;
    for (; at + STRIDE < n; at += STRIDE) { /* Each stride's sum is independent of the last. */
        double some = 0;
        UNROLLED for (int i = 0; i < STRIDE; i++) some += weight[order[at + i]];
        if (some >= left) break;
        left -= some;
    }
    double lower = NAN, upper = NAN;
    for (; at < n && left >= 0; at++) {
        if (weight[order[at]] == 0) continue;
        upper = column[order[at]];
        if (left > 0 || isnan(lower)) lower = upper;
        left -= weight[order[at]];
    }
    return (lower + upper) / 2;
}

mf_error MF_SYMBOL(known_centres)(mf_context *context, const mf_table *table, const int32_t *order,
                                  double *centres) {
    const int64_t n = table->rows, p = table->columns;
    arena scratch = arena_open(context);
    double *widened = TAKE(&scratch, double, 1, n);
    MF_TRY(arena_close(&scratch));

    for (int64_t b = 0; b < table->batch; b++) {
        if (cancelled(context)) return MF_CANCELLED;
        const double *weight = table_weights(table, b, widened), *column = table->x;
        double total = 0;
        for (int64_t i = 0; order && i < n; i++) total += weight[i];
        for (int64_t j = 0; j < p; j++, column += n)
            *centres++ = order ? known_median(n, column, order + j * n, weight, total)
                               : known_mean(n, column, weight);
    }
    return MF_OK;
}
