/* The losses of single rows under their posteriors, and sums of losses over the replicates. */
#include <float.h>

#include "core/elementary.h"
#include "scoring/block.h"

/* For at least a vector of rows, of which the last vector may repeat some. The scores that lie
 * `ahead` will be wanted soon, and so will the losses that lie `later`. */
INLINE void losses_of(bool brier, int64_t classes, const double *scores, int64_t class_step,
                      const int32_t *y, int64_t rows, double *losses, int64_t ahead,
                      int64_t later) {
    for (int64_t next = 0; next < rows; next += LANES) {
        const int64_t i = smaller(next, rows - LANES);
        const mask truth = load_labels(y + i);
        vec sum = {0};
        for (int64_t k = 0; k < classes; k++) {
            const vec score = *(const vec *)(scores + k * class_step + i);
            prefetch_rows(scores, k * class_step + i + ahead, 1);
            if (brier) {
                const vec posterior = exp_of_negative(score);
                const vec miss = choose(truth == k, posterior - 1, posterior);
                sum += miss * miss;
            } else sum = choose(truth == k, score, sum);
        }
        *(vec *)(losses + i) = brier ? sum : -vec_max(splat(log(DBL_EPSILON)), sum);
        prefetch_rows(losses, i + later, 1);
    }
}

mf_error MF_SYMBOL(posterior_losses)(mf_context *context, const mf_scores *scores,
                                     const mf_table *table, bool brier, double *losses) {
    const int64_t n = scores->rows, classes = scores->classes;
    const bool in_place = scores->row_step == 1 && n >= LANES;
    arena scratch = arena_open(context);
    double *block = TAKE(&scratch, double, classes, BLOCK);
    MF_TRY(arena_close(&scratch));

    for (int64_t b = 0; b < scores->batch; b++, losses += n) {
        if (cancelled(context)) return MF_CANCELLED;
        const int32_t *y = table_y(table, b);
        if (in_place)
            losses_of(brier, classes, scores->values + b * scores->batch_step, scores->class_step,
                      y, n, losses, look_ahead(n, scores->batch_step), look_ahead(n, n));
        for (int64_t top = 0; !in_place && top < n; top += BLOCK) {
            const int64_t rows = smaller(n - top, BLOCK);
            int32_t truth[BLOCK] = {0};
            double loss[BLOCK];
            memcpy(truth, y + top, (size_t)rows * sizeof *y);
            load_block(scores, b, top, rows, block);
            losses_of(brier, classes, block, BLOCK, truth, padded(rows), loss, 0, 0);
            store_rows(losses + top, loss, rows, n, n);
        }
    }
    return MF_OK;
}

mf_error MF_SYMBOL(row_totals)(mf_context *context, const mf_table *table, const double *values,
                               double *sums) {
    const int64_t n = table->rows;
    const double *weights = table->weights;
    const uint8_t *counts = table->counts;
    arena scratch = arena_open(context);
    double *totals = TAKE(&scratch, double, 1, n); /* These are aligned, where `sums` may not be. */
    MF_TRY(arena_close(&scratch));

    memset(totals, 0, (size_t)n * sizeof *totals);
    for (int64_t b = 0; b < table->batch; b++) {
        if (cancelled(context)) return MF_CANCELLED;
        int64_t i = 0;
        for (; i + LANES <= n; i += LANES) {
            const int64_t at = b * n + i;
            const vec weight = weights  ? *(const vec *)(weights + at)
                               : counts ? load_counts(counts + at)
                                        : splat(1);
            const vec value = choose(weight == 0, weight, *(const vec *)(values + at));
            *(vec *)(totals + i) += weight * value;
        }
        for (; i < n; i++) {
            const double weight = table_weight(table, b, i);
            int64_t bits; /* Clearing them takes no branch, which would be missed half the time. */
            double value;
            memcpy(&bits, values + b * n + i, sizeof bits);
            bits &= -(int64_t)(weight != 0);
            memcpy(&value, &bits, sizeof value);
            totals[i] += weight * value;
        }
    }
    memcpy(sums, totals, (size_t)n * sizeof *sums);
    return MF_OK;
}
