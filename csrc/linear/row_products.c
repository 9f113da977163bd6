/* The inner products of a wide table's scaled rows, from which its principal components follow. */
#include "linear/design.h"

/* Every replicate uses a block of columns while it is in the cache. */
enum { CACHED_SUMS = 32768 };

static int64_t choose_rows(const mf_table *table, int64_t b, int32_t *row) {
    int64_t count = 0;
    for (int32_t i = 0; i < table->rows; i++)
        row[count] = i, count += table_weight(table, b, i) != 0;
    return count;
}

INLINE void scale_row(const double *restrict x, const double *restrict gain, int64_t width,
                      double *restrict scaled) {
    for (int64_t j = 0; j < width; j++) scaled[j] = x[j] * gain[j];
    for (int64_t j = width; j < padded(width); j++) scaled[j] = 0;
}

mf_error MF_SYMBOL(row_products)(mf_context *context, const mf_table *table, const double *gain,
                                 double *products) {
    const int64_t n = table->rows, p = table->columns, room = padded(n);
    const int64_t step = cached_columns(n), ld = leading_dimension(step);
    const int64_t together = smaller(table->batch, 1 + CACHED_SUMS / (n * room + 1));
    arena scratch = arena_open(context);
    double *scaled = TAKE(&scratch, double, n, ld);
    double *sums = TAKE(&scratch, double, together * n, room);
    int32_t *rows = TAKE(&scratch, int32_t, together, n);
    int64_t *counts = TAKE(&scratch, int64_t, 1, together);
    MF_TRY(arena_close(&scratch));
    for (int64_t first = 0; first < table->batch; first += together) {
        const int64_t size = smaller(together, table->batch - first);
        for (int64_t b = 0; b < size; b++) counts[b] = choose_rows(table, first + b, rows + b * n);
        memset(sums, 0, (size_t)(size * n * room) * sizeof(double));
        for (int64_t left = 0; left < p; left += step)
            for (int64_t b = 0; b < size; b++) {
                if (cancelled(context)) return MF_CANCELLED;
                const int64_t width = smaller(step, p - left), count = counts[b];
                const double *x = table_x(table, first + b) + left;
                for (int64_t i = 0; i < count; i++)
                    scale_row(x + rows[b * n + i] * p, gain + (first + b) * p + left, width,
                              scaled + i * ld);
                add_row_products(count, width, scaled, ld, sums + b * n * room, room);
            }
        for (int64_t b = 0; b < size; b++) {
            double *out = products + (first + b) * n * n;
            const double *own = sums + b * n * room;
            const int32_t *row = rows + b * n;
            memset(out, 0, (size_t)(n * n) * sizeof(double));
            for (int64_t i = 0; i < counts[b]; i++)
                for (int64_t j = 0; j <= i; j++)
                    out[row[i] * n + row[j]] = out[row[j] * n + row[i]] = own[j * room + i];
        }
    }
    return MF_OK;
}
