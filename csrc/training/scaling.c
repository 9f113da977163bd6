/* Moments are taken after mapping each column onto [-1, 1], so no offset or unit disturbs them. */
#include <float.h>

#include "core/simd.h"
#include "training/training.h"

static void fit_range(const mf_table *table, int64_t b, double *restrict low, double *restrict high,
                      double *restrict centre, double *restrict gain) {
    const int64_t p = table->columns;
    const double *restrict x = table_x(table, b);
    for (int64_t j = 0; j < p; j++) low[j] = INFINITY, high[j] = -INFINITY;
    for (int64_t row = 0; row < table->rows; row++, x += p) {
        if (!(table_weight(table, b, row) > 0)) continue;
        for (int64_t j = 0; j < p; j++) {
            low[j] = x[j] < low[j] ? x[j] : low[j];
            high[j] = x[j] > high[j] ? x[j] : high[j];
        }
    }
    for (int64_t j = 0; j < p; j++) {
        const double reach = high[j] / 2 - low[j] / 2;
        centre[j] = low[j] / 2 + high[j] / 2;
        /* Values that differ only by their own rounding are one value. */
        gain[j] = reach > 2 * DBL_EPSILON * fabs(centre[j]) + DBL_MIN ? 1 / reach : 0;
    }
}

/* The weighted mean of (scaled - about), or of its square. */
INLINE void average(const mf_table *table, int64_t b, const double *centre, const double *gain,
                    const double *about, double *restrict mean) {
    const int64_t p = table->columns;
    const double *x = table_x(table, b);
    double total = 0;
    for (int64_t j = 0; j < p; j++) mean[j] = 0;
    for (int64_t row = 0; row < table->rows; row++, x += p) {
        const double weight = table_weight(table, b, row);
        if (!(weight > 0)) continue;
        total += weight;
        for (int64_t j = 0; j < p; j++) {
            const double value = (x[j] - centre[j]) * gain[j] - (about ? about[j] : 0);
            mean[j] += weight * (about ? value * value : value);
        }
    }
    for (int64_t j = 0; j < p; j++) mean[j] /= total;
}

mf_error MF_SYMBOL(column_scaling)(mf_context *context, const mf_table *table, mf_scale kind,
                                   double *centre, double *gain) {
    const int64_t p = table->columns;
    arena scratch = arena_open(context);
    double *mean = TAKE(&scratch, double, 1, p), *variance = TAKE(&scratch, double, 1, p);
    MF_TRY(arena_close(&scratch));
    for (int64_t b = 0; b < table->batch; b++, centre += p, gain += p) {
        if (cancelled(context)) return MF_CANCELLED;
        fit_range(table, b, mean, variance, centre, gain);
        if (kind == MF_SCALE_RANGE) continue;
        average(table, b, centre, gain, NULL, mean);
        average(table, b, centre, gain, mean, variance);
        for (int64_t j = 0; j < p; j++) {
            if (gain[j] == 0) continue;
            centre[j] += mean[j] / gain[j];
            gain[j] /= sqrt(variance[j]);
        }
    }
    return MF_OK;
}
