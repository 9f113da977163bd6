/* The losses of single rows under their posteriors, and sums of losses over the replicates. */
#include <float.h>

#include "core/elementary.h"
#include "scoring/block.h"

mf_error MF_SYMBOL(posterior_losses)(mf_context *context, const mf_scores *scores,
                                     const mf_table *table, bool brier, double *losses) {
    const int64_t n = scores->rows, classes = scores->classes;
    const vec least_log = splat(log(DBL_EPSILON));
    arena scratch = arena_open(context);
    double *block = TAKE(&scratch, double, classes, BLOCK);
    MF_TRY(arena_close(&scratch));

    for (int64_t b = 0; b < scores->batch; b++)
        for (int64_t top = 0; top < n; top += BLOCK) {
            if (cancelled(context)) return MF_CANCELLED;
            const int64_t rows = smaller(n - top, BLOCK);
            const int32_t *y = table_y(table, b) + top;
            double truth[BLOCK], loss[BLOCK];
            *(vec *)(truth + padded(rows) - LANES) = splat(0);
            for (int64_t r = 0; r < rows; r++) truth[r] = y[r];
            load_block(scores, b, top, rows, block);
            for (int64_t r = 0; r < rows; r += LANES) {
                vec sum = {0};
                for (int64_t k = 0; k < classes; k++) {
                    const vec score = *(const vec *)(block + k * BLOCK + r);
                    const mask is_true = *(const vec *)(truth + r) == (double)k;
                    if (brier) {
                        const vec target = choose(is_true, splat(1), splat(0));
                        const vec miss = exp_of_negative(score) - target;
                        sum += miss * miss;
                    } else sum = choose(is_true, score, sum);
                }
                *(vec *)(loss + r) = brier ? sum : -vec_max(least_log, sum);
            }
            store_rows(losses + b * n + top, loss, rows, n, n);
        }
    return MF_OK;
}

mf_error MF_SYMBOL(row_totals)(mf_context *context, const mf_table *table, const double *values,
                               double *sums) {
    const int64_t n = table->rows;
    arena scratch = arena_open(context);
    double *widened = TAKE(&scratch, double, 1, n);
    MF_TRY(arena_close(&scratch));

    memset(sums, 0, (size_t)n * sizeof *sums);
    for (int64_t b = 0; b < table->batch; b++, values += n) {
        if (cancelled(context)) return MF_CANCELLED;
        const double *weight = table_weights(table, b, widened);
        int64_t i = 0;
        for (; i + LANES <= n; i += LANES) {
            const vec own = *(const vec *)(weight + i);
            *(vec *)(sums + i) += own * choose(own == 0, splat(0), *(const vec *)(values + i));
        }
        for (; i < n; i++) sums[i] += weight[i] == 0 ? 0 : weight[i] * values[i];
    }
    return MF_OK;
}
